"""Nearly right files, queries of steps, addresses, settings and sign-ins are answered or refused."""

import asyncio
import json
from contextlib import aclosing
from urllib.parse import quote, urlencode

import httpx2
import pytest
from hypothesis import strategies as st

from runglass.backends.dialects import dialect_for
from runglass.core.errors import Misconfigured, RunglassError
from runglass.gateway.auth import TokenVerifier
from runglass.gateway.auth.discovery import FetchFailed
from runglass.gateway.monitors import Channels
from runglass.gateway.settings import AuthSettings, load_settings
from runglass.gateway.sign_in.cookies import Attempt, Session
from runglass.gateway.sign_in.provider import Provider, Tokens
from runglass.gateway.sign_in.sessions import Sessions
from runglass.sources.following.addresses import tables_of
from runglass.sources.following.registry import configured_sources
from testkit import odd_files, odd_inputs
from testkit.fuzzing import TYPES, fuzzed, graphql, outcome_of, outcomes
from testkit.gateways import SECRET, event
from testkit.identity_provider import DISCOVERY_PATH, bearer, running_provider
from testkit.oidc_provider import CLIENT, RULES, oidc_provider

__all__ = ["oidc_provider", "outcomes"]  # fixtures

NEWEST = """{
  executions(first: 3) { nodes { startedAt durationMs attempt attributes { raw value { text } } } }
  steps(first: 3) { nodes { name attempt waitMs durationMs } }
}"""
FIELDS = (
    "executions(query: $text) { totalCount }",
    "steps(query: $text) { totalCount nodes { id } }",
    "aggregateSteps(query: $text, measures: {op: RATIO, query: $text}) { nodes { values { text } } }",
)
ADDRESSES = (
    "temporal://localhost:7233/prod-*#tls=true&poll_seconds=2&system_attributes=a,b",
    "prefect+https://ana:hunter2@localhost/api#namespace=jobs",
    "airflow://ana:hunter2@[::1]:8080",
    "dagster://localhost#ui_url=http://localhost",
    "dbos+postgresql://ana:hunter2@localhost/dbos?sslmode=require",
    "durable-workflow+mysql://ana:hunter2@localhost/engine#source_namespace=default",
)
DATABASE_URLS = (
    "postgresql://ana:hunter2@one:5432,two/runs?sslmode=require&connect_timeout=5&target_session_attrs=any",
    "jdbc:postgresql://[::1]/runs?user=ana&password=hunter2&ssl=true&currentSchema=a",
    "postgres://ana:hunter2@host/runs?options=-c%20work_mem%3D1MB&keepalives_idle=3&hostaddr=127.0.0.1",
    'mysql://ana:hunter2@host/runs?ssl={"rejectUnauthorized":true}&connectTimeout=900',
    "mariadb://ana:hunter2@host:3306/runs?ssl-mode=REQUIRED&tls-version=TLSv1.2,TLSv1.3",
)
SETTINGS = {
    "channels": {"pager": {"url": "json://ana:hunter2@127.0.0.1/", "namespaces": ["prod-*"]}},
    "replica": {"enabled": True, "folder": "replica", "memory_mb": 512, "min_records": 5},
    "monitors": {"enabled": True, "max_lag_seconds": 60},
    "server": {"public_url": "https://example.com/runs"},
    "auth": {"oidc_issuer": "https://example.com", "client_id": "console", "client_secret": "hunter2"}
    | {
        "session_hours": 1,
        "grants": [{"groups": "a", "namespaces": "*", "scopes": "read"}],
        "groups_claim": "g",
    },
    "sources": {
        "a": {"kind": "airflow", "namespace": "a", "url": "http://host", "token": "hunter2", "page_size": 5}
    },
}
PIECES = st.sampled_from([*"#/?@:[]%&=+*,. \n\0", "", "%ff", ":99999", "=nan", "℀"]) | odd_inputs.texts


