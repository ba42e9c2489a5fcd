import os
import re
import subprocess
import sys

import msgspec
import pytest
from rich.pretty import pretty_repr
from sqlalchemy import make_url

from runglass.core.errors import InvalidQuery, Misconfigured
from runglass.gateway.quotas.policy import QuotaPolicy, TenantPolicy
from runglass.gateway.settings import (
    CONFIG_VARIABLE,
    DATA_DIR_VARIABLE,
    VARIABLES,
    AuthSettings,
    BackendSettings,
    ChannelSettings,
    MonitorSettings,
    NamespaceSettings,
    OperationsSettings,
    ServerSettings,
    load_auth_settings,
    load_settings,
)
from runglass.gateway.settings.deployment import cluster_of
from runglass.sources.following import SourceSettings
from testkit import docs

DOCS = "".join(
    (docs.ROOT / "docs" / page).read_text("utf-8") for page in ("settings.md", "identity-providers.md")
)
SECTIONS = {
    "backends.main": BackendSettings,
    "server": ServerSettings,
    "auth": AuthSettings,
    "operations": OperationsSettings,
}
SECRET = "hunter2-" * 4


@pytest.fixture
def load(tmp_path):
    def load(toml=None, **variables):
        if toml is not None:
            file = tmp_path / "runglass.toml"
            file.write_bytes(toml if isinstance(toml, bytes) else toml.encode())
            variables[CONFIG_VARIABLE] = str(file)
        return load_settings({DATA_DIR_VARIABLE: str(tmp_path / "data")} | variables)

    return load


@pytest.mark.parametrize("name", ["data", "Application Support", "50%25 off?#"])
def test_with_no_settings_data_lives_in_a_private_folder(tmp_path, name):
    folder = tmp_path / name
    settings = load_settings({DATA_DIR_VARIABLE: str(folder)})
    assert list(settings.backends) == ["main"]
    assert make_url(settings.backends["main"].url).database == str(folder / "runglass.db")
    assert settings.auth.generated_key_file == str(folder / "signing.key")
    assert settings.server == ServerSettings()
    assert folder.stat().st_mode & 0o777 == 0o700


def test_the_data_folder_is_made_only_when_needed(load, tmp_path):
    load(RUNGLASS_DATABASE_URL="postgresql://db/runglass")
    load_auth_settings({DATA_DIR_VARIABLE: str(tmp_path / "data")})
    assert not (tmp_path / "data").exists()


def test_a_data_folder_that_cannot_be_made_is_explained(load, tmp_path):
    (tmp_path / "data").touch()
    with pytest.raises(Misconfigured, match=DATA_DIR_VARIABLE):
        load()


def test_variables_override_the_file_one_key_at_a_time(load):
    settings = load(
        '[backends.main]\nurl = "mysql://a/b"\npool_size = 3\n[server]\nwrite_timeout_ms = 7',
        RUNGLASS_DATABASE_URL="postgresql://c/d",
        RUNGLASS_QUERY_TIMEOUT_MS="5",
        RUNGLASS_CORS_ORIGINS="https://a.example, http://localhost:3000,",
    )
    assert settings.backends["main"] == BackendSettings("postgresql://c/d", 3)
    assert settings.server == ServerSettings(("https://a.example", "http://localhost:3000"), 5, 7)


def test_a_fixed_set_of_values_takes_any_letter_case(load):
    toml = '[operations]\nlog_level = "INFO"\n[sources.billing]\nkind = "Durable_Workflow"'
    settings = load(toml, RUNGLASS_LOG_FORMAT="Json")
    assert (settings.operations.log_level, settings.operations.log_format) == ("info", "json")
    assert settings.sources["billing"]["kind"] == "durable-workflow"
    with pytest.raises(Misconfigured, match=r"log_format in .* Expected one of: auto, json, text"):
        load("[operations]\nlog_format = 7")


def test_audiences_and_claims_may_be_several(load):
    auth = load('[auth]\nscope_claim = ["scp", "roles"]', RUNGLASS_JWT_AUDIENCE="web, loader").auth
    assert (auth.scope_claim, auth.audience) == (("scp", "roles"), ("web", "loader"))


