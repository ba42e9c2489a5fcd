import json
import socket
import subprocess
import sys

import pytest

from runglass.gateway.cli import client
from runglass.gateway.cli.failures import Mistake
from testkit.clients import Shell
from testkit.commands import run
from testkit.gateways import SECRET, event, running_gateway, settings_for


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
        assert run(local, "logs", "first").exit_code == 0
        assert "first" in run(local, "graphql", "{ workflows { nodes { id: workflowId } } }").stdout

        gateway.tenant("two").ingest(event("second"))
        assert "--namespace: one, two." in run(local, "executions").stderr
        assert "first" not in run(local, "executions", "-n", "two").stdout
        merged = run(local, "aggregate", "-n", "one", "-n", "two", "--json")
        assert json.loads(merged.stdout) == [{"count": "2"}]

        gateway.tenant("too").register(Region="keyword")
        gateway.tenant("too").ingest(event("third", attributes={"Region": "eu"}))
        by_prefix = run(local, "aggregate", "-n", "t*", "-b", "Region", "--json")
        assert json.loads(by_prefix.stdout) == [
            {"Region": None, "count": "1"},
            {"Region": "eu", "count": "1"},
        ]
        listed = run(local, "executions", "-n", "t*").stdout
        assert [word in listed for word in ("Namespace", "first", "second", "third")] == [1, 0, 1, 1]
        assert "takes one" in run(local, "logs", "-n", "t*", "second").stderr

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


def test_an_answer_from_a_source_that_is_not_yet_copied_says_so(environment, tmp_path):
    sources = {"shop": {"kind": "temporal", "namespace": "orders", "in_server": False}}
    local = environment | {"RUNGLASS_JWT_SECRET": SECRET}
    with running_gateway(settings_for(f"sqlite:///{tmp_path}/a.db", sources=sources)) as gateway:
        for command in ("executions", "aggregate"):
            result = run(local, command, "--url", gateway.url)
            assert (result.exit_code, "source shop have not all been copied" in result.stderr) == (3, True)


def test_a_mistyped_namespace_does_not_pass_for_an_empty_answer(environment, sqlite_tenant):
    sqlite_tenant.ingest(event("first"))
    local = environment | {"RUNGLASS_JWT_SECRET": SECRET, "RUNGLASS_URL": sqlite_tenant.gateway.url}

    assert 'ever been stored in the namespace "ordres"' in run(local, "aggregate", "-n", "ordres").stderr
    assert run(local, "aggregate", "Status = failed", "-n", sqlite_tenant.namespace).stderr == ""
    purge = run(environment, "purge", "ordres", "--workflow", "first", "--yes")
    assert (purge.exit_code, purge.stderr) == (1, 'Error: There is no namespace "ordres".\n')


@pytest.mark.parametrize("lost", ["a", "b"])
def test_sources_do_not_spoil_an_answer_whichever_shard_is_lost(environment, tmp_path, lost):
    with running_gateway(settings_for(f"sqlite:///{tmp_path}/a.db", f"sqlite:///{tmp_path}/b.db")) as gateway:
        tenant = gateway.tenant()
        tenant.ingest(*(event(f"w{n}") for n in range(20)))
        for file in tmp_path.glob(f"{lost}.db*"):
            file.write_bytes(b"damaged " * 4_096)

        answer = tenant.query("{ executions { freshness { complete sources { name } } } }")

    assert answer["executions"]["freshness"] == {"complete": False, "sources": None if lost == "a" else []}
