import asyncio
import base64
import json
import re
import subprocess
import sys
import time
import tomllib
import warnings
from contextlib import aclosing

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from joserfc import jwk

from runglass.core.access import Grant, Permission
from runglass.core.errors import Forbidden, Misconfigured, RunglassError, Unauthenticated, Unavailable
from runglass.gateway.auth import TokenVerifier, challenge, discovery, mint_token, provider_keys
from runglass.gateway.cli.token import token as token_command
from runglass.gateway.settings import CONFIG_VARIABLE, VARIABLES, AuthSettings
from tests import docs
from tests.identity_provider import DISCOVERY_PATH, KEYS_PATH, bearer, claims, running_provider

pytestmark = pytest.mark.anyio

SECRET = "0123456789abcdef" * 2
ANA = Grant("ana", frozenset({"orders"}), frozenset({Permission.READ}))
DOCS = "\n".join(page.read_text(encoding="utf-8") for page in docs.PAGES)
MOMENT = 0.05


def signed(payload, secret=SECRET, **header):
    return bearer(payload, jwk.OctKey.import_key(secret), "HS256", **header)


def minted(settings, **changes):
    usual = {"namespaces": ["orders"], "permissions": [Permission.READ], "subject": "ana", "ttl_seconds": 60}
    return "Bearer " + mint_token(settings, **usual | changes)


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def verifying(**settings):
    return aclosing(TokenVerifier(AuthSettings(**settings)))


async def verify(authorization, **settings):
    async with verifying(**settings or {"secret": SECRET}) as verifier:
        return await verifier.verify(authorization)


@pytest.fixture
def provider():
    with running_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def rsa_key():
    return jwk.RSAKey.generate_key(2048)


@pytest.fixture(scope="module")
def weak_key():
    with warnings.catch_warnings(action="ignore"):
        return jwk.RSAKey.generate_key(1024)


# Claims


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"audience": "other", "issuer": "me", "subject_claim": "email", "scope_claim": "realm_access.roles"},
        {
            "namespaces_claim": "roles",
            "namespace_prefix": "ns:",
            "scope_claim": "roles",
            "scope_prefix": "a:",
        },
        {"scope_prefix": "Runglass "},
    ],
)
async def test_a_minted_token_verifies_under_the_same_settings(settings):
    authorization = minted(AuthSettings(secret=SECRET, **settings))
    assert await verify(authorization, secret=SECRET, **settings) == ANA


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sub": None}, "required claim: sub"),
        ({"exp": None}, "required claim: exp"),
        ({"aud": None}, "required claim: aud"),
        ({"aud": "runglass-other"}, "audience"),
        ({"aud": []}, "audience"),
        ({"exp": "never"}, "'exp'"),
        ({"exp": float("nan")}, "well-formed"),
        ({"nbf": 2**40}, "not valid yet"),
        ({"iat": 2**40}, "not valid yet"),
        ({"sub": ""}, "'sub'"),
        ({"sub": 7}, "'sub'"),
        ({"sub": "é" * 128}, "255 bytes"),
        ({"sub": "a\0b"}, "NUL"),
        ({"sub": "a\ud800"}, "well-formed"),
        ({"namespaces": {"orders": True}}, "list of strings"),
        ({"scope": [["read"]]}, "list of strings"),
        ({"default_namespace": ["orders"]}, "must be a string"),
    ],
)
async def test_bad_claims_are_refused(changes, message):
    with pytest.raises(Unauthenticated, match=message):
        await verify(signed(claims(**changes)))


async def test_leeway_forgives_a_fast_clock_but_not_expiry():
    now = int(time.time())
    assert await verify(signed(claims(iat=now + 10, nbf=now + 10))) == ANA
    with pytest.raises(Unauthenticated, match="expired"):
        await verify(signed(claims(exp=now)))


@pytest.mark.parametrize("issuer", [None, "them"])
async def test_the_expected_issuer_is_required(issuer):
    with pytest.raises(Unauthenticated, match="iss"):
        await verify(signed(claims(iss=issuer)), secret=SECRET, issuer="us")


@pytest.mark.parametrize(
    ("scope", "permissions"),
    [
        (None, set()),
        ("openid  read ingest", {"read", "ingest"}),
        (["operator", "tiers:values"], {"read", "tiers:values"}),
        ("hopskip-acl-admin", {"admin"}),
        (["not admin", "ADMIN"], set()),
    ],
)
async def test_scopes_and_their_aliases(scope, permissions):
    assert (await verify(signed(claims(scope=scope)))).permissions == permissions


