"""Settings from a TOML file and the environment. Every command imports this, so it imports little."""

import ipaddress
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import platformdirs

from ..core.access import EVERY_NAMESPACE, check_namespace_name
from ..core.errors import InvalidQuery, Misconfigured, did_you_mean, quoted
from .quota_policy import QuotaPolicy

DEFAULT_PORT = 8000
CONFIG_VARIABLE = "RUNGLASS_CONFIG"
DATA_DIR_VARIABLE = "RUNGLASS_DATA_DIR"
VARIABLES = {
    "RUNGLASS_DATABASE_URL": "backends.main.url",
    "RUNGLASS_POOL_SIZE": "backends.main.pool_size",
    "RUNGLASS_CORS_ORIGINS": "server.cors_origins",
    "RUNGLASS_QUERY_TIMEOUT_MS": "server.query_timeout_ms",
    "RUNGLASS_WRITE_TIMEOUT_MS": "server.write_timeout_ms",
    "RUNGLASS_SHARD_TIMEOUT_MS": "server.shard_timeout_ms",
    "HOPSKIP_QUERY_QUOTA_CONFIG": "server.quota_file",
    "RUNGLASS_QUOTA_FILE": "server.quota_file",
    "RUNGLASS_JWT_SECRET": "auth.secret",
    "RUNGLASS_JWT_PUBLIC_KEY": "auth.public_key",
    "RUNGLASS_JWT_PUBLIC_KEY_FILE": "auth.public_key_file",
    "RUNGLASS_JWT_GENERATED_KEY_FILE": "auth.generated_key_file",
    "RUNGLASS_OIDC_ISSUER": "auth.oidc_issuer",
    "RUNGLASS_JWKS_URL": "auth.jwks_url",
    "RUNGLASS_JWKS_REFRESH_SECONDS": "auth.jwks_refresh_seconds",
    "RUNGLASS_JWKS_COOLDOWN_SECONDS": "auth.jwks_cooldown_seconds",
    "RUNGLASS_JWT_AUDIENCE": "auth.audience",
    "RUNGLASS_JWT_ISSUER": "auth.issuer",
    "RUNGLASS_JWT_LEEWAY_SECONDS": "auth.leeway_seconds",
    "RUNGLASS_JWT_SUBJECT_CLAIM": "auth.subject_claim",
    "RUNGLASS_JWT_NAMESPACES_CLAIM": "auth.namespaces_claim",
    "RUNGLASS_JWT_DEFAULT_NAMESPACE_CLAIM": "auth.default_namespace_claim",
    "RUNGLASS_JWT_SCOPE_CLAIM": "auth.scope_claim",
    "RUNGLASS_JWT_NAMESPACE_PREFIX": "auth.namespace_prefix",
    "RUNGLASS_JWT_SCOPE_PREFIX": "auth.scope_prefix",
}
# An empty secret is a failed shell substitution, and an empty list of origins closes CORS.
_MEANINGFUL_WHEN_EMPTY = {"auth.secret", "server.cors_origins"}

MIN_SECRET_BYTES = 32  # RFC 7518, section 3.2
# PEM, OpenSSH, JWK, and bare base64 by its RSA, EC or Edwards identifier (as Keycloak shows a key).
_KEY_PAIR_TEXT = re.compile(
    r'---- ?BEGIN |ssh-(rsa|dss|ed25519) |ecdsa-sha2-|"kty"'
    r"|BgkqhkiG9w0BAQ|CSqGSIb3DQEB|HKoZIzj0CAQ|ByqGSM49AgE|BQYDK2V"
)
_BACKEND_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")
_RELATIVE_SQLITE_URL = re.compile(r"(sqlite(?:\+\w+)?:///)(?!/|[A-Za-z]:[/\\]|:memory:|file:|\?)(.+)")

_T = TypeVar("_T")
_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Milliseconds = Annotated[int, msgspec.Meta(ge=1, le=86_400_000)]
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=3600)]


