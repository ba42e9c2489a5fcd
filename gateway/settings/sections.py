"""Declares the settings and validates them."""

import re
from collections.abc import Collection
from typing import Annotated, Any, Literal
from urllib.parse import quote

import msgspec

from ...core.access import EVERY_NAMESPACE, check_namespace_name, is_namespace_name, is_namespace_pattern
from ...core.errors import InvalidQuery, Misconfigured, did_you_mean, quoted
from ...core.section_names import check_section_name
from ..quotas.policy import QuotaPolicy
from .auth import AuthSettings, check_length
from .section import HttpUrl, Milliseconds, Section, Text
from .variables import setting_name

DEFAULT_PORT = 8000
RETENTION_WINDOW = r"^[1-9][0-9]{0,4}[hd]$"
_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9._:\[\]-]+")
_URL_ACCOUNT = re.compile(r"([\w+]+://[^:@/]+)(?::[^@]*)?(@.*)")


class BackendSettings(Section, frozen=True):
    SECRETS = ("url", "password")

    url: Text
    pool_size: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 16
    password: Text | None = None

    def __post_init__(self) -> None:
        if self.password is None:
            return
        account = _URL_ACCOUNT.fullmatch(self.url.strip())
        if account is None:
            raise Misconfigured(
                f"A backend with a password of its own, such as {setting_name('backends.main.password')}, "
                "needs a URL that names a user: postgresql://USER@HOST/NAME."
            )
        password = quote(self.password, safe="", errors="surrogateescape")
        msgspec.structs.force_setattr(self, "url", f"{account[1]}:{password}{account[2]}")


class NamespaceSettings(Section, frozen=True):
    backends: tuple[str, ...] = ()
    retention: Annotated[str, msgspec.Meta(pattern=RETENTION_WINDOW)] | None = None
    noetl_worker_url: HttpUrl | None = None
    noetl_tenant: Text = "noetl"
    noetl_namespace: Text = "default"


class ServerSettings(Section, frozen=True):
    cors_origins: tuple[str, ...] = ()
    query_timeout_ms: Milliseconds = 60_000
    write_timeout_ms: Milliseconds = 60_000
    shard_timeout_ms: Milliseconds = 10_000
    quota_file: Text | None = None
    public_url: HttpUrl | None = None

    def __post_init__(self) -> None:
        for number, origin in enumerate(self.cors_origins, start=1):
            if not _ORIGIN.fullmatch(origin):
                raise Misconfigured(
                    f"Entry {number} of {setting_name('server.cors_origins')} is not an origin. Write it "
                    "like https://app.example.com:8443: in lower case, with no path or final slash."
                )


class OperationsSettings(Section, frozen=True):
    SECRETS = ("metrics_token",)

    metrics_token: str | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "warning"
    log_format: Literal["auto", "json", "text"] = "auto"
    otlp_endpoint: HttpUrl | None = None
    drain_seconds: Annotated[int, msgspec.Meta(ge=0, le=3600)] = 0
    shutdown_seconds: Annotated[int, msgspec.Meta(ge=1, le=3600)] = 20

    def __post_init__(self) -> None:
        if self.metrics_token is not None:
            check_length(self.metrics_token, setting_name("operations.metrics_token"))


class ReplicaSettings(Section, frozen=True):
    enabled: bool = True
    folder: Text | None = None
    memory_mb: Annotated[int, msgspec.Meta(ge=128, le=10**7)] = 1_024
    min_records: Annotated[int, msgspec.Meta(ge=1)] = 100_000


class ChannelSettings(Section, frozen=True):
    SECRETS = ("url",)

    url: Text
    namespaces: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class MonitorSettings(Section, frozen=True):
    enabled: bool = True
    max_lag_seconds: Annotated[int, msgspec.Meta(ge=1, le=86_400)] = 60


class Settings(Section, frozen=True):
    backends: dict[str, BackendSettings]
    server: ServerSettings = msgspec.field(default_factory=ServerSettings)
    auth: AuthSettings = msgspec.field(default_factory=AuthSettings)
    operations: OperationsSettings = msgspec.field(default_factory=OperationsSettings)
    replica: ReplicaSettings = msgspec.field(default_factory=ReplicaSettings)
    namespaces: dict[str, NamespaceSettings] = msgspec.field(default_factory=dict[str, NamespaceSettings])
    monitors: MonitorSettings = msgspec.field(default_factory=MonitorSettings)
    channels: dict[str, ChannelSettings] = msgspec.field(default_factory=dict[str, ChannelSettings])
    quotas: QuotaPolicy = msgspec.field(default_factory=QuotaPolicy)
    # Each engine's follower checks its own table.
    sources: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict[str, dict[str, Any]])

    def __post_init__(self) -> None:
        for noun, names in (("backend", self.backends), ("channel", self.channels)):
            for name in names:
                check_section_name(noun, name)
        for name, channel in self.channels.items():
            for each in channel.namespaces:
                if not (is_namespace_name(each) or is_namespace_pattern(each)):
                    raise Misconfigured(
                        f"channels.{name}.namespaces has {quoted(each)}. "
                        "Give names, prefixes such as prod-*, or *."
                    )
        for name, namespace in self.namespaces.items():
            _check_placement(name, namespace.backends, self.backends)
        if self.auth.secret and self.auth.secret == self.operations.metrics_token:
            raise Misconfigured(
                f"{setting_name('operations.metrics_token')} must differ from the secret that signs tokens."
            )
        if self.server.quota_file and self.quotas != QuotaPolicy():
            raise Misconfigured(
                f"Give either a [quotas] table or {setting_name('server.quota_file')}, not both."
            )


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
