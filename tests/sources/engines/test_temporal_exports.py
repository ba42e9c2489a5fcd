"""Exports come from the real command line, and are held to what the follower stores of the same runs."""

import gzip
import json
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from runglass.core.fields import STORED_FIELDS
from testkit import tools
from testkit.commands import run
from testkit.gateways import running_gateway, settings_for, wait_until
from testkit.temporal_server import temporal_server
from testkit.temporal_workflows import PLANTED

FINISH = ["finish"]
FIELDS = " ".join("id: executionId" if field.label == "id" else field.label for field in STORED_FIELDS)
ATTRIBUTES = {"Region": "eu", "Total": 12.0, "Tags": ["a", "b"], "Approved": True}
JSON = {"Content-Type": "application/json"}


def stored(tenant):
    document = f"""{{ executions(first: 100) {{ nodes {{
        {FIELDS} historyComplete attributes {{ key raw }}
        events(first: 100) {{ nodes {{ sequence type at nodeName nodeStatus
          attributeWrites {{ key raw }} }} }}
    }} }} }}"""
    runs = {each["id"]: each for each in tenant.query(document)["executions"]["nodes"]}
    for each in runs.values():
        each["attributes"] = {attribute["key"]: attribute["raw"] for attribute in each["attributes"]}
    return runs


def only(runs, *names):
    return {id: {name: each[name] for name in names} for id, each in runs.items()}


def post(tenant, content, status=200):
    response = tenant.request("POST", f"/ingest/{tenant.namespace}", content=content, headers=JSON)
    assert response.status_code == status, response.text
    assert PLANTED not in response.text
    return response.json()


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    with temporal_server() as new_namespace, new_namespace() as temporal:

        def printed(*arguments):
            where = ("--address", f"127.0.0.1:{temporal.port}", "--namespace", temporal.client.namespace)
            command = [tools.require("temporal"), "workflow", *arguments, *where]
            return subprocess.run(command, capture_output=True, check=True).stdout

        done = temporal.start("done", ["charge", 2], ["set", "Region", None], FINISH, attributes=ATTRIBUTES)
        temporal.start("failed", ["ship or refund"])
        temporal.start("parent", ["child", "child"], ["continue"])
        temporal.start("late", start_delay=timedelta(days=1))
        stuck = temporal.start("stuck", ["charge", 5], attributes={"Note": "Disk full on node-7"})
        temporal.start("large", FINISH, attributes={"Serial": 2**53 + 1})
        changing = temporal.start("changing", ["charge", 1], attributes={"Region": "us"})
        wait_until(lambda: temporal.count("ExecutionStatus != 'Running'") == 6)
        early_list, early_history = (
            printed(*what, "-o", "json") for what in (["list"], ["show", "-w", "changing"])
        )
        temporal.send(changing, "set", "Region", "eu")
        temporal.send(changing, *FINISH)
        reset = ResetWorkflowExecutionRequest(
            namespace=temporal.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id="done", run_id=done.result_run_id),
            workflow_task_finish_event_id=4,
            request_id="reset",
            reason=PLANTED,
        )
        temporal.do(temporal.client.workflow_service.reset_workflow_execution, reset)
        wait_until(lambda: temporal.count("ExecutionStatus != 'Running'") == 8)
        wait_until(lambda: temporal.described()[stuck.result_run_id]["pendingAttempt"] == 5)
        url = f"sqlite:///{tmp_path_factory.mktemp('followed')}/runglass.db"
        with running_gateway(settings_for(url, sources={"shop": temporal.source("shop")})) as gateway:
            tenant = gateway.tenant("shop")
            wait_until(lambda: [each["historyComplete"] for each in stored(tenant).values()] == [True] * 10)
            followed = stored(tenant)
        shows = {id: ("show", "-w", each["workflowId"], "-r", id) for id, each in followed.items()}
        return SimpleNamespace(
            followed=followed,
            early_list=early_list,
            early_history=early_history,
            list=printed("list", "-o", "json"),
            list_lines=printed("list", "-o", "jsonl"),
            histories={id: printed(*show, "-o", "json") for id, show in shows.items()},
            done_id=done.result_run_id,
            done_line=printed(*shows[done.result_run_id], "-o", "jsonl"),
            stuck=printed("describe", "-w", "stuck", "-o", "json"),
            large=printed("describe", "-w", "large", "-o", "json"),
        )