class _Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [
            (name, "<hidden>" if value and name in {"secret", "url", "public_key", "sources"} else value)
            for name, value in msgspec.structs.asdict(self).items()
        ]

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({shown})"


class BackendSettings(_Section, frozen=True):
    url: _Text
    pool_size: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 16


class NamespaceSettings(_Section, frozen=True):
    backends: tuple[str, ...] = ()
    retention: Annotated[str, msgspec.Meta(pattern=r"^[1-9][0-9]{0,4}[hd]$")] | None = None
    noetl_worker_url: Annotated[str, msgspec.Meta(pattern=r"^https?://[^/?#@]+[^?#]*$")] | None = None
    noetl_tenant: _Text = "noetl"
    noetl_namespace: _Text = "default"


class ServerSettings(_Section, frozen=True):
    cors_origins: tuple[str, ...] = ()
    query_timeout_ms: _Milliseconds = 60_000
    write_timeout_ms: _Milliseconds = 60_000
    shard_timeout_ms: _Milliseconds = 10_000
    quota_file: _Text | None = None

    def __post_init__(self) -> None:
        for number, origin in enumerate(self.cors_origins, start=1):
            if not _ORIGIN.fullmatch(origin):
                raise Misconfigured(
                    f"Entry {number} of {setting_name('server.cors_origins')} is not an origin. Write it "
                    "like https://app.example.com:8443: in lower case, with no path or final slash."
                )


class AuthSettings(_Section, frozen=True):
    secret: str | None = None
    public_key: _Text | None = None
    public_key_file: _Text | None = None
    generated_key_file: _Text | None = None
    oidc_issuer: _Text | None = None
    jwks_url: _Text | None = None
    jwks_refresh_seconds: _Seconds = 300
    jwks_cooldown_seconds: _Seconds = 10
    audience: _Text = "runglass"
    issuer: _Text | None = None
    leeway_seconds: Annotated[int, msgspec.Meta(ge=0, le=300)] = 30
    subject_claim: _Text = "sub"
    namespaces_claim: _Text = "namespaces"
    default_namespace_claim: _Text = "default_namespace"
    scope_claim: _Text = "scope"
    namespace_prefix: str = ""
    scope_prefix: str = ""

    def __post_init__(self) -> None:
        if self.secret is not None:
            _check_secret(self.secret)
        for one, other in (("public_key", "public_key_file"), ("oidc_issuer", "jwks_url")):
            if getattr(self, one) and getattr(self, other):
                raise Misconfigured(
                    f"Set {setting_name(f'auth.{one}')} or {setting_name(f'auth.{other}')}, not both."
                )
        for key, url in (("auth.oidc_issuer", self.oidc_issuer), ("auth.jwks_url", self.jwks_url)):
            if url is not None and not is_safe_for_keys(url):
                raise Misconfigured(
                    f"{setting_name(key)} must be an https:// URL with no user name or password. "
                    "Plain http:// is allowed on loopback only."
                )
        if self.issuer and self.uses_generated_key:
            raise Misconfigured(
                f"{setting_name('auth.issuer')} is set, but no key to verify its tokens with. To discover "
                f"the keys, set {setting_name('auth.oidc_issuer')} instead."
            )

    @property
    def uses_generated_key(self) -> bool:
        return not any((self.secret, self.public_key, self.public_key_file, self.oidc_issuer, self.jwks_url))

    @property
    def expected_issuer(self) -> str | None:
        return self.issuer or self.oidc_issuer


