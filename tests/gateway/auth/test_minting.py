"""`runglass token`, and what it will not mint."""

import base64
import json
import re

import pytest
from click.testing import CliRunner

from runglass.core.access import Grant, Permission
from runglass.core.errors import Misconfigured, RunglassError
from runglass.gateway.cli.token import token as token_command
from runglass.gateway.settings import CONFIG_VARIABLE, VARIABLES, AuthSettings
from testkit.tokens import ANA, SECRET, minted, verify

pytestmark = pytest.mark.anyio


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


async def test_a_prefix_grants_the_namespaces_that_start_with_it(run_token):
    arguments = "--namespace prod-* --scope edit --default-namespace prod-eu"
    grant = await verify("Bearer " + run_token(arguments, RUNGLASS_JWT_SECRET=SECRET).stdout)
    assert grant == Grant("cli", frozenset({"prod-*"}), frozenset({Permission.EDIT}), "prod-eu")
    assert list(filter(grant.covers, ["prod-us", "prod", "preprod-us"])) == ["prod-us"]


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
    [
        *({"namespaces": [name]} for name in ("A", "*-eu", "a*b", "a**", "Prod-*")),
        {"default_namespace": "billing"},
        {"namespaces": ["prod-*"], "default_namespace": "billing"},
        {"namespaces": ["prod-*"], "default_namespace": "prod-*"},
        {"subject": ""},
        {"subject": "\udcff"},
    ],
)
def test_a_token_that_could_not_work_is_not_minted(changes):
    with pytest.raises(RunglassError):
        minted(AuthSettings(secret=SECRET), **changes)


def test_minting_needs_a_key_that_can_sign(provider):
    with pytest.raises(Misconfigured, match="RUNGLASS_JWT_SECRET"):
        minted(AuthSettings(oidc_issuer=provider.issuer))
