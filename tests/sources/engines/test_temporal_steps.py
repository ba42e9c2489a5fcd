"""Steps, error types, lineage and links, from a real server and from its command line's exports."""

import json
import subprocess
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import MarkerRecordedEventAttributes
from temporalio.client import WorkflowUpdateStage
from temporalio.common import RetryPolicy

from runglass.backends.store import Store
from runglass.core.errors import Misconfigured
from runglass.sources.engines.temporal.failures import attempt_error_type, error_type
from runglass.sources.engines.temporal.markers import local_activity
from runglass.sources.engines.temporal.service import Service
from runglass.sources.following.registry import configured_sources
from testkit import first_release, tools
from testkit.gateways import migrate, running_gateway, settings_for, wait_until
from testkit.source_databases import Following
from testkit.temporal_fixtures import new_namespace
from testkit.temporal_step_workflows import Order, start_order, step_worker
from testkit.temporal_workflows import PLANTED

__all__ = ["new_namespace"]  # a fixture

BRIEF = ("name", "kind", "status", "attempt", "errorType")
RUNS = f"""{{ executions(first: 100) {{ nodes {{
    id: executionId workflowId status attempt firstExecutionId errorType url historyComplete eventCount
    steps {{ nodes {{ {" ".join(BRIEF)} stepId scheduledAt startedAt closedAt waitMs durationMs }} }}
}} }} }}"""
FOLLOW_ONCE = """
import json, os, sys
from click.testing import CliRunner
from runglass.gateway.cli import main
os.environ["RUNGLASS_CONFIG"] = json.load(sys.stdin)["config"]
commands = (["migrate"], ["follow", "--once"])
print(json.dumps([CliRunner().invoke(main, words).exit_code for words in commands]))
"""


@contextmanager
def namespace_with_worker(new_namespace):
    with (
        new_namespace() as temporal,
        temporal.portal.wrap_async_context_manager(step_worker(temporal.client)),
    ):
        yield temporal


def described(temporal, handle):
    return temporal.do(handle.describe).raw_description


def update(temporal, handle, how):
    stage = WorkflowUpdateStage.ACCEPTED
    temporal.do(handle.start_update, Order.amend, args=[how, PLANTED], wait_for_stage=stage)


@pytest.fixture(scope="module")
def shop(new_namespace):
    """A run for each kind of step, all at rest."""
    with namespace_with_worker(new_namespace) as temporal:
        for part in ("activities", "local", "children"):
            start_order(temporal, part)
        twice = RetryPolicy(timedelta(milliseconds=1), maximum_attempts=2)
        start_order(temporal, "message_as_type", "retried", retry_policy=twice)
        start_order(temporal, "idle", "timeout/🙂 ?", run_timeout=timedelta(seconds=1))
        pending, nexus = start_order(temporal, "pending"), start_order(temporal, "nexus")
        updated = start_order(temporal, "idle", "updates")
        for how in ("accept", "refuse", "wait"):
            update(temporal, updated, how)
        parent = temporal.client.get_workflow_handle("children")
        wait_until(lambda: "WORKFLOW_ALREADY_EXISTS" in temporal.do(parent.fetch_history).to_json())
        temporal.do(temporal.client.get_workflow_handle("child to terminate").terminate, reason=PLANTED)
        wait_until(lambda: temporal.count("CloseTime IS NOT NULL") == 9)
        wait_until(lambda: any(each.attempt == 4 for each in described(temporal, pending).pending_activities))
        wait_until(lambda: any(each.attempt for each in described(temporal, nexus).pending_nexus_operations))
        yield temporal


def follow(tenant, temporal, **keys):
    Following(tenant, **temporal.source(tenant.namespace, **keys)).once()
    return runs_of(tenant)


def runs_of(tenant):
    """By workflow id. Of a workflow's several runs, the first comes last and so is the one kept."""
    runs = {run["workflowId"]: run for run in tenant.query(RUNS)["executions"]["nodes"]}
    for run in runs.values():
        run["steps"]["nodes"].sort(key=lambda step: int(step["stepId"].partition(":")[0]))
    return runs


def brief(run):
    return [tuple(step[name] for name in BRIEF) for step in run["steps"]["nodes"]]


@pytest.fixture(scope="module")
def followed(shop, tmp_path_factory):
    with running_gateway(
        settings_for(f"sqlite:///{tmp_path_factory.mktemp('steps')}/runglass.db")
    ) as gateway:
        return follow(gateway.tenant("shop"), shop)