@pytest.mark.parametrize(
    ("claim", "granted"), [(None, set()), ("a b", {"a", "b"}), ("*", {"*"}), (["a", "a*", "B", ""], {"a"})]
)
async def test_namespaces(claim, granted):
    assert (await verify(signed(claims(namespaces=claim)))).namespaces == granted


KEYCLOAK_CLAIMS = {
    "sub": "5b0e6f0e",
    "preferred_username": "ana",
    "aud": ["runglass", "account"],
    "scope": "openid profile",
    "groups": ["/runglass/orders", "/runglass/orders/leads", "/billing"],
    "realm_access": {"roles": ["admin"]},
    "resource_access": {"runglass": {"roles": ["read"]}, "account": {"roles": ["admin"]}},
}
AUTH0_CLAIMS = {
    "aud": ["https://runglass.example.com", "https://acme.eu.auth0.com/userinfo"],
    "scope": "openid admin",
    "permissions": ["read"],
    "https://example.com/namespaces": ["orders"],
}


@pytest.mark.parametrize(("heading", "shape"), [("Keycloak", KEYCLOAK_CLAIMS), ("Auth0", AUTH0_CLAIMS)])
async def test_the_documented_provider_settings_fit_their_tokens(provider, heading, shape):
    example = re.search(rf"### {heading}.*?```toml\n(.*?)```", DOCS, re.DOTALL)[1]
    settings = tomllib.loads(example)["auth"] | {"oidc_issuer": provider.issuer}
    assert await verify(provider.bearer(provider.publish("a"), namespaces=None, **shape), **settings) == ANA


async def test_a_claim_path_may_pass_through_a_dotted_name():
    payload = claims(scope=None, access={"api.example.com": {"roles": ["rg-read", "admin"]}})
    settings = {"scope_claim": "access.api.example.com.roles", "scope_prefix": "rg-"}
    assert await verify(signed(payload), secret=SECRET, **settings) == ANA


# Malformed tokens and challenges


@pytest.mark.parametrize(
    "authorization",
    [
        pytest.param("Bearer", id="empty"),
        pytest.param("Bearer a.b.c", id="not base64"),
        pytest.param("Bearer é.\ud800.\0", id="not ASCII"),
        pytest.param("Bearer " + "a" * 200_000, id="huge"),
        pytest.param(f"Bearer {base64.b64encode(b'[' * 3000).decode()}.e30.", id="deep header"),
        pytest.param(f"Bearer {encoded({'alg': 'none'})}.{encoded(claims())}.", id="unsigned"),
        pytest.param(f"Bearer {encoded({'alg': 'HS256'})}.{encoded(claims())}.", id="no signature"),
        pytest.param(signed(claims(), secret=SECRET[::-1]), id="other secret"),
        pytest.param(signed(b"[]"), id="payload is a list"),
        pytest.param(signed(b'{"sub": "\xff"}'), id="payload is not UTF-8"),
        pytest.param(signed(b'{"a":' * 10_000), id="deep payload"),
    ],
)
async def test_a_malformed_token_is_an_invalid_token(authorization):
    with pytest.raises(Unauthenticated) as refusal:
        await verify(authorization)
    assert 'error="invalid_token"' in challenge(refusal.value)["WWW-Authenticate"]
    assert refusal.value.__cause__ is None


