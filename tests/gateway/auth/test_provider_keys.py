"""An identity provider's keys, through rotation, outages and bad documents."""

import asyncio
import base64
import json
import re
import tomllib
from datetime import datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from joserfc import jwk
from websockets import ConnectionClosed

from runglass.core.errors import Misconfigured, Unauthenticated, Unavailable
from runglass.gateway.auth import discovery, provider_keys
from runglass.gateway.settings import AuthSettings
from testkit import docs
from testkit.gateways import Tenant, event, running_gateway, settings_for, wait_until
from testkit.identity_provider import DISCOVERY_PATH, KEYS_PATH, bearer, claims
from testkit.subscribers import subscribed
from testkit.tokens import ANA, SECRET, encoded, minted, verify, verifying

pytestmark = pytest.mark.anyio

MOMENT = 0.05


async def test_concurrent_requests_and_unknown_keys_share_one_fetch(provider):
    authorization = provider.bearer(provider.publish("a"))
    async with verifying(oidc_issuer=provider.issuer) as verifier:
        assert await asyncio.gather(*(verifier.verify(authorization) for _ in range(20))) == [ANA] * 20
        for number in range(5):
            with pytest.raises(Unauthenticated):
                await verifier.verify(provider.bearer(provider.publish(f"new-{number}")))
    assert provider.requests == [DISCOVERY_PATH, KEYS_PATH]


async def test_a_new_key_is_fetched_when_a_token_names_it(provider):
    async with verifying(**provider.undiscovered, jwks_cooldown_seconds=MOMENT) as verifier:
        await verifier.verify(provider.bearer(provider.publish("old")))
        await asyncio.sleep(2 * MOMENT)
        assert await verifier.verify(provider.bearer(provider.publish("new"))) == ANA


async def test_a_key_set_serves_only_the_issuer_that_is_named_with_it(provider):
    with pytest.raises(Misconfigured, match="RUNGLASS_JWT_ISSUER"):
        AuthSettings(jwks_url=provider.jwks_url)
    with pytest.raises(Unauthenticated, match="another issuer"):
        await verify(provider.bearer(provider.publish("a"), iss="a neighbour"), **provider.undiscovered)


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
    async with verifying(**provider.undiscovered, jwks_refresh_seconds=MOMENT) as verifier:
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
    async with verifying(**provider.undiscovered, jwks_cooldown_seconds=0.3) as verifier:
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
        await verify(provider.bearer(provider.publish("a")), **provider.undiscovered)
    assert "no answer" in caplog.text


async def test_one_callers_cancellation_does_not_fail_the_others(provider):
    authorization = provider.bearer(provider.publish("a"))
    provider.answering.clear()
    async with verifying(**provider.undiscovered) as verifier:
        first, second = (asyncio.create_task(verifier.verify(authorization)) for _ in range(2))
        await asyncio.sleep(MOMENT)
        first.cancel()
        provider.answering.set()
        assert await second == ANA


async def test_unsound_members_of_a_key_set_are_skipped(provider, rsa_key, weak_key):
    secret, payload = jwk.OctKey.import_key(SECRET), claims(iss=provider.issuer)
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
    async with verifying(**provider.undiscovered) as verifier:
        assert await verifier.verify(bearer(payload, rsa_key, "PS256", kid="pinned")) == ANA
        assert await verifier.verify(bearer(payload, rsa_key, "PS256")) == ANA
        for key, algorithm, key_id in [
            (secret, "HS256", "secret"),
            (weak_key, "RS256", "weak"),
            (rsa_key, "RS256", "encrypts"),
            (rsa_key, "RS256", "pinned"),
        ]:
            with pytest.raises(Unauthenticated):
                await verifier.verify(bearer(payload, key, algorithm, kid=key_id))


async def test_a_minted_token_does_not_depend_on_the_provider(provider):
    settings = {"secret": SECRET, "oidc_issuer": provider.issuer}
    assert await verify(minted(AuthSettings(**settings)), **settings) == ANA
    assert provider.requests == []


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


COGNITO_USER = {
    "aud": None,
    "client_id": "PEOPLE_CLIENT_ID",
    "token_use": "access",
    "auth_time": 1,
    "scope": "openid runglass/read",
    "cognito:groups": ["runglass/namespace:orders", "admin"],
}
COGNITO_MACHINE = {
    "aud": None,
    "client_id": "MACHINE_CLIENT_ID",
    "token_use": "access",
    "scope": "runglass/read runglass/namespace:orders",
}
ENTRA = {"aud": "APPLICATION_ID", "scope": None, "tid": "TENANT_ID", "ver": "2.0"}
ENTRA_USER = ENTRA | {"azp": "client", "azpacr": "0", "scp": "read", "roles": ["namespace:orders"]}
ENTRA_APPLICATION = ENTRA | {"azp": "client", "azpacr": "1", "roles": ["read", "namespace:orders"]}


def documented_settings(provider, heading):
    text = "\n".join(page.read_text(encoding="utf-8") for page in docs.PAGES)
    example = re.search(rf"### {heading}.*?```toml\n(.*?)```", text, re.DOTALL)[1]
    return tomllib.loads(example)["auth"] | {"oidc_issuer": provider.issuer}