@pytest.fixture(scope="module")
def stocked(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.register(**TYPES)
    tenant.ingest(event("a", at="2026-01-01T00:00:00Z", node_name="pack", node_status="started"))
    return tenant


@fuzzed(odd_files.files(), times=2)
def test_a_file_is_refused_or_stored_and_can_then_be_read(stocked, outcomes, file):
    headers = {"Content-Type": file[0]}
    response = stocked.request("POST", f"/ingest/{stocked.namespace}", content=file[1], headers=headers)

    outcomes[outcome_of(response)] += 1
    assert len(response.content) < 100_000
    stocked.query(NEWEST)


@fuzzed(odd_inputs.step_queries, st.sampled_from(FIELDS))
def test_queries_of_steps(stocked, outcomes, text, field):
    text = f"HAS STEP ({text})" if field.startswith("executions") else text

    outcomes[outcome_of(graphql(stocked, f"query ($text: String) {{ {field} }}", text=text))] += 1


@fuzzed(odd_inputs.damaged(odd_inputs.damaged(st.sampled_from(ADDRESSES), PIECES), PIECES), times=3)
def test_an_address_gives_a_source_or_a_refusal_without_its_password(outcomes, address):
    """Nothing connects to it."""
    try:
        configured_sources(tables_of([address]))
        outcomes["answered"] += 1
    except Misconfigured as refusal:
        outcomes["refused"] += 1
        assert "hunter2" not in refusal.message  # noqa: PT017


@fuzzed(odd_inputs.damaged(odd_inputs.damaged(st.sampled_from(DATABASE_URLS), PIECES), PIECES), times=5)
def test_a_database_url_gives_a_dialect_or_a_refusal_without_its_password(outcomes, url):
    """Nothing connects to it."""
    try:
        assert dialect_for(url).engine
        outcomes["answered"] += 1
    except Misconfigured as refusal:
        outcomes["refused"] += 1
        assert "hunter2" not in refusal.message  # noqa: PT017


@fuzzed(odd_inputs.damaged(st.just("size"), PIECES), odd_inputs.damaged(st.sampled_from(".,"), PIECES))
def test_the_options_of_a_table(stocked, outcomes, attribute, mark):
    query = urlencode({"attribute": attribute, "decimal_mark": mark}, errors="surrogatepass")[:4_000]
    table = "workflow_id,sequence,event_type,size\ntable,5,started,15\n"
    path = f"/ingest/{stocked.namespace}?{query}"

    outcomes[
        outcome_of(stocked.request("POST", path, content=table, headers={"Content-Type": "text/csv"}))
    ] += 1


@st.composite
def with_one_member_changed(draw, table):
    key = draw(st.sampled_from(sorted(table)))
    inner = table[key]
    is_deeper = isinstance(inner, dict) and draw(odd_inputs.mostly(st.just(True), st.just(False)))
    odd = odd_inputs.mostly(odd_inputs.anything, st.just(inner), 3)
    return table | {key: draw(with_one_member_changed(inner) if is_deeper else odd)}


def as_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


@fuzzed(with_one_member_changed(SETTINGS), times=3)
def test_settings_load_or_are_refused_without_their_secrets(outcomes, environment, tmp_path, tables):
    (file := tmp_path / "runglass.toml").write_text(
        "\n".join(f"{k} = {as_toml(v)}" for k, v in tables.items())
    )
    try:
        settings = load_settings(environment | {"RUNGLASS_CONFIG": str(file)})
        configured_sources(settings.sources)
        Channels(settings.channels)
        outcomes["answered"] += 1
    except Misconfigured as refusal:
        outcomes["refused"] += 1
        assert "hunter2" not in refusal.message  # noqa: PT017


@pytest.fixture(scope="module")
def publishing():
    with running_provider() as provider:
        yield provider, provider.publish("a")


@pytest.mark.slow
@fuzzed(st.data())
def test_a_providers_documents_and_claims_sign_in_that_user_or_nobody(publishing, outcomes, data):
    async def sign_in():
        async with aclosing(TokenVerifier(auth)) as verifier:
            client = Provider(auth, verifier)
            await client.sign_in_url("http://127.0.0.1/back", "state", Attempt(0, "nonce", "v" * 43))
            token = bearer(given["identity"], key, "ES256", kid="a").removeprefix("Bearer ")
            claims = await client.claims(Tokens("opaque", token), nonce="nonce")
            sessions = Sessions(auth, client, None, None, "")
            sessions._note_id_token(
                Session(0, "ana", access := sessions._access(claims.merged), 0, None), claims
            )
            return access

    provider, key = publishing
    endpoints = {
        f"{name}_endpoint": f"{provider.issuer}/{name}" for name in ("authorization", "token", "userinfo")
    }
    sound = {
        "metadata": {
            "issuer": provider.issuer,
            "jwks_uri": provider.jwks_url,
            "scopes_supported": [],
            **endpoints,
        },
        "identity": {"iss": provider.issuer, "sub": "ana", "aud": "console", "nonce": "nonce", "name": "Ana"}
        | {"exp": 2**32, "iat": 1, "azp": "console", "auth_time": 1, "amr": ["pwd"]},
        "user": {"sub": "ana", "groups": ["on-call"], "namespaces": [], "scope": "read", "email": "a@b"},
    }
    given = data.draw(with_one_member_changed(sound))
    provider.documents |= {DISCOVERY_PATH: given["metadata"], "/realms/acme/userinfo": given["user"]}
    auth = AuthSettings(oidc_issuer=provider.issuer, secret=SECRET, grants=RULES, **CLIENT)
    try:
        assert asyncio.run(sign_in()).subject == "ana"
        outcomes["answered"] += 1
    except (FetchFailed, RunglassError):
        outcomes["refused"] += 1


@pytest.fixture(scope="module")
def signing_in(oidc_provider, tmp_path_factory):
    with oidc_provider.gateway(tmp_path_factory.mktemp("sign-in")) as gateway:
        oidc_provider.configure(gateway.url)
        with httpx2.Client(base_url=gateway.url, trust_env=False, verify=False) as browser:  # it has no TLS
            yield browser


@pytest.mark.slow
@fuzzed(st.data(), times=0.6)
def test_a_changed_callback_or_cookie_signs_nobody_else_in(signing_in, outcomes, data):
    def changed(text):
        pieces = PIECES.map(lambda piece: quote(piece, safe="&=.%", errors="surrogatepass")[:2_000])
        where = st.tuples(st.floats(0, 1), pieces, st.integers(0, 3))
        share, piece, cut = data.draw(odd_inputs.mostly(st.just((0, "", 0)), where, 3))
        return text[: (at := int(share * len(text)))] + piece + text[at + cut :]

    browser, url = signing_in, signing_in.base_url.join("/auth/sign-in")
    browser.cookies.clear()
    while url.path != "/auth/callback":
        response = browser.post(url, data={"user": "ana"}) if "interaction" in url.path else browser.get(url)
        url = url.join(response.headers["location"])

    back = browser.get(f"/auth/callback?{changed(url.query.decode())}")
    cookie = changed(browser.cookies.get("runglass-session") or "")
    session = browser.post("/auth/token", headers={"Cookie": f"runglass-session={cookie}"})

    assert (back.status_code, back.headers["location"].partition("#")[0]) == (303, str(url.join("/")))
    assert session.raise_for_status().json().get("subject") in ("ana", None)
    outcomes["answered" if "token" in session.json() else "refused"] += 1