HEADER_NAMES = st.sampled_from(["alg", "kid", "crit", "b64", "typ", "jwk", "jku", "x5c"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.just("HS256") | st.just("MARKER") | HEADER_NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(HEADER_NAMES, inner, max_size=3),
    max_leaves=5,
)


@given(JSON_VALUES | st.dictionaries(HEADER_NAMES, JSON_VALUES).map(lambda extra: {"alg": "HS256"} | extra))
async def test_any_header_is_refused_without_being_repeated(header):
    with pytest.raises(Unauthenticated) as refusal:
        await verify(f"Bearer {encoded(header)}.{encoded(claims())}.AAAA")
    assert "MARKER" not in refusal.value.message


async def test_the_scheme_ignores_case_and_unknown_header_fields_are_allowed():
    authorization = signed(claims(), kid="any", vendor="x").replace("Bearer ", "bearer  ")
    assert await verify(authorization) == ANA


@pytest.mark.parametrize("authorization", [None, "", "Basic YTpi"])
async def test_no_credentials_get_a_challenge_with_no_error_code(authorization):
    with pytest.raises(Unauthenticated) as refusal:
        await verify(authorization)
    assert challenge(refusal.value) == {"WWW-Authenticate": 'Bearer realm="runglass"'}


def test_only_a_missing_scope_is_challenged_among_other_errors():
    with pytest.raises(Forbidden) as refusal:
        ANA.require(Permission.INGEST)
    assert 'scope="ingest", error="insufficient_scope"' in challenge(refusal.value)["WWW-Authenticate"]
    assert challenge(Forbidden("No.", field="namespace")) == challenge(Unavailable("Later.")) == {}


def test_a_challenge_is_a_valid_header_whatever_the_message():
    assert re.fullmatch("[ -~]+", challenge(Unauthenticated('"é"\r\n'))["WWW-Authenticate"])


# Local keys


@pytest.mark.parametrize(
    ("kind", "size", "algorithm"),
    [
        ("RSA", 2048, "PS256"),
        ("EC", "P-256", "ES256"),
        ("EC", "P-521", "ES512"),
        ("OKP", "Ed25519", "Ed25519"),
        ("OKP", "Ed25519", "EdDSA"),
    ],
)
async def test_a_public_key_verifies_and_is_never_taken_as_a_secret(tmp_path, kind, size, algorithm):
    key = jwk.generate_key(kind, size)
    pem = key.as_pem().decode()
    bare = "".join(pem.splitlines()[1:-1])
    with warnings.catch_warnings(action="ignore"):
        authorization = bearer(claims(), key, algorithm)
    file = tmp_path / "key.pem"
    file.write_text(pem, encoding="utf-8-sig", newline="\r\n")

    assert await verify(authorization, public_key_file=str(file)) == ANA
    for text in (pem, pem.replace("\n", "\\n"), bare):
        assert await verify(authorization, public_key=text) == ANA
        with pytest.raises(Misconfigured, match="key pair"):
            AuthSettings(secret=text)
    with pytest.raises(Unauthenticated):
        await verify(bearer(claims(), jwk.OctKey(pem.encode(), pem), "HS256"), public_key=pem)


def test_an_unusable_public_key_is_refused_at_start(rsa_key, weak_key, tmp_path):
    for settings, message in [
        (AuthSettings(public_key=rsa_key.as_pem(private=True).decode()), "private key"),
        (AuthSettings(public_key=weak_key.as_pem().decode()), "2048"),
        (AuthSettings(public_key="nonsense"), "PEM"),
        (AuthSettings(public_key_file=str(tmp_path / "absent")), "No such file"),
    ]:
        with pytest.raises(Misconfigured, match=message):
            TokenVerifier(settings)


async def test_the_generated_key_is_trusted_only_while_it_is_the_only_key(tmp_path, rsa_key, provider):
    file = tmp_path / "data" / "signing.key"
    authorization = minted(AuthSettings(generated_key_file=str(file)))
    assert file.stat().st_mode & 0o777 == 0o600
    assert await verify(authorization, generated_key_file=str(file)) == ANA
    for other in (
        {"secret": SECRET},
        {"public_key": rsa_key.as_pem().decode()},
        {"jwks_url": provider.jwks_url},
        {"oidc_issuer": provider.issuer},
    ):
        with pytest.raises(Unauthenticated, match="not signed"):
            await verify(authorization, generated_key_file=str(file), **other)


def test_racing_processes_generate_one_key(tmp_path):
    script = (
        "import pathlib, sys; from runglass.gateway.auth.generated_key import generated_secret;"
        "print(flush=True); sys.stdin.read();"
        "print([generated_secret(pathlib.Path(sys.argv[1], str(n))) for n in range(20)])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    outputs = set()
    for racer in racers:
        with racer:
            outputs.add(racer.stdout.read())
    assert [racer.returncode for racer in racers] == [0, 0, 0]
    assert len(outputs) == 1
    assert len(list(tmp_path.iterdir())) == 20


@pytest.mark.parametrize(("text", "mode", "message"), [("", 0o600, "damaged"), (SECRET, 0o644, "chmod 600")])
def test_an_unsafe_generated_key_is_refused(tmp_path, text, mode, message):
    file = tmp_path / "signing.key"
    file.write_text(text)
    file.chmod(mode)
    with pytest.raises(Misconfigured, match=message):
        TokenVerifier(AuthSettings(generated_key_file=str(file)))


# An identity provider


async def test_concurrent_requests_and_unknown_keys_share_one_fetch(provider):
    authorization = provider.bearer(provider.publish("a"))
    async with verifying(oidc_issuer=provider.issuer) as verifier:
        assert await asyncio.gather(*(verifier.verify(authorization) for _ in range(20))) == [ANA] * 20
        for number in range(5):
            with pytest.raises(Unauthenticated):
                await verifier.verify(provider.bearer(provider.publish(f"new-{number}")))
    assert provider.requests == [DISCOVERY_PATH, KEYS_PATH]


async def test_a_new_key_is_fetched_when_a_token_names_it(provider):
    async with verifying(jwks_url=provider.jwks_url, jwks_cooldown_seconds=MOMENT) as verifier:
        await verifier.verify(provider.bearer(provider.publish("old")))
        await asyncio.sleep(2 * MOMENT)
        assert await verifier.verify(provider.bearer(provider.publish("new"))) == ANA


async def test_a_withdrawn_key_stops_working(provider):
    authorization = provider.bearer(provider.publish("a"))
    async with verifying(oidc_issuer=provider.issuer, jwks_refresh_seconds=MOMENT) as verifier:
        await verifier.verify(authorization)
        provider.published.clear()
        await asyncio.sleep(2 * MOMENT)
        with pytest.raises(Unauthenticated):
            await verifier.verify(authorization)


async def test_cached_keys_outlast_an_outage_for_a_time(provider, monkeypatch):
    authorization = provider.bearer(provider.publish("a"))
    async with verifying(jwks_url=provider.jwks_url, jwks_refresh_seconds=MOMENT) as verifier:
        await verifier.verify(authorization)
        provider.status = 503
        await asyncio.sleep(2 * MOMENT)
        assert await verifier.verify(authorization) == ANA

        provider.answering.clear()
        await asyncio.sleep(2 * MOMENT)
        async with asyncio.timeout(1):
            assert await verifier.verify(authorization) == ANA

        provider.answering.set()
        monkeypatch.setattr(provider_keys, "MAX_KEY_AGE_SECONDS", MOMENT)
        with pytest.raises(Unavailable):
            await verifier.verify(authorization)


async def test_a_provider_that_is_down_at_first_is_tried_again(provider):
    authorization = provider.bearer(provider.publish("a"))
    provider.status = 500
    async with verifying(jwks_url=provider.jwks_url, jwks_cooldown_seconds=0.3) as verifier:
        for _ in range(3):
            with pytest.raises(Unavailable):
                await verifier.verify(authorization)
        assert provider.requests == [KEYS_PATH]
        provider.status = 200
        await asyncio.sleep(0.35)
        assert await verifier.verify(authorization) == ANA


@pytest.mark.parametrize(
    ("path", "document", "cause"),
    [
        (KEYS_PATH, b"<html>", "malformed"),
        (KEYS_PATH, {"keys": 1}, "Expected `array`"),
        (KEYS_PATH, {"keys": ["x" * discovery.MAX_DOCUMENT_BYTES]}, "larger than"),
        (DISCOVERY_PATH, {"issuer": "another", "jwks_uri": ""}, 'calls itself "another"'),
    ],
)
async def test_a_bad_document_is_logged_with_its_cause(provider, caplog, path, document, cause):
    authorization = provider.bearer(provider.publish("a"))
    provider.documents[path] = document
    with pytest.raises(Unavailable):
        await verify(authorization, oidc_issuer=provider.issuer)
    assert cause in " ".join(caplog.messages)
    assert authorization.split(".")[1] not in caplog.text


async def test_discovery_may_not_lead_to_an_unsafe_url(provider, caplog):
    provider.documents[DISCOVERY_PATH]["jwks_uri"] = provider.jwks_url.replace("http:", "ftp:")
    with pytest.raises(Unavailable):
        await verify(provider.bearer(provider.publish("a")), oidc_issuer=provider.issuer)
    assert "not an https:// URL" in caplog.text


async def test_a_provider_may_be_reached_under_an_internal_name(provider):
    provider.documents[DISCOVERY_PATH]["issuer"] = "public"
    authorization = provider.bearer(provider.publish("a"), iss="public")
    assert await verify(authorization, oidc_issuer=provider.issuer, issuer="public") == ANA


async def test_a_silent_provider_times_out(provider, monkeypatch, caplog):
    monkeypatch.setattr(discovery, "FETCH_TIMEOUT_SECONDS", 0.2)
    provider.answering.clear()
    with pytest.raises(Unavailable):
        await verify(provider.bearer(provider.publish("a")), jwks_url=provider.jwks_url)
    assert "no answer" in caplog.text


async def test_one_callers_cancellation_does_not_fail_the_others(provider):
    authorization = provider.bearer(provider.publish("a"))
    provider.answering.clear()
    async with verifying(jwks_url=provider.jwks_url) as verifier:
        first, second = (asyncio.create_task(verifier.verify(authorization)) for _ in range(2))
        await asyncio.sleep(MOMENT)
        first.cancel()
        provider.answering.set()
        assert await second == ANA


async def test_unsound_members_of_a_key_set_are_skipped(provider, rsa_key, weak_key):
    secret = jwk.OctKey.import_key(SECRET)
    provider.published.extend(
        [
            None,
            {"kty": "EC", "crv": "P-999", "x": "AA", "y": "AA"},
            secret.as_dict(private=True, kid="secret"),
            weak_key.as_dict(kid="weak"),
            rsa_key.as_dict(kid="encrypts", use="enc"),
            rsa_key.as_dict(kid="pinned", alg="PS256"),
        ]
    )
    async with verifying(jwks_url=provider.jwks_url) as verifier:
        assert await verifier.verify(bearer(claims(), rsa_key, "PS256", kid="pinned")) == ANA
        assert await verifier.verify(bearer(claims(), rsa_key, "PS256")) == ANA
        for key, algorithm, key_id in [
            (secret, "HS256", "secret"),
            (weak_key, "RS256", "weak"),
            (rsa_key, "RS256", "encrypts"),
            (rsa_key, "RS256", "pinned"),
        ]:
            with pytest.raises(Unauthenticated):
                await verifier.verify(bearer(claims(), key, algorithm, kid=key_id))


async def test_a_minted_token_does_not_depend_on_the_provider(provider):
    settings = {"secret": SECRET, "oidc_issuer": provider.issuer}
    assert await verify(minted(AuthSettings(**settings)), **settings) == ANA
    assert provider.requests == []


# The command


@pytest.fixture
def run_token(tmp_path):
    def run_token(arguments, **variables):
        clean = dict.fromkeys([*VARIABLES, CONFIG_VARIABLE]) | {"RUNGLASS_DATA_DIR": str(tmp_path)}
        return CliRunner().invoke(token_command, arguments, env=clean | variables)

    return run_token


async def test_the_command_prints_a_read_token_and_nothing_else(run_token, tmp_path):
    result = run_token("--namespace orders --subject ana")
    assert re.fullmatch(r"[\w.-]+\n", result.output)
    assert await verify(f"Bearer {result.stdout}", generated_key_file=str(tmp_path / "signing.key")) == ANA


async def test_the_command_takes_several_namespaces_and_scopes(run_token):
    arguments = "--namespace a --namespace * --scope ingest --scope admin --default-namespace b"
    grant = await verify("Bearer " + run_token(arguments, RUNGLASS_JWT_SECRET=SECRET).stdout)
    assert grant == Grant("cli", frozenset("a*"), frozenset({Permission.INGEST, Permission.ADMIN}), "b")


@pytest.mark.parametrize(("ttl", "seconds"), [("90", 90), ("15m", 900), ("12h", 43_200), ("30d", 2_592_000)])
def test_ttl_units(run_token, ttl, seconds):
    payload = run_token(f"--namespace a --ttl {ttl}").stdout.split(".")[1]
    times = json.loads(base64.urlsafe_b64decode(payload + "=="))
    assert times["exp"] - times["iat"] == seconds


@pytest.mark.parametrize("arguments", ["--ttl 0", "--ttl -5", "--ttl 1y", "--scope write"])
def test_bad_options_are_usage_errors(run_token, arguments):
    result = run_token(f"--namespace a {arguments}")
    assert (result.exit_code, result.stdout) == (2, "")


@pytest.mark.parametrize(
    "changes",
    [{"namespaces": ["A"]}, {"default_namespace": "billing"}, {"subject": ""}, {"subject": "\udcff"}],
)
def test_a_token_that_could_not_work_is_not_minted(changes):
    with pytest.raises(RunglassError):
        minted(AuthSettings(secret=SECRET), **changes)


def test_minting_needs_a_key_that_can_sign(provider):
    with pytest.raises(Misconfigured, match="RUNGLASS_JWT_SECRET"):
        minted(AuthSettings(oidc_issuer=provider.issuer))
