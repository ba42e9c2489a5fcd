import json
import socket
import subprocess
import sys

import pytest

from runglass.gateway.cli import client
from runglass.gateway.cli.failures import Mistake
from tests.clients import Shell
from tests.commands import run
from tests.gateways import SECRET, event, running_gateway, settings_for


@pytest.fixture
def dead_url():
    """A port of our own, where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_with_no_options_the_local_gateways_only_namespace_is_used_past_any_proxy(
    environment, tmp_path, monkeypatch, dead_url
):
    proxies = dict.fromkeys(("http_proxy", "HTTP_PROXY", "ALL_PROXY"), dead_url)
    local = environment | proxies | {"RUNGLASS_JWT_SECRET": SECRET, "no_proxy": "", "NO_PROXY": ""}
    with running_gateway(settings_for(f"sqlite:///{tmp_path}/a.db")) as gateway:
        monkeypatch.setattr(client, "LOCAL_URL", gateway.url)
        assert "no namespace yet" in run(local, "executions").stderr

        gateway.tenant("one").ingest(event("first"))
        assert "first" in run(local, "executions").stdout
        assert "first" in run(local, "graphql", "{ workflows { nodes { id } } }").stdout

        gateway.tenant("two").ingest(event("second"))
        assert "--namespace: one, two." in run(local, "executions").stderr
        assert "first" not in run(local, "executions", "-n", "two").stdout
        merged = run(local, "aggregate", "-n", "one", "-n", "two", "--json")
        assert json.loads(merged.stdout) == [{"count": "2"}]

        other_key = run(environment, "executions")
        assert (other_key.exit_code, "RUNGLASS_TOKEN" in other_key.stderr) == (1, True)


@pytest.mark.parametrize("host", ["gateway.invalid", "127.0.0.1.invalid", "localhost.invalid"])
def test_no_token_is_minted_for_another_host(host):
    with pytest.raises(Mistake, match="needs a token"):
        client.Client(f"https://{host}", None)


def test_a_failure_to_connect_is_explained_and_shows_no_secret(environment, sqlite_gateway, dead_url):
    for url, token, status, complaint in [
        (dead_url, "hunter2", 1, "No answer from a gateway"),
        (f"{sqlite_gateway.url}/elsewhere", "hunter2", 1, "no GraphQL answer"),
        (f"{sqlite_gateway.url}/graphql", "hunter2", 1, "token"),
        (sqlite_gateway.url, "hunter2\nx", 2, "characters"),
        (dead_url.replace("//", "//me:hunter2@"), "t", 2, "Write the URL like"),
        (dead_url.removeprefix("http://"), "t", 2, "Write the URL like"),
    ]:
        result = run(environment, "executions", "--url", url, "--token", token)
        assert (result.exit_code, complaint in result.stderr) == (status, True), result.output
        assert "hunter2" not in result.output


def test_an_answer_that_lacks_a_shard_is_printed_with_a_warning_and_status_3(environment, tmp_path):
    with running_gateway(settings_for(*(f"sqlite:///{tmp_path}/{name}.db" for name in "ab"))) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(*(event(f"w{n}") for n in range(20)))
        for file in tmp_path.glob("b.db*"):
            file.write_bytes(b"damaged " * 4_096)
        runglass = Shell(tenant, environment)

        document = "{ executions { freshness { complete missingShards } } }"
        for command in (["executions", "--all"], ["aggregate", "-b", "Status"], ["graphql", document]):
            result = runglass(*command)
            assert (result.exit_code, bool(result.stdout)) == (3, True), result.output
            assert "incomplete: shard-1 did not answer" in result.stderr


def test_neither_help_nor_a_query_imports_the_server(environment, sqlite_tenant):
    script = """if True:
        import sys
        from runglass.gateway.cli import main
        main(["--help"], standalone_mode=False)
        main(["aggregate", "-n", sys.argv[1]], standalone_mode=False)
        print(*sys.modules, file=sys.stderr)"""
    local = environment | {"RUNGLASS_URL": sqlite_tenant.gateway.url, "RUNGLASS_JWT_SECRET": SECRET}
    command = [sys.executable, "-c", script, sqlite_tenant.namespace]

    result = subprocess.run(command, env=local, capture_output=True, text=True, check=True)

    assert result.stdout.split()[-2:] == ["count", "0"]
    assert not {"graphql", "sqlalchemy", "starlette", "strawberry", "uvicorn"} & set(result.stderr.split())


def test_commands_are_completed_and_suggested_but_other_modules_are_not(environment):
    words = {"_MAIN_COMPLETE": "bash_complete", "COMP_WORDS": "runglass e", "COMP_CWORD": "1"}

    assert run(environment | words).stdout.split() == ["plain,events", "plain,execution", "plain,executions"]
    assert "Did you mean 'token'?" in run(environment, "tokn").stderr
    assert run(environment, "terminal").exit_code == 2
