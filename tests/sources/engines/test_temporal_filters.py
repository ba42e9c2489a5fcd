"""Sends the same filters to a real Temporal server and to its copy, and compares the answers."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec
from temporalio.common import RetryPolicy

from runglass.sources.engines.temporal.follower import _closed_between
from testkit import docs
from testkit.clients import Shell
from testkit.gateways import wait_until
from testkit.temporal_fixtures import FINISH, configure, follow_once, new_namespace
from testkit.temporal_workflows import PLANTED, Scripted

__all__ = ["configure", "new_namespace"]  # fixtures

RUNS = """query ($query: String, $where: Filter) {
    executions(query: $query, where: $where, first: 100) { nodes { id: executionId workflowId } } }"""

# A name in braces stands for a value that is known only once the runs exist.
AGREED = """
WorkflowId = 'plain'
WorkflowId = 'PLAIN'
WorkflowId != 'plain'
WorkflowId = "o'brien"
WorkflowId = 'o\\'brien'
WorkflowId = 'o''brien'
WorkflowId IN ('cron', 'retried', 'continued', 'reset')
WorkflowId NOT IN ('cron', 'retried')
WorkflowId STARTS_WITH 'nightly'
WorkflowId NOT STARTS_WITH 'c'
WorkflowId STARTS_WITH 'p_a'
WorkflowId BETWEEN 'c' AND 'e'
WorkflowId > 'r'
`WorkflowType`="Scripted" AND `TaskQueue`!="shop"
RunId = '{top}'
ExecutionStatus = 'Running'
ExecutionStatus != 'Running'
ExecutionStatus IN ('Canceled', 'TimedOut', 'ContinuedAsNew')
ExecutionStatus NOT IN ('Completed', 'Failed')
ExecutionStatus = 1
ExecutionStatus = 2
ExecutionStatus = 3
ExecutionStatus = 4
ExecutionStatus = 5
ExecutionStatus = 6
ExecutionStatus = 7
ExecutionStatus != 8
ExecutionStatus IN (2, 'Failed')
StartTime > 1700000000000000000
StartTime > 0
StartTime > {middle_ns}
StartTime <= {middle_ns}
StartTime >= '{middle}'
StartTime = '{middle}'
StartTime < '{middle_in_india}'
StartTime BETWEEN '{middle}' AND '{soon}'
StartTime NOT BETWEEN '{middle}' AND '{soon}'
ExecutionTime > '{soon}'
ExecutionTime < '{soon}'
ExecutionTime > '{middle}'
ExecutionTime = '{briefly_due}'
ExecutionTime >= '{retry_due}'
ExecutionTime IS NULL
CloseTime IS NULL
CloseTime IS NOT NULL
CloseTime > '{middle}' AND CloseTime IS NOT NULL
CloseTime BETWEEN '{middle}' AND '{soon}'
CloseTime < '{soon}'
NOT CloseTime > '{soon}'
ExecutionDuration > '{brief_ms}ms'
ExecutionDuration >= 1000000000
ExecutionDuration > '00:00:01'
ExecutionDuration > '.9s'
ExecutionDuration BETWEEN '0s' AND '1d'
ExecutionDuration IS NULL AND ExecutionStatus != 'Terminated'
HistoryLength > 2
HistoryLength = 5
HistoryLength != 5
HistoryLength < 100
HistoryLength NOT BETWEEN 3 AND 6
NOT (HistoryLength > 5 OR Region = 'us')
NOT HistoryLength > 5
HistoryLength IS NULL
HistoryLength IS NOT NULL
HistorySizeBytes > 0
HistorySizeBytes > 1500
HistorySizeBytes = {top_bytes}
HistorySizeBytes IS NULL
StateTransitionCount > 4
StateTransitionCount IN (2, 3, 4)
StateTransitionCount = {top_transitions}
`StateTransitionCount` IS NULL
ParentWorkflowId = 'top'
ParentWorkflowId != 'top'
ParentWorkflowId IS NULL
ParentRunId = '{top}'
RootWorkflowId = 'top'
`RootWorkflowId` != 'top'
RootWorkflowId = 'continued'
RootWorkflowId = 'top' AND ParentWorkflowId IS NOT NULL
RootWorkflowId IS NULL
RootRunId = '{top}'
RootRunId = '{reset}'
RootRunId = '{continued}'
BuildIds = 'unversioned:b7'
BuildIds != 'unversioned:b7'
BuildIds IN ('unversioned', 'other')
BuildIds IS NULL
BinaryChecksums IS NOT NULL
`TemporalScheduledById` = 'nightly'
TemporalScheduledById != 'weekly'
`ScheduledById` = 'nightly'
TemporalScheduledStartTime > '2020-01-01T00:00:00Z'
`TemporalReportedProblems` IS NOT NULL
TemporalReportedProblems = 'category=WorkflowTaskFailed'
TemporalChangeVersion = 'tax'
TemporalWorkerDeployment IS NULL
TemporalPauseInfo IS NOT NULL
Region = 'eu'
Region = 'EU'
Region != 'eu'
Region = ''
Region NOT IN ('eu', '')
NOT (Region = 'eu')
Region IS NULL OR Region > 'f'
BusinessKey = 'cart-1'
Note = 'disk'
Note = 'DISK'
Note = 'dis'
Note = 'full disk'
Note = 'boot node'
Note = 'node-7'
Note = '7-node'
Note = 'Disk full on node-7'
Note = 'cafe'
Note = '-- boot'
Note = '--'
Note != 'disk'
Note != 'disk boot'
NOT (Note = 'disk' OR Region = 'us')
Note IS NOT NULL
Tags = 'a'
Tags != 'a'
Tags IN ('a', 'c')
Tags NOT IN ('a')
Tags NOT IN ('a', 'c')
Tags != 'a' AND Tags != 'c'
Tags != 'a' OR Tags != 'b'
Tags = 'a' AND Tags = 'b'
NOT (Tags = 'b')
NOT (Tags != 'b')
Tags IS NULL
Total = '5'
Total = 5
Total > 5.25
Total != 5
Total BETWEEN -1 AND 1e1
Serial = '7'
Serial IN ('7', -3)
Serial > 6.5
Serial >= 7.5
Serial < 7.5
Serial <= 6.5
Serial BETWEEN 6.5 AND 7.5
Serial = 7.0
Approved = true
Approved != true
Approved = FALSE
DueAt > '2026-01-01T00:00:00Z'
DueAt < 1900000000000000000
DueAt IS NULL
Region = 'eu' or Region = 'us' and Approved = true
""".strip().splitlines()


@pytest.fixture(scope="module")
def shop(new_namespace):
    """Runs of every awkward kind, all at rest."""
    with new_namespace() as temporal:
        start, do = temporal.start, temporal.do
        first = {"Region": "eu", "Note": "Disk full on node-7", "Tags": ["a", "b"], "Total": 5.0, "Serial": 7}
        first |= {"Approved": True, "BusinessKey": "cart-1", "DueAt": datetime(2026, 11, 14, tzinfo=UTC)}
        second = {"Region": "us", "Note": "diskless boot", "Tags": ["b"], "Total": 5.5, "Serial": -3}
        start("briefly delayed", FINISH, start_delay=timedelta(seconds=2))
        start("retried", ["fail"], retry_policy=RetryPolicy(timedelta(seconds=1), maximum_attempts=2))
        start("timed out", run_timeout=timedelta(seconds=1))
        start("plain", ["charge", 2], ["patch", "tax"], FINISH, attributes=first)
        start("o'brien", attributes=second | {"Approved": False})
        start("continued", ["continue"], attributes={"Region": "", "Note": "Café", "Tags": ["c"]})
        start("delayed", FINISH, start_delay=timedelta(days=1))
        start("cron", FINISH, cron_schedule="@every 24h")
        do(start("never due", start_delay=timedelta(days=1)).terminate)
        do(start("cancelled").cancel)
        start("unattended", task_queue="nobody")
        start("top", ["child", "middle", ["child", "bottom"]], FINISH)
        start("buggy", ["bug"])
        stuck = start("stuck", ["charge beside mail", 12])
        action = ScheduleActionStartWorkflow(
            Scripted.run, args=[[FINISH], PLANTED], id="nightly", task_queue="shop"
        )
        do(
            temporal.client.create_schedule,
            "nightly",
            Schedule(action, ScheduleSpec()),
            trigger_immediately=True,
        )
        do(start("reset", FINISH).result)
        reset = ResetWorkflowExecutionRequest(
            namespace=temporal.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id="reset"),
            workflow_task_finish_event_id=4,
            request_id="again",
        )
        do(temporal.client.workflow_service.reset_workflow_execution, reset)

        def attempts():
            return [each.attempt for each in do(stuck.describe).raw_description.pending_activities]

        wait_until(lambda: sorted(attempts()) == [1, 12], seconds=60)
        wait_until(lambda: temporal.count("CloseTime IS NOT NULL") == 15, seconds=60)
        wait_until(lambda: temporal.count("TemporalReportedProblems IS NOT NULL") == 1, seconds=60)
        yield temporal


def follow(shop, tenant, configure):
    follow_once(configure(tenant, shop.source(tenant.namespace)))
    return tenant


@pytest.fixture
def copy(shop, sqlite_tenant, configure):
    return follow(shop, sqlite_tenant, configure)


def listed(shop, query=None):
    async def all_pages():
        return [run async for run in shop.client.list_workflows(query)]

    return shop.do(all_pages)


def theirs(shop, query):
    return {(run.id, run.run_id) for run in listed(shop, query)}


def ours(tenant, query=None, where=None):
    nodes = tenant.query(RUNS, query=query, where=where)["executions"]["nodes"]
    return {(run["workflowId"], run["id"]) for run in nodes}


def names(runs):
    return {workflow_id for workflow_id, _ in runs}


def values_in(shop):
    runs = sorted(listed(shop), key=lambda run: run.start_time)
    latest, earliest = ({run.id: run for run in order} for order in (runs, runs[::-1]))
    middle, brief = latest["cron"].start_time, latest["briefly delayed"]
    return {
        "top": latest["top"].run_id,
        "top_bytes": latest["top"].raw_info.history_size_bytes,
        "top_transitions": latest["top"].raw_info.state_transition_count,
        "reset": latest["reset"].run_id,
        "continued": earliest["continued"].run_id,
        "middle": middle.isoformat(),
        "middle_ns": latest["cron"].raw_info.start_time.ToNanoseconds(),
        "middle_in_india": (middle + timedelta(minutes=330)).isoformat().replace("+00:00", "+05:30"),
        "soon": (middle + timedelta(hours=1)).isoformat(),
        "briefly_due": brief.execution_time.isoformat(),
        "brief_ms": brief.raw_info.execution_duration.ToMilliseconds() + 1_000,
        "retry_due": latest["retried"].execution_time.isoformat(),
    }


def test_filters_give_temporals_answers(shop, gateway_on, configure):
    tenant = follow(shop, gateway_on("sharded").tenant(), configure)
    values = values_in(shop)

    answers = {text: theirs(shop, text.format_map(values)) for text in AGREED}
    differences = {text: ours(tenant, text.format_map(values)) ^ runs for text, runs in answers.items()}

    assert {text: names(runs) for text, runs in differences.items() if runs} == {}
    assert len(set(map(frozenset, answers.values()))) > 40


@pytest.mark.parametrize(
    ("query", "only_theirs", "only_ours"),
    [
        ("ExecutionDuration < '0s'", {"never due"}, set()),
        ("CloseTime > '2020-01-01T00:00:00Z' AND WorkflowId = 'cron'", {"cron"}, set()),
        ("WorkflowId STARTS_WITH 'PLA'", {"plain"}, set()),
        ("Tags = 'A'", {"plain"}, set()),
        ("DueAt = '2026-11-14T00:00:00Z'", set(), {"plain"}),
    ],
)
def test_where_the_answers_differ_on_purpose(shop, copy, query, only_theirs, only_ours):
    their_names, our_names = names(theirs(shop, query)), names(ours(copy, query))

    assert (their_names - our_names, our_names - their_names) == (only_theirs, only_ours)


def test_the_followers_list_of_closed_runs_has_no_open_one(shop):
    assert theirs(shop, _closed_between(0, None)) == theirs(shop, "CloseTime IS NOT NULL")


def test_duration_counts_from_when_a_run_was_due(shop, copy):
    answer = copy.query("{ executions { nodes { id: executionId dueAt durationMs } } }")["executions"][
        "nodes"
    ]
    stored = {run["id"]: run for run in answer}

    for run in listed(shop):
        assert datetime.fromisoformat(stored[run.run_id]["dueAt"]) == run.execution_time
        if run.close_time is None or run.id == "never due":
            assert stored[run.run_id]["durationMs"] is None
        else:  # Temporal subtracts nanoseconds, and we subtract microseconds
            exact = run.raw_info.execution_duration.ToNanoseconds() / 1e6
            assert -0.001 <= exact - int(stored[run.run_id]["durationMs"]) <= 1.001


def test_only_a_single_equals_sign_matches_words(copy):
    def with_note(**test):
        return names(ours(copy, where={"attribute": {"key": "Note", "text": test}}))

    assert names(ours(copy, "Note IN ('disk', 'CAFÉ')")) == {"plain", "continued"}
    assert with_note(eq="disk") == names(ours(copy, "Note == disk")) == set()
    assert with_note(eq="diskless boot") == names(ours(copy, "Note == 'diskless boot'")) == {"o'brien"}
    assert names(ours(copy, "Note MATCHES 'full disk'")) == {"plain"}
    assert names(ours(copy, "Note MATCHES 'disk boot'")) == set()


def test_the_commands_count_by_status_and_name_the_stuck_activity(shop, copy, environment):
    runglass = Shell(copy, environment)
    for query in ("GROUP BY ExecutionStatus", "Tags != 'a' group by `ExecutionStatus`"):
        counts = {
            group.group_values[0]: group.count for group in shop.do(shop.client.count_workflows, query).groups
        }
        groups = [list(group.values()) for group in runglass.json("aggregate", query)]
        assert sorted(int(count) for _, count in groups) == sorted(counts.values())
        assert int(dict(groups)["COMPLETED"]) == counts["Completed"]

    recipe = ("executions", "PendingAttempt >= 5", "-c", "CurrentNode", "-c", "PendingAttempt")
    manual = (docs.ROOT / "docs/following/temporal.md").read_text(encoding="utf-8")
    assert f"'{recipe[1]}' {' '.join(recipe[2:])}" in manual
    (row,) = csv.DictReader(io.StringIO(runglass(*recipe, "--csv").stdout))
    assert (row["workflowId"], row["currentNode"], row["pendingAttempt"]) == ("stuck", "charge", "12")