def test_activities_have_their_last_attempt_and_no_wait_after_a_retry(shop, followed):
    run = followed["activities"]

    assert brief(run) == [
        ("pay", "activity", "COMPLETED", 1, None),
        ("pay", "activity", "COMPLETED", 3, "GatewayBusy"),
        ("approve", "activity", "TIMED_OUT", 1, "StartToCloseTimeout"),
        ("pack", "activity", "FAILED", 1, "KeyError"),
    ]
    assert (run["status"], run["errorType"]) == ("FAILED", "KeyError")
    first, retried, *_ = run["steps"]["nodes"]
    history = shop.do(shop.client.get_workflow_handle("activities").fetch_history)
    times = [event.event_time.ToMicroseconds() for event in history.events[4:7]]
    assert [int(first[name]) for name in ("waitMs", "durationMs")] == [
        (times[1] - times[0]) // 1_000,
        (times[2] - times[1]) // 1_000,
    ]
    assert (first["stepId"], retried["waitMs"]) == ("5:1", None)
    assert retried["scheduledAt"] < retried["startedAt"] < retried["closedAt"]


def test_pending_activities_are_as_describe_gives_them(followed):
    assert brief(followed["pending"]) == [
        ("pay", "activity", "SCHEDULED", 4, "GatewayBusy"),
        ("pay", "activity", "SCHEDULED", 1, None),
        ("approve", "activity", "RUNNING", 1, None),
    ]
    retrying, queued, running = followed["pending"]["steps"]["nodes"]
    since = [datetime.fromisoformat(step["scheduledAt"]) for step in (retrying, queued)]
    assert abs(since[1] - since[0]) < timedelta(seconds=1)
    assert [step["waitMs"] is None for step in (retrying, queued, running)] == [True, True, False]


def test_local_activities_timers_children_updates_and_nexus_operations_are_steps(followed):
    assert brief(followed["local"]) == [
        ("pay", "local_activity", "COMPLETED", 2, None),
        ("pack", "local_activity", "FAILED", 1, "KeyError"),
        ("timer 1", "timer", "COMPLETED", None, None),
        ("pay", "local_activity", "COMPLETED", 2, None),
        ("timer 2", "timer", "COMPLETED", None, None),
    ]
    assert brief(followed["children"]) == [
        ("Order", "child", "COMPLETED", None, None),
        ("Order", "child", "FAILED", None, "ApplicationError"),
        ("Order", "child", "CANCELLED", None, None),
        ("Order", "child", "FAILED", None, "WorkflowAlreadyExists"),
    ]
    assert all(followed["children"]["steps"]["nodes"][0][name] for name in ("waitMs", "durationMs"))
    assert brief(followed["updates"]) == [
        ("amend", "update", "COMPLETED", None, None),
        ("amend", "update", "FAILED", None, "TooLate"),
        ("amend", "update", "RUNNING", None, None),
    ]
    assert brief(followed["nexus"]) == [
        ("Billing/quote", "nexus", "COMPLETED", None, None),
        ("Billing/quote", "nexus", "FAILED", None, "BAD_REQUEST"),
        ("Billing/quote", "nexus", "RUNNING", None, "UNAVAILABLE"),
    ]


def test_a_run_has_its_attempt_its_first_run_and_its_error_type(shop, followed, tenant):
    runs = follow(tenant, shop)

    assert runs == followed
    assert runs["timeout/🙂 ?"]["errorType"] == "WorkflowTimeout"
    assert runs["child to terminate"]["errorType"] is runs["local"]["errorType"] is None
    chain = tenant.query(
        """query ($first: String) { executions(where: {firstExecutionId: {eq: $first}}) {
            nodes { attempt errorType } } }""",
        first=runs["retried"]["id"],
    )
    assert [tuple(run.values()) for run in chain["executions"]["nodes"]] == [
        (2, "ApplicationError"),
        (1, "ApplicationError"),
    ]