OF_BOTH = (
    "workflowId",
    "workflowType",
    "taskQueue",
    "status",
    "startedAt",
    "dueAt",
    "closedAt",
    "durationMs",
)
OF_BOTH += ("parentExecutionId", "rootWorkflowId", "rootExecutionId")


def test_a_list_gives_the_followers_runs_and_says_that_they_lack_history(exports, sqlite_tenant):
    report = post(sqlite_tenant, exports.list)

    runs = stored(sqlite_tenant)
    assert (report["stored"], report["ignored_members"]) == (10, ["searchAttributes.Serial"])
    assert only(runs, *OF_BOTH) == only(exports.followed, *OF_BOTH)
    assert runs[exports.done_id]["attributes"] == exports.followed[exports.done_id]["attributes"]
    assert not any(each["historyComplete"] for each in runs.values())
    assert post(sqlite_tenant, exports.list_lines)["repeated"] == 10

    post(sqlite_tenant, exports.large)
    post(sqlite_tenant, exports.list)

    (large,) = (each for each in stored(sqlite_tenant).values() if each["workflowId"] == "large")
    assert large["attributes"]["Serial"] == str(2**53 + 1)


def test_histories_give_the_followers_runs_and_events(exports, sqlite_tenant):
    report = post(sqlite_tenant, b"".join(exports.histories.values()))

    names = (*OF_BOTH, "events", "currentNode", "historyComplete")
    ours, theirs = only(stored(sqlite_tenant), *names), only(exports.followed, *names)
    (reset,) = (id for id in theirs if theirs[id]["workflowId"] == "done" and id != exports.done_id)
    # The server notes a reset run's start just before it writes the event that tells of the reset.
    assert theirs[exports.done_id]["closedAt"] < theirs[reset]["startedAt"] <= ours[reset]["startedAt"]
    for name in ("startedAt", "dueAt", "durationMs"):
        del ours[reset][name], theirs[reset][name]
    assert ours == theirs
    assert report["stored"] == sum(len(each["events"]["nodes"]) for each in exports.followed.values())
    assert post(sqlite_tenant, exports.done_line)["stored"] == 0


@pytest.mark.parametrize("direction", [1, -1], ids=["oldest first", "newest first"])
def test_lists_and_histories_add_up_to_what_the_follower_stores(exports, tenant, direction):
    files = [
        exports.early_list,
        exports.early_history,
        exports.list,
        exports.stuck,
        *exports.histories.values(),
    ]

    post(tenant, b"".join(files[::direction]))

    ours = stored(tenant)
    for id, theirs in exports.followed.items():
        # Temporal lists these two only for a run that has closed.
        unlisted = ("historySizeBytes", "stateTransitionCount") * (theirs["closedAt"] is None)
        assert ours[id] == theirs | dict.fromkeys(unlisted)
    assert tenant.workflow_ids({"pendingAttempt": {"eq": 5}}) == ["stuck"]
    assert post(tenant, b"".join(files))["stored"] == 0
    assert stored(tenant) == ours


def test_the_command_types_attributes_and_keeps_no_payload(exports, environment, tmp_path):
    (tmp_path / "runs.json.gz").write_bytes(gzip.compress(exports.list))
    (tmp_path / "runs.jsonl").write_bytes(exports.list_lines)
    (tmp_path / "all.json").write_bytes(b"".join(exports.histories.values()))
    files = [tmp_path / name for name in ("runs.json.gz", "runs.jsonl", "all.json")]

    unnamed = run(environment, "ingest", files[0])
    result = run(environment, "ingest", "-n", "shop", *files)

    assert (unnamed.exit_code, unnamed.stderr.count("--namespace")) == (1, 1)
    assert (result.exit_code, result.stderr) == (0, "")
    registered = run(environment, "attributes", "list", "-n", "shop").stdout.splitlines()
    assert ["Tags", "keyword_list"] in [line.split()[:2] for line in registered]
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*.db*"))
    assert PLANTED.encode() in exports.list
    assert exports.done_id.encode() in kept
    for spelling in (PLANTED, "InBsYW50ZWQt"):  # and the start of it in base64
        assert spelling.encode() not in kept + result.output.encode()


