import json
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import httpx2
import pytest

from testkit import tools
from testkit.commands import run, serving, started
from testkit.faults import execute
from testkit.gateways import event, settings_for


def output(environment, *arguments, **options):
    result = run(environment, *arguments, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(environment, *arguments):
    result = run(environment, *arguments)
    assert result.exit_code != 0
    return result.stderr


def load(environment, *events):
    output(environment, "ingest", "-", "--namespace", "orders", input="\n".join(map(json.dumps, events)))


def table(environment, *arguments):
    return [line.split() for line in output(environment, "attributes", *arguments).splitlines()]


@pytest.mark.parametrize(("workers", "stop"), [("1", signal.SIGINT), ("2", signal.SIGTERM)])
def test_a_first_run_needs_no_settings_and_stops_cleanly(environment, workers, stop):
    load(environment, event("a"))
    token = output(environment, "token", "--namespace", "orders").strip()

    with serving(environment, "--workers", workers) as (process, url):
        response = httpx2.post(
            url,
            json={"query": "{ executions { nodes { id: executionId } } }"},
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        )
        process.send_signal(stop)

        assert process.communicate(timeout=60) == ("", "")
        assert process.returncode == 0
    assert url.startswith("http://127.0.0.1:")
    assert response.json()["data"] == {"executions": {"nodes": [{"id": "a"}]}}
    assert stat.S_IMODE(Path(environment["RUNGLASS_DATA_DIR"], "signing.key").stat().st_mode) == 0o600


def test_attributes_are_suggested_registered_retyped_and_unregistered(environment):
    load(
        environment,
        event("a", attributes={"Total": 1, "Tags": ["x"], "[b]\x1b": True}),
        event("b", attributes={"Total": 1.5}),
    )

    listed = table(environment, "list", "orders")
    assert ["Total", "double", "2"] in listed
    assert ["Tags", "keyword_list", "1"] in listed
    assert ["[b]\\x1b", "bool", "1"] in listed

    _, (*definition, actor, values, unparseable, stale) = table(
        environment, "register", "orders", "Total", "int"
    )
    assert (definition, values, unparseable, stale) == (["Total", "int", "1"], "2", "1", "0")
    assert actor.startswith("local:")

    retyped = ["Total", "double", "2", actor, "2", "0", "0"]
    assert table(environment, "register", "orders", "Total", "DOUBLE")[1] == retyped
    assert table(environment, "reproject", "orders", "Total")[1] == retyped
    assert retyped in table(environment, "list", "orders")

    output(environment, "attributes", "unregister", "orders", "Total")
    assert table(environment, "list", "orders") == listed
    assert [row[1:] for row in table(environment, "journal", "orders", "Total")[1:]] == [
        ["Total", "(unregistered)", "2", actor],
        ["Total", "double", "2", actor],
        ["Total", "int", "1", actor],
    ]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("attributes register orders Total money", "keyword_list"),
        ("attributes register Orders Total int", "lower-case"),
        ("attributes reproject orders Total", "not registered"),
        ("attributes unregister orders Total", "not registered"),
        ("ingest absent.jsonl", "does not exist"),
        ("ingest - --namespace Orders", "lower-case"),
    ],
)
def test_a_mistaken_command_is_refused_with_its_cause(environment, command, cause):
    assert cause in refusal(environment, *command.split())


def test_migrate_prepares_a_database_once(environment, empty_database_url):
    environment["RUNGLASS_DATABASE_URL"] = empty_database_url
    if not empty_database_url.startswith("sqlite"):
        assert "Run `runglass migrate`" in refusal(environment, "serve", "--port", "0")

    assert "migrated to revision" in output(environment, "migrate")
    assert "up to date" in output(environment, "migrate")
    load(environment, event("a"))


def test_serve_refuses_a_schema_from_a_later_release(environment, tmp_path):
    url = environment["RUNGLASS_DATABASE_URL"] = f"sqlite:///{tmp_path}/a.db"
    output(environment, "migrate")
    execute(settings_for(url), "UPDATE runglass_version SET version_num = '9999'")

    assert "Upgrade Runglass" in refusal(environment, "serve", "--port", "0")


def test_serve_refuses_a_port_in_use(environment):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Try --port" in refusal(environment, "serve", "--port", taken.getsockname()[1])


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_serve_refuses_a_database_that_is_down_without_showing_its_password(environment, scheme):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        port = unanswered.getsockname()[1]
        environment["RUNGLASS_DATABASE_URL"] = f"{scheme}://runglass:hunter2@127.0.0.1:{port}/runglass"

        complaint = refusal(environment, "serve", "--port", "0")

    assert "cannot be used" in complaint
    assert "hunter2" not in complaint


def test_the_demos_curl_line_works_as_printed(demo):
    tools.require("curl")
    command = re.search(r"curl .*", demo.output)[0]

    answer = json.loads(subprocess.check_output(f"{command} --silent --noproxy '*'", shell=True))

    assert len(answer["data"]["executions"]["nodes"]) == 3


def test_the_demo_leaves_nothing_behind(environment, tmp_path):
    with started(environment | {"TMPDIR": str(tmp_path)}, "demo", "--port", "0") as process:
        assert any("Ctrl+C" in line for line in process.stdout)
        assert list(tmp_path.glob("*/demo.db"))

        process.terminate()

        assert (process.wait(60), process.stderr.read()) == (0, "")
    assert list(tmp_path.iterdir()) == []


def test_input_that_cannot_be_read_is_reported_in_words(environment, tmp_path):
    with (
        (tmp_path / "events.jsonl").open("wb") as write_only,
        started(environment, "ingest", "-", stdin=write_only) as process,
    ):
        _, complaint = process.communicate(timeout=60)

    assert process.returncode == 1
    assert complaint.splitlines()[-1].startswith("Error: Cannot read standard input: ")


def test_text_that_the_locale_lacks_is_printed_as_escapes(environment):
    load(environment, event("a", attributes={"地域": "eu"}))

    with started(environment | {"PYTHONIOENCODING": "latin-1"}, "attributes", "list", "orders") as process:
        listed, _ = process.communicate(timeout=60)

    assert process.returncode == 0
    assert r"\u5730\u57df" in listed


def test_a_local_command_says_that_it_does_not_use_the_gateway_in_the_environment(environment):
    beside_a_demo = environment | {"RUNGLASS_URL": "http://127.0.0.1:1"}

    assert "ignores RUNGLASS_URL" in run(beside_a_demo, "attributes", "list", "orders").stderr
    assert run(environment, "attributes", "list", "orders").stderr == ""
