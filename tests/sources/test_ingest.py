import json
import os
import pty
import signal
import time
from codecs import BOM_UTF8
from contextlib import suppress
from types import SimpleNamespace

import pytest

from runglass.backends.connections import activity
from runglass.backends.store import Store
from runglass.gateway import ingest_route
from runglass.sources import ingest
from runglass.sources.files.lines import MAX_LINE_BYTES
from testkit.commands import run, started
from testkit.faults import execute
from testkit.gateways import event, running_gateway, settings_for, wait_until

PLANTED = "card-4111-planted"
PREFIX = "EVENT_TYPE_WORKFLOW_EXECUTION_"


def lines(*records):
    return "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in records)


def post(tenant, content):
    return tenant.request("POST", f"/ingest/{tenant.namespace}", content=content)


def counts(report):
    return [report[name] for name in ("stored", "repeated", "conflicting", "rejected")]


@pytest.fixture
def beside_gateway(environment, sqlite_gateway):
    """Commands write to the database that `sqlite_tenant` reads."""
    return environment | {"RUNGLASS_DATABASE_URL": sqlite_gateway.settings.backends["main"].url}


def test_every_line_is_accounted_for_and_the_mended_body_is_safe_to_send(tenant):
    good = [event("a", status="running"), "", event("a", status="running")]

    response = post(tenant, lines(*good, "{oops", event("a", status="failed"), event("b", at="soon")))

    report = response.json()
    assert (response.status_code, report["error"]["code"]) == (422, "INVALID_RECORD")
    assert (counts(report), report["through_line"]) == ([1, 1, 1, 2], 6)
    assert [(problem["line"], problem["code"]) for problem in report["problems"]] == [
        (4, "INVALID_RECORD"),
        (5, "CONFLICT"),
        (6, "INVALID_RECORD"),
    ]
    assert tenant.workflow_ids({"status": {"eq": "RUNNING"}}) == ["a"]

    mended = post(tenant, lines(*good, event("a", 2, status="failed"), event("b")))

    assert (mended.status_code, counts(mended.json())) == (200, [2, 2, 0, 0])
    assert tenant.workflow_ids({"status": {"eq": "FAILED"}, "eventCount": {"eq": 2}}) == ["a"]


def test_a_file_as_people_save_it_repeats_the_clean_one(sqlite_tenant):
    clean = event("a", at="2026-11-14T12:00:00Z", status="failed", attributes={"x": 1.5, "y": "é"})
    sqlite_tenant.ingest(clean)
    saved = (
        '\r\n  {"attributes": {"y": "é", "x": 1.50}, "Status": "FAILED", "at": "2026-11-14 13:00+01:00", '
        '"workflow_id": "a", "sequence": "1", "event_type": "started"}\t\r\n \r\n'
    )

    assert counts(post(sqlite_tenant, BOM_UTF8 + saved.encode()).json()) == [0, 1, 0, 0]


def test_a_record_cannot_name_another_namespace_even_one_that_the_token_grants(sqlite_gateway):
    own, other = sqlite_gateway.tenant(), sqlite_gateway.tenant()
    own.token = sqlite_gateway.token("*", scopes=["ingest", "read"], default_namespace=own.namespace)

    response = post(own, lines(event("a", namespace=own.namespace), event("b", namespace=other.namespace)))

    assert "but this ingest is for" in response.json()["problems"][0]["message"]
    assert (own.workflow_ids(), other.workflow_ids()) == (["a"], [])


def test_an_overlong_line_is_rejected_alone(sqlite_tenant):
    report = post(sqlite_tenant, lines(event("a", input="x" * MAX_LINE_BYTES), event("b"))).json()

    assert counts(report) == [1, 0, 0, 1]
    assert "longer than" in report["problems"][0]["message"]


def test_problems_past_those_listed_are_still_counted(sqlite_tenant):
    report = post(sqlite_tenant, "x\n" * 2_500).json()

    assert (report["rejected"], len(report["problems"])) == (2_500, ingest_route.MOST_PROBLEMS_LISTED)


def test_a_body_is_stored_at_its_limit_and_refused_past_it(sqlite_tenant, monkeypatch):
    body = lines(event("a"))
    monkeypatch.setattr(ingest_route, "MAX_BODY_BYTES", len(body))

    assert post(sqlite_tenant, body + "\n").status_code == 413
    assert counts(post(sqlite_tenant, body).json()) == [1, 0, 0, 0]


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, project = [], Store.project

    async def counting(self, scope, records):
        sizes.append(len(records))
        return await project(self, scope, records)

    monkeypatch.setattr(Store, "project", counting)
    return sizes