def test_an_empty_variable_is_unset_but_closes_cors(load):
    toml = '[server]\ncors_origins = ["*"]\nquery_timeout_ms = 5'
    settings = load(toml, RUNGLASS_CORS_ORIGINS="", RUNGLASS_QUERY_TIMEOUT_MS="")
    assert settings.server == ServerSettings(query_timeout_ms=5)


def test_a_file_saved_on_windows_reads_like_a_clean_one(load):
    toml = '[backends.east]\nurl = "mysql://east/runglass"\n'
    assert load(toml.replace("\n", "\r\n").encode("utf-8-sig")) == load(toml)


def test_relative_paths_are_relative_to_the_file(load, tmp_path):
    settings = load('[backends.main]\nurl = "sqlite:///db/x.db"\n[auth]\npublic_key_file = "key.pem"')
    assert make_url(settings.backends["main"].url).database == str(tmp_path / "db" / "x.db")
    assert settings.auth.public_key_file == str(tmp_path / "key.pem")


@pytest.mark.parametrize("url", ["sqlite:////var/x.db", "sqlite:///:memory:", "postgresql:///runglass"])
def test_other_urls_are_left_alone(load, url):
    assert load(f'[backends.main]\nurl = "{url}"').backends["main"].url == url


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[auth]\nsecrte = "hunter2"', r'"auth.secrte"\. Did you mean "secret"'),
        ("[sever]", 'Did you mean "server"'),
        ('[backends.main]\ndsn = "mysql://u:hunter2@h/d"', '"backends.main.dsn". Known here: url, pool_size'),
        ('[backends]\nmain = "mysql://u:hunter2@h/d"', "backends.main in .* Expected a table"),
        ("auth = 1", "auth in .* Expected a table"),
        ("[backends.east]\npool_size = 1", '"east" needs a url'),
        ("[backends.main]\npool_size = 0", "backends.main.pool_size in .* >= 1"),
        ('[server]\nquery_timeout_ms = "hunter2"', "server.query_timeout_ms in .* Expected `int`"),
        ('[backends.a]\nurl = "mysql://u:hunter2@h/d"\n[backends.b]', '"b" needs a url'),
        ('[backends."a b"]\nurl = "mysql://u:hunter2@h/d"', "not a backend name"),
        ('[namespaces.orders]\nbackends = ["mian"]', 'not a backend. Did you mean "main"'),
        ('[namespaces.orders]\nbackends = ["main", "main"]', "twice"),
        ("[namespaces.Orders]", "not a namespace name"),
        ('[namespaces.orders]\nretention = "soon"', "namespaces.orders.retention in"),
        ('[namespaces.orders]\nnoetl_worker_url = "http://u:hunter2@h"', "noetl_worker_url in"),
        ("[quotas]\nmax_concurrent = 0", "quotas in .*max_concurrent"),
        ('[quotas]\nmax_concurrent = 1\n[server]\nquota_file = "q.json"', "not both"),
        ('[sources]\nshop = "hunter2"', "sources in .* Expected a table"),
        ('[auth]\nsecret = "hunter2"\nsecret_env = "S"', "both secret and secret_env"),
        ('[auth]\nsecret_env = "hunter2"', "auth.secret_env names is empty or not set"),
        ('[backends.a]\nurl_file = "hunter2"', "backends.a.url_file names: No such file"),
        ('[backends.a]\nurl = "mysql://h/d"\npassword = "hunter2"', "names a user"),
        (f'[auth]\nsecret = "{SECRET}"\n[operations]\nmetrics_token = "{SECRET}"', "must differ"),
        ("[auth]\nsecret = hunter2", "not valid TOML.*line 2"),
        ("[auth]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named_without_its_value(load, toml, message):
    with pytest.raises(Misconfigured, match=message) as refusal:
        load(toml)
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("RUNGLASS_CONFIG", "absent.toml", "absent.toml: No such file"),
        ("RUNGLASS_CONFIG", "mysql://u:hunter2@h/d", "should be a path"),
        ("RUNGLASS_DATABSE_URL", "mysql://u:hunter2@h/d", 'Did you mean "RUNGLASS_DATABASE_URL"'),
        ("RUNGLASS_JWT_AUDIENCE_FILE", "hunter2", "not a setting"),
        ("RUNGLASS_PORT", "9000", "not a setting"),
        ("RUNGLASS_DATABASE_URL", "", "length >= 1"),
        ("RUNGLASS_POOL_SIZE", "hunter2", "Expected `int`"),
        ("RUNGLASS_JWKS_REFRESH_SECONDS", "nan", "not valid"),
        ("RUNGLASS_CORS_ORIGINS", "https://a.example,https://b.example/", "Entry 2"),
        ("RUNGLASS_JWT_SECRET", "", "32 bytes"),
        ("RUNGLASS_JWT_SECRET_FILE", SECRET, "No such file"),
        ("RUNGLASS_JWT_SECRET_FILE", os.devnull, "empty"),
        ("RUNGLASS_METRICS_TOKEN", "hunter2", "32 bytes"),
        ("RUNGLASS_LOG_LEVEL", "hunter2", "Expected one of: debug, info, warning, error"),
        ("RUNGLASS_JWT_ACCEPT_ID_TOKENS", "hunter2", "Expected one of: true, false"),
        ("RUNGLASS_JWT_SCOPE_CLAIM", "scp,", "length >= 1"),
        ("RUNGLASS_JWT_SECRET", SECRET[:31], "32 bytes"),
        ("RUNGLASS_JWT_SECRET", f"-----BEGIN PUBLIC KEY-----\n{SECRET}", "key pair"),
        ("RUNGLASS_JWT_SECRET", f'{{"kty": "RSA", "n": "{SECRET}"}}', "key pair"),
        ("RUNGLASS_JWT_ISSUER", "https://sso.example", "RUNGLASS_OIDC_ISSUER"),
        ("RUNGLASS_OIDC_ISSUER", "http://sso.example", "https://"),
        ("RUNGLASS_OIDC_ISSUER", "sso.example", "https://"),
        ("RUNGLASS_JWKS_URL", "http://127.0.0.1.example/keys", "https://"),
        ("RUNGLASS_JWKS_URL", "https://u:hunter2@sso.example/keys", "password"),
        ("RUNGLASS_JWKS_URL", "https://[sso.example", "https://"),
    ],
)
def test_a_mistake_in_a_variable_is_named_without_its_value(load, variable, value, message):
    with pytest.raises(Misconfigured, match=message) as refusal:
        load(**{variable: value})
    assert variable in refusal.value.message
    assert "hunter2" not in refusal.value.message