class Settings(_Section, frozen=True):
    backends: dict[str, BackendSettings]
    server: ServerSettings = msgspec.field(default_factory=ServerSettings)
    auth: AuthSettings = msgspec.field(default_factory=AuthSettings)
    namespaces: dict[str, NamespaceSettings] = msgspec.field(default_factory=dict[str, NamespaceSettings])
    quotas: QuotaPolicy = msgspec.field(default_factory=QuotaPolicy)
    # Each engine's follower checks its own table.
    sources: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict[str, dict[str, Any]])

    def __post_init__(self) -> None:
        for name in self.backends:
            if not _BACKEND_NAME.fullmatch(name):
                raise Misconfigured(
                    f"{quoted(name)} is not a backend name: use letters, digits, '_' and '-'."
                )
        for name, namespace in self.namespaces.items():
            _check_placement(name, namespace.backends, self.backends)
        if self.server.quota_file and self.quotas != QuotaPolicy():
            raise Misconfigured(
                f"Give either a [quotas] table or {setting_name('server.quota_file')}, not both."
            )


_SECTIONS: dict[str, type[_Section]] = {
    "backends": BackendSettings,
    "namespaces": NamespaceSettings,
    "server": ServerSettings,
    "auth": AuthSettings,
}
_NAMED_SECTIONS = ("backends", "namespaces")
_WHOLE_SECTIONS: dict[str, Any] = {"quotas": QuotaPolicy, "sources": dict[str, dict[str, Any]]}


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    tables = _gather(environ)
    backends: dict[str, dict[str, Any]] = tables.get("backends") or {"main": {}}
    for name, backend in backends.items():
        if "url" not in backend:
            if list(backends) != ["main"]:
                raise Misconfigured(f"The backend {quoted(name)} needs a url.")
            backend["url"] = f"sqlite:///{_url_path(make_private_folder(data_folder(environ)))}/runglass.db"
    return msgspec.convert(tables | {"backends": backends}, Settings)


def load_auth_settings(environ: Mapping[str, str] = os.environ) -> AuthSettings:
    """For commands that open no database, and so need no folder made for one."""
    return msgspec.convert(_gather(environ)["auth"], AuthSettings)


def setting_name(key: str) -> str:
    """Both spellings of a setting, for a message."""
    variable = next((variable for variable, path in VARIABLES.items() if path == key), None)
    return f"{key} ({variable})" if variable else key


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    folder = environ.get(DATA_DIR_VARIABLE) or platformdirs.user_data_dir("runglass", appauthor=False)
    return Path(os.path.expanduser(folder)).absolute()


def default_key_file(environ: Mapping[str, str] = os.environ) -> str:
    return str(data_folder(environ) / "signing.key")


def make_private_folder(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Misconfigured(
            f"Cannot make the folder {folder}: {error.strerror}. "
            f"Set {DATA_DIR_VARIABLE} to a folder that Runglass may write to."
        ) from None
    return folder


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_safe_for_keys(url: str) -> bool:
    """Whoever can change keys on their way to us can forge any token."""
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0 or "@" in parts.netloc:
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))


def _check_placement(name: str, placed_on: tuple[str, ...], backends: Collection[str]) -> None:
    try:
        if name != EVERY_NAMESPACE:
            check_namespace_name(name)
    except InvalidQuery as error:
        raise Misconfigured(error.message) from None
    for backend in placed_on:
        if backend not in backends:
            hint = did_you_mean(backend, backends)
            raise Misconfigured(f"namespaces.{name} names {quoted(backend)}, which is not a backend.{hint}")
    if len(set(placed_on)) < len(placed_on):
        raise Misconfigured(f"namespaces.{name} names a backend twice.")


def _check_secret(secret: str) -> None:
    name = setting_name("auth.secret")
    if _KEY_PAIR_TEXT.search(secret):
        raise Misconfigured(
            f"{name} holds one half of a key pair, not a shared secret. "
            f"Give a public key as {setting_name('auth.public_key')}."
        )
    if len(secret.encode(errors="replace")) < MIN_SECRET_BYTES:
        raise Misconfigured(
            f"{name} must be at least {MIN_SECRET_BYTES} bytes long. Make one with: openssl rand -hex 32"
        )