def test_steps_are_paired_across_polls_pages_and_restarts(new_namespace, sqlite_tenant, monkeypatch):
    with namespace_with_worker(new_namespace) as temporal:
        handle = start_order(temporal, "twice")
        approval = temporal.client.get_async_activity_handle(workflow_id="twice", activity_id="same")

        def steps_once_approving():
            wait_until(
                lambda: any(
                    a.last_started_time.seconds for a in described(temporal, handle).pending_activities
                )
            )
            wait_until(temporal.count)
            return [step[:3] for step in brief(follow(sqlite_tenant, temporal)["twice"])]

        update(temporal, handle, "wait")
        before = steps_once_approving()
        assert sorted(before) == [
            ("amend", "update", "RUNNING"),
            ("approve", "activity", "RUNNING"),
            ("timer 1", "timer", "RUNNING"),
        ]
        with (
            monkeypatch.context() as patch
        ):  # a run that has not changed costs no history, even after a restart
            patch.delattr(Service, "history")
            assert steps_once_approving() == before
        for _ in range(4):  # the first events are now several pages back
            update(temporal, handle, "accept")
        steps_once_approving()
        temporal.do(approval.complete, PLANTED)
        approvals = [status for name, _, status in steps_once_approving() if name == "approve"]
        assert approvals == ["COMPLETED", "RUNNING"]
        temporal.do(approval.complete, PLANTED)
        temporal.do(handle.signal, Order.release, PLANTED)
        wait_until(lambda: temporal.count("CloseTime IS NOT NULL"))

        in_parts = follow(sqlite_tenant, temporal)
        assert in_parts == follow(sqlite_tenant.gateway.tenant(), temporal)
        assert sorted(step[:3] for step in brief(in_parts["twice"])) == [
            *[("amend", "update", "COMPLETED")] * 5,
            *[("approve", "activity", "COMPLETED")] * 2,
            ("timer 1", "timer", "CANCELLED"),
        ]


def test_links_follow_the_setting_even_for_a_run_that_temporal_has_lost(shop, followed, sqlite_tenant):
    gone = start_order(shop, "nothing", "gone")
    wait_until(lambda: shop.count("WorkflowId = 'gone' AND CloseTime IS NOT NULL"))
    runs = follow(sqlite_tenant, shop, ui_url="http://localhost:8233/")
    shop.delete(gone)

    run, workflows = runs["timeout/🙂 ?"], f"namespaces/{shop.client.namespace}/workflows"
    page = f"{workflows}/timeout%2F%F0%9F%99%82%20%3F/{run['id']}/history"
    assert run["url"] == f"http://localhost:8233/{page}"
    moved = follow(sqlite_tenant, shop, ui_url="https://ops.example/temporal")
    assert (
        moved["gone"]["url"] == f"https://ops.example/temporal/{workflows}/gone/{gone.result_run_id}/history"
    )
    unlinked = follow(sqlite_tenant, shop)
    assert unlinked.pop("gone")["url"] is None
    assert unlinked == followed


@pytest.mark.parametrize("url", ["javascript:alert(1)", f"https://me:{PLANTED}@ui", "http://ui/?a=b", ""])
def test_a_ui_url_that_gives_no_safe_link_is_refused(url):
    with pytest.raises(Misconfigured, match="Write ui_url as") as refusal:
        configured_sources({"shop": {"kind": "temporal", "namespace": "orders", "ui_url": url}})
    assert PLANTED not in refusal.value.message


def test_histories_copied_by_the_first_release_are_read_again(shop, followed, tmp_path, monkeypatch):
    url, source = f"sqlite:///{tmp_path}/runglass.db", shop.source("shop", overlap_seconds=0.001)
    tables = {
        "backends.main": {"url": url},
        'namespaces."*"': {"backends": ["main"]},
        "sources.engine": source,
    }
    (tmp_path / "runglass.toml").write_text(
        "".join(
            f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
            for name, table in tables.items()
        )
    )
    release = first_release.unpack(tmp_path.resolve() / "release")
    assert first_release.run(release, FOLLOW_ONCE, config=str(tmp_path / "runglass.toml")) == [0, 0]
    migrate(settings_for(url))
    outcomes, project = set(), Store.project

    async def noting(*arguments):
        result = await project(*arguments)
        outcomes.update(outcome.name for outcome in result)
        return result

    monkeypatch.setattr(Store, "project", noting)
    monkeypatch.setattr("runglass.sources.following.runner.Runner._is_sweep_due", lambda *_: False)
    monkeypatch.setattr("runglass.sources.engines.temporal.follower._HISTORIES_IN_A_SWEEP_STEP", 4)
    with running_gateway(settings_for(url)) as gateway:
        assert follow(gateway.tenant("shop"), shop, overlap_seconds=0.001) == followed
    assert outcomes == {"STORED"}