@pytest.fixture
def batches_of(batch_sizes):
    """Posts an event of each run, and gives the sizes of the batches that they were stored in."""

    def posting(tenant, runs):
        batch_sizes.clear()
        report = post(tenant, lines(*(event(run, at) for at, run in enumerate(runs)))).json()
        assert report["stored"] == len(runs)
        return batch_sizes

    return posting


@pytest.mark.parametrize(("bound", "sizes"), [({"lines": 4}, [4, 2]), ({"runs": 2}, [3, 2, 1])])
def test_a_batch_ends_at_its_bound_on_lines_or_on_runs(tmp_path, monkeypatch, batches_of, bound, sizes):
    monkeypatch.setattr(ingest, "REQUEST_BATCH", ingest.REQUEST_BATCH._replace(**bound))
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'store.db'}")) as gateway:
        assert batches_of(gateway.tenant(), "aabbcd") == sizes


def test_a_long_request_is_stored_in_small_batches_beside_another_tenant(empty_database_url, batches_of):
    with running_gateway(settings_for(empty_database_url)) as gateway:
        busy, other = gateway.tenant(), gateway.tenant()
        assert batches_of(busy, "a" * 200) == [200]

        other.workflow_ids()
        assert batches_of(busy, "b" * 200) == [100] * 2

        batches_of(other, "c")
        sizes = batches_of(busy, "d" * 200)
        assert min(sizes) == (10 if "sqlite" in empty_database_url else 100)


def test_a_tenant_that_is_not_busy_keeps_its_request_in_one_batch(tmp_path, batches_of):
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'store.db'}")) as gateway:
        quiet, other = gateway.tenant(), gateway.tenant()
        batches_of(gateway.tenant(), "a")
        batches_of(other, "a")

        assert batches_of(quiet, "a" * 100) == [100]


def test_a_body_that_outlasts_the_time_for_being_active_is_still_paced(tmp_path, monkeypatch, batch_sizes):
    now = time.monotonic()
    monkeypatch.setattr(activity, "time", SimpleNamespace(monotonic=lambda: now))
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'store.db'}")) as gateway:
        busy, other = gateway.tenant(), gateway.tenant()

        def body():
            nonlocal now
            yield lines(event("first")).encode()
            wait_until(lambda: batch_sizes)
            now += 2 * activity.ACTIVE_SECONDS
            other.workflow_ids()
            yield lines(*(event("run", at) for at in range(300))).encode()

        assert post(busy, body()).json()["stored"] == 301
    assert batch_sizes == [1, 100, 100, 100]


def test_a_temporal_history_is_never_split_between_batches(tmp_path, monkeypatch, batch_sizes):
    def history(name):
        started = {"workflowId": name, "originalExecutionRunId": name, "workflowType": {"name": "Order"}}
        kinds = {"STARTED": {"workflowExecutionStartedEventAttributes": started}}
        kinds["SIGNALED"] = {"workflowExecutionSignaledEventAttributes": {"signalName": "paid"}}
        kinds["COMPLETED"] = {"workflowExecutionCompletedEventAttributes": {}}
        events = [
            {"eventId": at, "eventTime": "2026-01-01T00:00:00Z", "eventType": f"{PREFIX}{kind}", **members}
            for at, (kind, members) in enumerate(kinds.items(), start=1)
        ]
        return {"events": events}

    monkeypatch.setattr(ingest, "REQUEST_BATCH", ingest.REQUEST_BATCH._replace(runs=5))
    with running_gateway(settings_for(f"sqlite:///{tmp_path / 'store.db'}")) as gateway:
        assert post(gateway.tenant(), lines(*map(history, "abc"))).json()["stored"] == 9
    assert batch_sizes == [8, 4]  # each has three events and a snapshot


def test_a_database_failure_midway_reports_how_far_it_got(empty_database_url, monkeypatch):
    monkeypatch.setattr(ingest, "REQUEST_BATCH", ingest.REQUEST_BATCH._replace(lines=2))
    first, second = lines(event("a"), event("b")), lines(event("c"))
    with running_gateway(settings_for(empty_database_url)) as gateway:
        tenant = gateway.tenant()

        def failing_midway():
            yield first.encode()
            wait_until(tenant.workflow_ids)
            execute(gateway.settings, "ALTER TABLE events RENAME TO mislaid")
            yield second.encode()

        response = post(tenant, failing_midway())

        assert response.status_code in (500, 503)
        assert (counts(response.json()), response.json()["through_line"]) == ([2, 0, 0, 0], 2)
        assert "events" not in response.text
        execute(gateway.settings, "ALTER TABLE mislaid RENAME TO events")
        assert counts(post(tenant, first + second).json()) == [1, 2, 0, 0]


