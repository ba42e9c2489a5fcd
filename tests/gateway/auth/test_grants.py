"""Settings that give groups, roles and subjects their namespaces and scopes."""

import json
from contextlib import suppress

import pytest

from runglass.core.access import Permission
from runglass.core.errors import Forbidden, Misconfigured
from runglass.gateway.settings import CONFIG_VARIABLE, AuthSettings, load_auth_settings
from runglass.gateway.settings.auth import GrantRule
from testkit.tokens import ANA, SECRET, minted, verify

pytestmark = pytest.mark.anyio

RULES = (
    GrantRule(groups=("on-call", "Admins"), namespaces="prod-*"),
    GrantRule(roles="owner", namespaces="dev", scopes="admin"),
    GrantRule(subjects=("ana", "ana@example.com"), namespaces="inbox", scopes="ingest"),
)


def held(grant):
    pairs = set()
    for namespace in ("prod-eu", "dev", "inbox", "orders"):
        for permission in Permission:
            with suppress(Forbidden):
                there = grant.scope(namespace, permission).grant.permissions
                pairs |= {f"{each} {namespace}" for each in there}
    return pairs


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({}, set()),
        ({"groups": ["sales", "on-call"]}, {"read prod-eu"}),
        ({"groups": "Admins"}, {"read prod-eu"}),
        ({"groups": "Site Admins"}, set()),
        ({"groups": ["owner", "ana", "On-Call"], "roles": ["on-call"]}, set()),
        ({"groups": ["on-call"], "roles": ["owner"]}, {"read prod-eu", "admin dev"}),
        ({"sub": "ana", "groups": ["on-call"]}, {"ingest inbox", "read prod-eu"}),
        ({"groups": ["on-call"], "scope": "admin"}, {"read prod-eu"}),
        ({"roles": ["owner"], "namespaces": "orders", "scope": "read"}, {"admin dev", "read orders"}),
        ({"runglass_scopes": {"*": ["admin"]}}, set()),
    ],
)
async def test_each_rule_gives_its_own_scopes_in_its_own_namespaces(provider, claims, expected):
    token = provider.bearer(
        provider.publish("a"), **{"sub": "ben", "namespaces": None, "scope": None} | claims
    )
    assert held(await verify(token, oidc_issuer=provider.issuer, grants=RULES)) == expected


@pytest.mark.parametrize(
    ("verified", "expected"), [(True, {"ingest inbox"}), (False, set()), ("false", set())]
)
async def test_an_unverified_address_matches_no_subject(provider, verified, expected):
    token = provider.bearer(provider.publish("a"), email="ana@example.com", email_verified=verified, scope="")
    assert (
        held(await verify(token, oidc_issuer=provider.issuer, grants=RULES, subject_claim="email"))
        == expected
    )


async def test_a_rule_for_everybody_leaves_minted_tokens_as_they_are(provider):
    rules = (GrantRule(subjects="*", namespaces="dev"),)
    settings = {"oidc_issuer": provider.issuer, "secret": SECRET, "grants": rules}
    assert held(await verify(provider.bearer(provider.publish("a")), **settings)) == {
        "read orders",
        "read dev",
    }
    assert await verify(minted(AuthSettings(**settings)), **settings) == ANA


def load(tmp_path, toml="", **variables):
    (tmp_path / "runglass.toml").write_text(toml)
    usual = {CONFIG_VARIABLE: str(tmp_path / "runglass.toml"), "RUNGLASS_OIDC_ISSUER": "https://sso.test"}
    return load_auth_settings(usual | variables)


def test_rules_come_from_the_file_or_a_variable(tmp_path):
    in_file = load(tmp_path, '[[auth.grants]]\nroles = "owner"\nnamespaces = "dev"\nscopes = "admin"')
    as_json = json.dumps([{"roles": "owner", "namespaces": "dev", "scopes": "admin"}])
    assert in_file.rules == load(tmp_path, RUNGLASS_GRANTS=as_json).rules == RULES[1:2]


@pytest.mark.parametrize(
    ("toml", "variables", "message"),
    [
        ('[[auth.grants]]\nnamespaces = "a"', {}, "needs groups, roles or subjects"),
        ('[[auth.grants]]\ngroup = "g"\nnamespaces = "a"', {}, "unknown field `group`"),
        ('[[auth.grants]]\ngroups = "g"\nnamespaces = "*-eu"', {}, "not a namespace name"),
        ('[[auth.grants]]\ngroups = "g"\nnamespaces = "a"\nscopes = "write"', {}, "Unknown scope"),
        (
            '[[auth.grants]]\ngroups = "g"\nnamespaces = "a"',
            {"RUNGLASS_OIDC_ISSUER": ""},
            "provider's tokens",
        ),
        ("", {"RUNGLASS_GRANTS": "on-call"}, "RUNGLASS_GRANTS"),
        ("", {"RUNGLASS_OIDC_CLIENT_ID": "console", "RUNGLASS_OIDC_ISSUER": ""}, "needs auth.oidc_issuer"),
        ("", {"RUNGLASS_OIDC_CLIENT_SECRET": "secret"}, "needs auth.client_id"),
        ("", {"RUNGLASS_SIGN_IN_SCOPE": "groups"}, "must include openid"),
        ("", {"RUNGLASS_SIGN_IN_PARAMETERS": "state=1"}, "that Runglass sets"),
    ],
)
def test_mistakes_are_refused_at_the_start(tmp_path, toml, variables, message):
    with pytest.raises(Misconfigured, match=message):
        load(tmp_path, toml, **variables)