@pytest.fixture(scope="module")
def exports(shop):
    def printed(command, id, *options):
        where = ("--address", f"127.0.0.1:{shop.port}", "--namespace", shop.client.namespace)
        words = [tools.require("temporal"), "workflow", command, "-w", id, "-o", "json", *options, *where]
        return subprocess.run(words, capture_output=True, check=True).stdout

    files = [printed("show", id) for id in ("activities", "local", "children", "updates", "nexus", "pending")]
    return [*files, *(printed("describe", id) for id in ("nexus", "pending"))]


def post(tenant, content):
    headers = {"Content-Type": "application/json"}
    response = tenant.request("POST", f"/ingest/{tenant.namespace}", content=content, headers=headers)
    assert response.status_code == 200, response.text
    return response.text


@pytest.mark.parametrize("direction", [1, -1], ids=["histories first", "descriptions first"])
def test_exports_give_the_followers_steps(exports, followed, sqlite_tenant, direction):
    for file in exports[::direction]:
        post(sqlite_tenant, file)

    runs = runs_of(sqlite_tenant)
    assert len(runs) == 6
    assert runs == {id: followed[id] for id in runs}


def test_no_message_argument_or_detail_of_a_step_reaches_the_store_or_the_log(
    shop, exports, tmp_path, caplog
):
    caplog.set_level("DEBUG")
    caplog.set_level("CRITICAL", "temporalio")  # the worker's own, which shares this process
    caplog.handler.setLevel("DEBUG")
    with running_gateway(settings_for(f"sqlite:///{tmp_path}/runglass.db")) as gateway:
        follow(gateway.tenant("followed"), shop)
        report = post(gateway.tenant("exported"), b"".join(exports))

    kept = (
        b"".join(file.read_bytes() for file in tmp_path.glob("runglass.db*"))
        + (caplog.text + report).encode()
    )
    assert all(PLANTED.encode() in file or b"InBsYW50ZWQt" in file for file in exports)
    assert b"GatewayBusy" in kept
    for spelling in (PLANTED, "InBsYW50ZWQt"):  # and the start of it in base64
        assert spelling.encode() not in kept


def application(type, **members):
    return {"message": PLANTED, "application_failure_info": {"type": type}, **members}


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (application("Outer", cause=application("java.io.IOException")), "java.io.IOException"),
        (application("Declined", cause=application("wrapError", cause=application(""))), "Declined"),
        (application("wrapError", cause=application("")), "ApplicationError"),
        (application(f"postgres://me:{PLANTED}@db"), "ApplicationError"),
        (application("A" * 5_000), "ApplicationError"),
        ({"timeout_failure_info": {"timeout_type": 3}, "cause": application("Refused")}, "Refused"),
        (
            {"activity_failure_info": {}, "cause": {"timeout_failure_info": {"timeout_type": 4}}},
            "HeartbeatTimeout",
        ),
        (
            {"child_workflow_execution_failure_info": {}, "cause": {"terminated_failure_info": {}}},
            "TerminatedError",
        ),
        ({"message": PLANTED}, None),
    ],
)
def test_an_error_type_is_a_class_and_never_text(failure, expected):
    assert error_type(Failure(**failure)) == expected


@pytest.mark.parametrize(("timeout", "expected"), [(1, "StartToCloseTimeout"), (3, "Refused")])
def test_an_attempt_that_timed_out_does_not_take_an_earlier_attempts_error(timeout, expected):
    failure = Failure(timeout_failure_info={"timeout_type": timeout}, cause=application("Refused"))

    assert attempt_error_type(failure) == expected


def marker(encoding=b"json/plain", **details):
    recorded = MarkerRecordedEventAttributes(marker_name="LocalActivity")
    for key, value in details.items():
        payload = Payload(metadata={"encoding": encoding}, data=json.dumps(value).encode())
        recorded.details[key].payloads.append(payload)
    return recorded


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        (marker(data={"ActivityType": "Pay", "Attempt": 2, "Backoff": 0}, result=PLANTED), ("Pay", 2)),
        (marker(data={"ActivityType": "Pay", "Attempt": 2, "Backoff": 10**9}), None),
        (marker(type="Pay", meta={"atpt": 3, "firstSkd": 1, "backoff": None}, input=PLANTED), ("Pay", 3)),
        (marker(type="Pay", data=PLANTED), ("Pay", None)),
        (marker(b"binary/encrypted", type=PLANTED), ("local activity", None)),
        (marker(data=[PLANTED]), ("local activity", None)),
    ],
    ids=["Go", "Go, to be retried", "Java", "older Java", "encrypted", "malformed"],
)
def test_the_markers_of_other_sdks_are_read(recorded, expected):
    assert local_activity(recorded) == expected