def _gather(environ: Mapping[str, str]) -> dict[str, Any]:
    """The file's tables under the environment's overrides, each value checked where it came from."""
    file = environ.get(CONFIG_VARIABLE)
    tables = _read_file(Path(os.path.expanduser(file))) if file else {}
    for variable, key in VARIABLES.items():
        text = environ.get(variable)
        if text is None or (not text and key not in _MEANINGFUL_WHEN_EMPTY):
            continue
        *path, name = key.split(".")
        table = tables
        for step in path:
            table = table.setdefault(step, {})
        value = text.replace(",", " ").split() if name == "cors_origins" else text
        table[name] = _checked(value, _field_types(_SECTIONS[path[0]])[name], variable, strict=False)
    tables.setdefault("auth", {}).setdefault("generated_key_file", default_key_file(environ))
    return tables


def _read_file(file: Path) -> dict[str, Any]:
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Misconfigured(
            f"Cannot read the file that {CONFIG_VARIABLE} names, {_shown(file)}: {error.strerror}."
        ) from None
    except UnicodeDecodeError:
        raise Misconfigured(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise Misconfigured(f"{file} is not valid TOML: {error}.") from None
    _check_tables(tables, file)
    _anchor_paths(tables, file.absolute().parent)
    return tables


def _shown(file: Path) -> str:
    # A database URL or the file's text, put here by mistake, may hold a password.
    return "which should be a path" if re.search("[@=]", str(file)) else str(file)


def _check_tables(tables: dict[str, Any], file: Path) -> None:
    for section, value in tables.items():
        if section in _WHOLE_SECTIONS:
            _checked(value, _WHOLE_SECTIONS[section], f"{section} in {file}")
            continue
        if section not in _SECTIONS:
            raise _unknown_key(section, "", _SECTIONS | _WHOLE_SECTIONS, file)
        table = _checked(value, dict[str, Any], f"{section} in {file}")
        if section in _NAMED_SECTIONS:
            for name, named in table.items():
                _check_table(named, _SECTIONS[section], f"{section}.{name}", file)
        else:
            _check_table(table, _SECTIONS[section], section, file)


def _check_table(table: object, section: type[_Section], path: str, file: Path) -> None:
    types = _field_types(section)
    for name, value in _checked(table, dict[str, Any], f"{path} in {file}").items():
        if name not in types:
            raise _unknown_key(name, f"{path}.", types, file)
        _checked(value, types[name], f"{path}.{name} in {file}")


def _unknown_key(name: str, prefix: str, known: Mapping[str, object], file: Path) -> Misconfigured:
    hint = did_you_mean(name, known) or f" Known here: {', '.join(known)}."
    return Misconfigured(f"{file} has an unknown key, {quoted(prefix + name)}.{hint}")


def _checked(value: object, kind: type[_T], where: str, *, strict: bool = True) -> _T:
    try:
        return msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError as error:
        # msgspec names types and bounds, never the value.
        problem = str(error).replace("`object`", "a table").replace(" | null", "")
        raise Misconfigured(f"{where} is not valid. {problem}.") from None


def _field_types(section: type[_Section]) -> dict[str, Any]:
    return {field.name: field.type for field in msgspec.structs.fields(section)}


def _anchor_paths(tables: dict[str, Any], folder: Path) -> None:
    """A file means the same from any working directory."""
    for backend in (*tables.get("backends", {}).values(), *tables.get("sources", {}).values()):
        if relative := _RELATIVE_SQLITE_URL.fullmatch(str(backend.get("url"))):
            scheme, path = relative.groups()
            base, path = (Path.home(), path[2:]) if path.startswith("~/") else (folder, path)
            backend["url"] = f"{scheme}{_url_path(base)}/{path}"
    for table in (tables.get("auth", {}), tables.get("server", {}), *tables.get("sources", {}).values()):
        for name in [name for name in table if name.endswith("_file")]:
            table[name] = str(folder / os.path.expanduser(str(table[name])))


def _url_path(folder: Path) -> str:
    return re.sub("[%?#]", lambda special: quote(special[0]), folder.as_posix())