@pytest.mark.parametrize(
    ("heading", "shape"),
    [
        ("Keycloak", KEYCLOAK_CLAIMS),
        ("Auth0", AUTH0_CLAIMS),
        ("Amazon Cognito", COGNITO_USER),
        ("Amazon Cognito", COGNITO_MACHINE),
        ("Microsoft Entra ID", ENTRA_USER),
        ("Microsoft Entra ID", ENTRA_APPLICATION),
    ],
)
async def test_the_documented_provider_settings_fit_their_tokens(provider, heading, shape):
    settings = documented_settings(provider, heading)
    assert await verify(provider.bearer(provider.publish("a"), namespaces=None, **shape), **settings) == ANA


@pytest.mark.parametrize("changes", [{"client_id": "other"}, {"client_id": None, "aud": "PEOPLE_CLIENT_ID"}])
async def test_a_cognito_token_must_name_a_listed_client(provider, changes):
    authorization = provider.bearer(provider.publish("a"), **COGNITO_USER | changes)
    with pytest.raises(Unauthenticated, match="client_id"):
        await verify(authorization, **documented_settings(provider, "Amazon Cognito"))


def standard_base64(text):
    return (text + "=" * (-len(text) % 4)).translate(str.maketrans("-_", "+/"))


def certificate_of(key):
    name, day = x509.Name.from_rfc4514_string("CN=provider"), datetime(2020, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key, 1, day, day).sign(
        key.private_key, SHA256()
    )
    return base64.b64encode(certificate.public_bytes(Encoding.DER)).decode()


async def test_a_sound_key_is_used_however_it_is_spelled(provider, rsa_key, caplog):
    usual = rsa_key.as_dict()
    modulus = rsa_key.public_key.public_numbers().n
    oddities = [
        {"key_ops": []},
        {"key_ops": "verify"},
        {"key_ops": ["verify", "encrypt"], "use": "sig"},
        dict.fromkeys(("x5c", "x5t", "x5u", "use", "alg", "key_ops", "d", "crv", "x")),
        {"x5c": [], "x5u": "", "use": "", "alg": ""},
        {"x5c": "not a list", "use": "SIG", "alg": "rs256"},
        {"n": usual["n"] + "=="},
        {"n": standard_base64(usual["n"])},
        {"n": encoded(modulus.to_bytes(257)), "e": "AAEAAQ=="},
        {"n": None, "e": None, "x5c": [certificate_of(rsa_key)]},
    ]
    provider.published.extend(usual | odd | {"kid": number} for number, odd in enumerate(oddities))
    curve = jwk.ECKey.generate_key("P-256", {"kid": "curve"})
    provider.published.append(curve.as_dict() | {name: standard_base64(curve[name]) for name in "xy"})
    async with verifying(**provider.undiscovered) as verifier:
        assert await verifier.verify(provider.bearer(curve)) == ANA
        for number in range(len(oddities)):
            authorization = bearer(claims(iss=provider.issuer), rsa_key, "RS256", kid=str(number))
            assert await verifier.verify(authorization) == ANA
    assert "not used" not in caplog.text


async def test_each_skipped_key_is_logged_once_with_its_reason(provider, rsa_key, weak_key, caplog):
    private = rsa_key.as_dict(private=True, kid="private")
    reasons = {
        "number 1 is not used: Expected `object`": None,
        '"private" is not used: it is a secret or a private key': private,
        '"weak" is not used: it is too weak': weak_key.as_dict(kid="weak"),
        '"enc" is not used: its use is "enc"': rsa_key.as_dict(kid="enc", use="enc"),
        '"wraps" is not used: its key_ops': rsa_key.as_dict(kid="wraps", key_ops=["wrapKey"]),
        '"oaep" is not used: its alg, "RSA-OAEP"': rsa_key.as_dict(kid="oaep", alg="RSA-OAEP"),
        '"cut" is not used: it is damaged': {"kid": "cut", "kty": "RSA", "e": "AQAB"},
    }
    provider.published.extend(reasons.values())
    authorization = provider.bearer(provider.publish("a"))
    async with verifying(**provider.undiscovered, jwks_refresh_seconds=MOMENT) as verifier:
        await verifier.verify(authorization)
        await asyncio.sleep(2 * MOMENT)
        await verifier.verify(authorization)

    assert len(provider.requests) == 2
    assert {reason: caplog.text.count(reason) for reason in reasons} == dict.fromkeys(reasons, 1)
    assert private["d"] not in caplog.text


def test_a_withdrawn_key_ends_a_subscription_a_socket_and_an_ingest(provider, tmp_path):
    def lines():
        yield json.dumps(event("before")).encode() + b"\n"
        assert socket.take()["node"]["workflowId"] == "before"
        provider.published.pop(0)
        wait_until(lambda: "errors" in withdrawn.graphql("{ __typename }"))
        yield json.dumps(event("after")).encode() + b"\n"

    auth = AuthSettings(oidc_issuer=provider.issuer, audience="runglass", jwks_refresh_seconds=MOMENT)
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'db'}", auth=auth)) as gateway:
        tokens = [provider.bearer(provider.publish(id), scope="read ingest", exp=2**32) for id in "ab"]
        withdrawn, kept = (Tenant(gateway, "orders", token.removeprefix("Bearer ")) for token in tokens)
        with subscribed(withdrawn) as socket:
            assert withdrawn.request("POST", "/ingest/orders", content=lines()).status_code == 401

            kept.ingest(event("secret"))
            assert socket.error()["code"] == "UNAUTHENTICATED"
            with pytest.raises(ConnectionClosed, match="4403"):
                socket.subscribe("{ executions { totalCount } }", id="2")
        assert sorted(kept.workflow_ids()) == ["before", "secret"]
