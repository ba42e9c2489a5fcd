"""`steps`, `tree`, `aggregate --steps`, `--waiting-on` and `--zone`."""

import json

import pytest

from runglass.gateway.cli import family
from testkit.clients import Shell
from testkit.gateways import event
from testkit.steps import START, step_event


@pytest.fixture
def runglass(sqlite_tenant, environment):
    return Shell(sqlite_tenant, environment)


def rows(result, *names):
    assert result.exit_code == 0, result.output
    return [tuple(row[name] for name in names) for row in json.loads(result.stdout)]


def test_steps_are_listed_and_grouped_with_their_executions_attributes(runglass, sqlite_tenant):
    sqlite_tenant.register(Region="keyword")
    for run, region, end in (("a", "eu", 9), ("b", "eu", 400), ("c", "us", 2)):
        sqlite_tenant.ingest(
            step_event(run, end - 1, "started", attributes={"Region": region}),
            step_event(run, 2 * end, "failed", error_type="Declined"),
        )

    listed = runglass("steps", "Duration > 5s ORDER BY Duration", "-a", "Region", "--json")
    grouped = runglass(
        "aggregate", "--steps", "-b", "Execution.Region", "-b", "5m", "-m", "max:Duration", "--json"
    )

    assert rows(listed, "executionId") == [("a",), ("b",)]
    assert rows(listed, "workflowId", "errorType", "Execution.Region") == [
        ("a", "Declined", "eu"),
        ("b", "Declined", "eu"),
    ]
    assert rows(grouped, "Execution.Region", "5m", "max:Duration") == [
        ("eu", "2027-01-15T08:00:00.000000Z", "10000"),
        ("eu", "2027-01-15T08:05:00.000000Z", "401000"),
        ("us", "2027-01-15T08:00:00.000000Z", "3000"),
    ]
    assert "Declined" in runglass("execution", "a").stdout


def test_a_steps_name_cannot_drive_the_terminal(runglass, sqlite_tenant):
    sqlite_tenant.ingest(step_event("\x1b[2Jrun", 1, "started", "\x1b[31mred", node_kind="\x07", attempt=3))

    for command in (["steps"], ["executions", "--waiting-on"], ["tree", "\x1b[2Jrun"]):
        printed = runglass(*command).stdout
        assert "run" in printed
        assert not {"\x1b", "\x07"} & set(printed)


@pytest.mark.parametrize(
    "command",
    [
        ["executions"],
        ["steps"],
        ["execution", "a"],
        ["events", "a"],
        ["logs", "a"],
        ["tree", "a"],
        ["aggregate", "-m", "max:StartedAt"],
        ["aggregate", "-b", "15m"],
    ],
    ids=" ".join,
)
def test_tables_show_times_in_the_zone_and_json_stays_in_utc(runglass, sqlite_tenant, command):
    sqlite_tenant.ingest(step_event("a", 0, "started"))

    table, exact = (runglass(*command, "--zone", "Asia/Kathmandu", *more).stdout for more in ([], ["--json"]))

    assert "2027-01-15 13:45" in table
    assert "08:00" not in table
    assert "2027-01-15T08:00:00.000000Z" in exact
    assert runglass(*command, "--zone", "Mars/Olympus").exit_code == 2


def run_of(workflow, id, second, parent=None, **members):
    lineage = {"parent_workflow_id": parent[0], "parent_execution_id": parent[1]} if parent else {}
    return event(workflow, execution_id=id, at=START + 1_000 * second, **lineage, **members)


def test_a_tree_has_every_retry_and_descendant_and_no_other_run(runglass, sqlite_tenant, monkeypatch):
    monkeypatch.setattr(family, "_RUNS_A_REQUEST", 2)
    monkeypatch.setattr(family, "_CHILDREN_A_PARENT", (1, 2))
    sqlite_tenant.ingest(
        run_of("order", "o1", 0),
        run_of("order", "o2", 20, first_execution_id="o1"),
        run_of("order", "unrelated", 30),
        *(run_of(f"part-{n}", f"p{n}", n, ("order", "o1")) for n in range(1, 6)),
        run_of("part-1", "p1 again", 9, first_execution_id="p1"),
        run_of("leaf", "l", 10, ("part-1", "p1 again")),
        run_of("loop", "self", 0, ("loop", "self")),
    )
    whole = [(0, "o1"), (1, "p1"), (1, "p1 again"), (2, "l"), *((1, f"p{n}") for n in range(2, 6)), (0, "o2")]

    def tree(*arguments):
        return [(int(depth), id) for depth, id in rows(runglass("tree", *arguments, "--json"), "depth", "id")]

    assert tree("o2") == tree("p3", "--root") == tree("l", "--root") == whole
    assert tree("self", "--root") == [(0, "self")]
    cut = runglass("tree", "o1", "--limit", 3)
    assert (len(cut.stdout.splitlines()), "More executions follow" in cut.stderr) == (4, True)
    assert "--root" in runglass("tree", "p3").stderr
