"""Nearly right files, queries of steps, addresses of engines and sign-ins are answered or refused."""

from urllib.parse import quote

import httpx2
import pytest
from hypothesis import strategies as st

from runglass.core.errors import Misconfigured
from runglass.sources.following.addresses import tables_of
from runglass.sources.following.registry import configured_sources
from testkit import odd_files, odd_inputs
from testkit.fuzzing import TYPES, fuzzed, graphql, outcome_of, outcomes
from testkit.gateways import event
from testkit.oidc_provider import oidc_provider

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