def test_variables_that_the_file_names_or_kubernetes_adds_are_not_mistakes(load):
    links = ("SERVICE_HOST", "SERVICE_PORT_HTTP", "PORT", "PORT_8000_TCP_ADDR")
    others = {f"{service}_{link}": "1" for service in ("RUNGLASS", "RUNGLASS_DB") for link in links}
    toml = '[auth]\nsecret_env = "RUNGLASS_A"\n[sources.shop]\napi_key_env = "RUNGLASS_B"'
    assert load(toml, RUNGLASS_A=SECRET, RUNGLASS_B="b", RUNGLASS_TOKEN="t", **others).auth.secret == SECRET


def test_the_default_database_can_be_kept_beside_a_new_backend(load, tmp_path):
    toml = '[backends.main]\n[backends.east]\nurl = "mysql://east/d"'
    with pytest.raises(Misconfigured, match='"main" needs a url'):
        load(toml)
    alone = load().backends["main"]
    (tmp_path / "data" / "runglass.db").touch()
    assert load(toml).backends["main"] == alone


def test_the_database_variable_adds_a_backend_beside_those_of_the_file(load):
    settings = load('[backends.east]\nurl = "mysql://east/d"', RUNGLASS_DATABASE_URL="mysql://west/d")
    assert list(settings.backends) == ["east", "main"]


def test_unlisted_namespaces_go_to_the_star_or_else_to_main(load):
    def home(toml):
        return [shard.backend for shard in cluster_of(load(toml)).shards("orders")]

    two = '[backends.a]\nurl = "sqlite:///a.db"\n[backends.b]\nurl = "sqlite:///b.db"\n'
    assert home(two + '[namespaces."*"]\nbackends = ["b", "a"]') == ["b", "a"]
    assert home(two.replace("backends.b", "backends.main")) == ["main"]
    with pytest.raises(InvalidQuery, match="no backend"):
        home(two)


def test_our_name_for_the_quota_file_wins_over_hopskips(load):
    assert load(HOPSKIP_QUERY_QUOTA_CONFIG="a.json").server.quota_file == "a.json"
    assert (
        load(HOPSKIP_QUERY_QUOTA_CONFIG="a.json", RUNGLASS_QUOTA_FILE="b.json").server.quota_file == "b.json"
    )


