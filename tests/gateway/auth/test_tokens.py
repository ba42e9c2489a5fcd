"""A token's claims and form, and the challenge that answers a bad one."""

import base64
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runglass.core.access import Permission
from runglass.core.errors import Forbidden, Unauthenticated, Unavailable
from runglass.gateway.http.bearer import challenge
from runglass.gateway.settings import AuthSettings
from testkit.identity_provider import claims
from testkit.tokens import ANA, SECRET, encoded, minted, signed, verify

pytestmark = pytest.mark.anyio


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
        {"audience_claim": "client_id", "audience": ("a", "b"), "scope_claim": ("scp", "roles")},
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
    ("claim", "granted"),
    [(None, set()), ("a b", {"a", "b"}), ("*", {"*"}), (["a", "b*", "*c", "d*e", "F", ""], {"a", "b*"})],
)
async def test_namespaces(claim, granted):
    assert (await verify(signed(claims(namespaces=claim)))).namespaces == granted


async def test_a_claim_path_may_pass_through_a_dotted_name():
    payload = claims(scope=None, access={"api.example.com": {"roles": ["rg-read", "admin"]}})
    settings = {"scope_claim": "access.api.example.com.roles", "scope_prefix": "rg-"}
    assert await verify(signed(payload), secret=SECRET, **settings) == ANA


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