def test_a_text_attribute_of_an_export_matches_words_as_in_temporal(exports, sqlite_tenant):
    post(sqlite_tenant, exports.list)

    found = sqlite_tenant.query("""{ executions(query: "Note = 'disk'") { nodes { workflowId } } }""")

    assert found["executions"]["nodes"] == [{"workflowId": "stuck"}]


def test_a_token_that_can_only_ingest_stores_an_export(exports, sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.token = sqlite_gateway.token(tenant.namespace, scopes=["ingest"])

    assert post(tenant, exports.list)["stored"] == 10


def test_other_spellings_of_enums_times_and_attributes_give_the_same_run(exports, sqlite_tenant):
    post(sqlite_tenant, exports.done_line)
    history = json.loads(exports.done_line)
    for event in history["events"]:
        event["eventType"] = event["eventType"].removeprefix("EVENT_TYPE_").title().replace("_", "")
        event["eventTime"] = event["eventTime"].replace("T", " ").replace("Z", "+0000")
    start = history["events"][0]["workflowExecutionStartedEventAttributes"]
    start["searchAttributes"]["indexedFields"] = ATTRIBUTES
    start["input"] = [PLANTED]

    assert post(sqlite_tenant, json.dumps(history))["repeated"] == len(history["events"])


@pytest.mark.parametrize(
    ("cause", "damage"),
    [
        ("event 4 where 3 belongs", lambda events: events.pop(2)),
        ("oldest event first", lambda events: events.reverse()),
        ("eventTime is not as Temporal writes it", lambda events: events[5].update(eventTime=PLANTED)),
        ("eventType that is not known", lambda events: events[5].update(eventType=PLANTED)),
        ("lacks the attributes", lambda events: events[5].update(eventType="WorkflowExecutionStarted")),
        ("lacks workflowId", lambda e: e[0]["workflowExecutionStartedEventAttributes"].pop("workflowId")),
    ],
)
def test_a_damaged_history_is_refused_whole_and_the_next_is_stored(exports, sqlite_tenant, cause, damage):
    history = json.loads(exports.done_line)
    damage(history["events"])

    report = post(sqlite_tenant, json.dumps(history).encode() + exports.early_history, 422)

    (problem,) = report["problems"]
    assert cause in problem["message"]
    assert sqlite_tenant.workflow_ids() == ["changing"]


def test_a_truncated_history_does_not_pass_for_an_open_run(exports, sqlite_tenant):
    report = post(sqlite_tenant, exports.histories[exports.done_id][:-200], 422)

    assert "truncated" in report["problems"][-1]["message"]
    assert (report["through_line"] > 0, sqlite_tenant.workflow_ids()) == (True, [])


def test_an_export_of_a_purged_run_is_skipped_and_counted(exports, environment):
    def ingest(text):
        return run(environment, "ingest", "-n", "shop", "--format", "json", "-", input=text.decode()).stdout

    ingest(exports.list)
    run(environment, "purge", "-n", "shop", "-w", "done", "--yes")

    assert "0 stored, 8 already stored, 0 conflicting, 0 rejected. 2 skipped" in ingest(exports.list)
    assert ": 0 stored" in ingest(exports.done_line)


def test_without_the_sdk_an_export_says_what_to_install(exports, sqlite_tenant, monkeypatch):
    monkeypatch.setitem(sys.modules, "runglass.sources.engines.temporal.exports", None)

    (problem,) = post(sqlite_tenant, exports.list, 422)["problems"]

    assert "runglass[temporal]" in problem["message"]