def test_secrets_come_from_the_files_and_variables_that_the_settings_name(load, tmp_path):
    (tmp_path / "password").write_bytes("p@ss/w:rd%é\r\n".encode("utf-8-sig"))
    (tmp_path / "secret").write_text(SECRET + "\n")
    settings = load(
        '[backends.east]\nurl_env = "EAST"\npassword_file = "password"',
        EAST="mysql://runglass:old@east/runglass?ssl-mode=REQUIRED",
        RUNGLASS_JWT_SECRET_FILE=str(tmp_path / "secret"),
    )
    url = make_url(settings.backends["east"].url)
    assert (url.username, url.password, url.host) == ("runglass", "p@ss/w:rd%é", "east")
    assert url.query == {"ssl-mode": "REQUIRED"}
    assert settings.auth.secret == SECRET


def test_a_secret_that_is_overridden_or_not_needed_is_not_read(load, tmp_path):
    assert load('[auth]\nsecret_file = "absent"', RUNGLASS_JWT_SECRET=SECRET).auth.secret == SECRET
    assert load_auth_settings({"RUNGLASS_DATABASE_URL_FILE": str(tmp_path / "absent")}).uses_generated_key


def test_a_variable_beside_its_file_is_refused(load):
    with pytest.raises(Misconfigured, match="not both"):
        load(RUNGLASS_JWT_SECRET=SECRET, RUNGLASS_JWT_SECRET_FILE="secret")


def test_rival_key_settings_are_refused():
    with pytest.raises(Misconfigured, match="not both"):
        AuthSettings(oidc_issuer="https://sso.example", jwks_url="https://sso.example/keys")


@pytest.mark.parametrize("show", [repr, str, pretty_repr])
def test_secrets_are_not_shown(load, show):
    assert "hunter2" not in show(
        load(
            RUNGLASS_JWT_SECRET=SECRET,
            RUNGLASS_DATABASE_URL="mysql://u:hunter2@h",
            RUNGLASS_DATABASE_PASSWORD="hunter2",
            RUNGLASS_METRICS_TOKEN=SECRET + "!",
        )
    )


def test_importing_settings_loads_no_heavy_library():
    script = "import sys, runglass.gateway.settings; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"authlib", "cryptography", "httpx2", "sqlalchemy"} & set(loaded.stdout.split())


@pytest.mark.parametrize("example", re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL), ids=lambda _: "toml")
def test_documented_examples_load(load, example):
    load(example)


def test_the_examples_of_growing_load_together(load):
    open(make_url(load().backends["main"].url).database, "x").close()
    settings = load("".join(block.text for block in docs.blocks("toml", "docs/growing.md")))
    assert (list(settings.backends), len(settings.quotas.tenants)) == (["main", "postgres"], 1)


def test_every_setting_has_a_variable_and_a_row_in_the_docs():
    variable_of = {key: variable for variable, key in VARIABLES.items()}
    for path, section in SECTIONS.items():
        for field in msgspec.structs.fields(section):
            default = f" `{field.default}` |" if field.default and not field.required else ""
            assert f"| `{field.name}` | `{variable_of[f'{path}.{field.name}']}` |{default}" in DOCS


@pytest.mark.parametrize(
    "section",
    [ChannelSettings, MonitorSettings, NamespaceSettings, QuotaPolicy, TenantPolicy, SourceSettings],
)
def test_every_setting_of_the_file_alone_has_a_row_in_the_docs(section):
    for field in msgspec.structs.fields(section):
        default = f" `{str(field.default).lower()}` |" if isinstance(field.default, int | float | str) else ""
        assert f"| `{field.name}` |{default}" in DOCS


def test_the_docs_name_exactly_the_variables_that_exist():
    secrets = {f"{path}.{key}" for path, section in SECTIONS.items() for key in section.SECRETS}
    files = {f"{variable}_FILE" for variable, key in VARIABLES.items() if key in secrets}
    named = set(re.findall(r"(?:RUNGLASS|HOPSKIP)_\w+", DOCS))
    assert named == {*VARIABLES, *files, CONFIG_VARIABLE, DATA_DIR_VARIABLE}