def test_payloads_reach_no_store_log_or_report(environment, tmp_path, caplog):
    caplog.set_level("DEBUG")
    payloads = {"input": {"card": PLANTED}, "result": PLANTED, "memo": [PLANTED], "error": PLANTED}
    payloads |= {"node_name": "pay", "node_status": "failed", "error_type": f"Declined: card {PLANTED}"}
    payloads |= {"url": f"https://engine.example/?token={PLANTED}"}
    body = lines(
        event("stored-id", **payloads),
        event("stored-id", status="failed", **payloads),
        event("b", "first", **payloads),
        event("c", status={"card": PLANTED}),
        event("d", attributes=PLANTED),
        event("ends", status="failed", **payloads),
        json.dumps(event("e", **payloads))[:-1],
        json.dumps(PLANTED),
    )
    with running_gateway(settings_for(f"sqlite:///{tmp_path}/served.db")) as gateway:
        response = post(gateway.tenant(), body)
    result = run(environment, "ingest", "-", "--namespace", "orders", input=body)

    assert counts(response.json()) == [2, 0, 1, 5]
    assert PLANTED not in response.text + result.output + caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.db*"))
    assert b"stored-id" in stored
    assert PLANTED.encode() not in stored


def test_the_command_reports_each_file_and_fails_if_any_line_does(environment, tmp_path):
    bad, good = tmp_path / "bad.jsonl", tmp_path / "good.jsonl"
    first, second = (event("a", n, namespace="orders", stauts="failed") for n in (1, 2))
    bad.write_text(lines(first, "", event("b"), second, first | {"event_type": "other"}))
    good.write_text(lines(event("a", namespace="billing"), first))

    result = run(environment, "ingest", bad, good)

    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        f"{bad}: 2 stored, 0 already stored, 1 conflicting, 1 rejected.",
        'Members that are not stored: "stauts".',
        f"{good}: 1 stored, 1 already stored, 0 conflicting, 0 rejected.",
        'Members that are not stored: "stauts".',
    ]
    missing, conflict = result.stderr.splitlines()
    assert missing.startswith(f"{bad}, line 3: namespace is missing.")
    assert conflict.startswith(f"{bad}, line 5: Sequence 1 of workflow")

    bad.write_text(lines(first, event("b"), second))
    mended = run(environment, "ingest", bad, "--namespace", "orders")

    assert (mended.exit_code, mended.stderr) == (0, "")
    assert "1 stored, 2 already stored" in mended.stdout


def test_control_codes_in_a_file_do_not_reach_the_terminal(environment):
    code = "\x1b]0;title\x07"
    body = lines(event("a", **{code: 1}), event("b", status=code), event("c", namespace=code))

    output = run(environment, "ingest", "-", "--namespace", "orders", input=body).output

    assert output.count("title") == 3
    assert not {"\x1b", "\x07"} & set(output)


def test_a_slow_pipe_shows_up_while_open_and_an_interrupt_reports_it(beside_gateway, sqlite_tenant):
    with started(beside_gateway, "ingest", "-", "--namespace", sqlite_tenant.namespace) as process:
        process.stdin.write(lines(event("a")) + '{"workflow_id": "unfini')
        process.stdin.flush()
        wait_until(sqlite_tenant.workflow_ids)

        process.send_signal(signal.SIGINT)

        assert process.wait(30) != 0
        assert "1 stored, 0 already stored, 0 conflicting, 0 rejected" in process.stdout.read()
        complaint = process.stderr.read()
    assert "stopped after line 1" in complaint
    assert "Traceback" not in complaint


def test_a_terminal_shows_progress_and_problems(environment, tmp_path):
    (tmp_path / "[red]a.jsonl").write_text(lines(event("a"), "oops"))
    screen, terminal = pty.openpty()
    arguments, shown = ("ingest", "[red]a.jsonl", "--namespace", "orders"), b""

    with started(environment | {"TERM": "xterm"}, *arguments, stderr=terminal, cwd=tmp_path) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, suppress(OSError):  # how Linux tells of the end
            while chunk := output.read(4_096):
                shown += chunk
        assert process.stdout.read().startswith("[red]a.jsonl: 1 stored")

    assert b"100%" in shown
    assert b"[red]a.jsonl, line 2" in shown
