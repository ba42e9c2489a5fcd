"""The reliability script runs, its checks can fail, and its page says what its results file does."""

import logging
import subprocess
import sys
from random import Random

import pytest

from reliability.answers import check, check_delivery, check_replica
from reliability.context import Context, added, measured
from reliability.gateways import faults_in
from reliability.jobs.alerts import NAMES, Sent, check_notices
from reliability.ledger import Ledger
from reliability.queries import queries
from reliability.report import PAGE, RESULTS, table, with_figures
from reliability.shapes import of_one_shape
from reliability.soak.growth import by_quarter, require_flat
from runglass.backends.dialects.duckdb import DuckDB
from runglass.gateway.operations.logs import JsonLines
from testkit import faults, strategies
from testkit.figures import Measured, WrongAnswer, read_results
from testkit.gateways import running_gateway, settings_for
from testkit.model_step_queries import Executions
from testkit.replicas import gateway_with_eager_replica

DAMAGE = {
    "1 acknowledged, and lost": "DELETE FROM events WHERE id = 2 AND {ours}",
    "1 doubled": """INSERT INTO events
        (namespace_id, execution_key, workflow_hash, sequence, id, position, digest, type)
        SELECT namespace_id, execution_key, workflow_hash, 3, id, position + 999, digest, type
        FROM events WHERE id = 2 AND {ours}""",
    "Executions, in number": "UPDATE executions SET namespace_id = -1 WHERE workflow_id = 'run-1' AND {ours}",
    "Executions: got": "UPDATE executions SET event_count = 4 WHERE workflow_id = 'run-1' AND {ours}",
    "Steps: got": "UPDATE steps SET name = 'other' WHERE {ours}",
    "The count of": "DELETE FROM attribute_values WHERE {ours}",
    "The registered keys": "UPDATE attribute_keys SET value_count = value_count * 2 WHERE {ours}",
}


@pytest.fixture(scope="module")
def own_gateway(server_of):
    with server_of("sqlite").database() as url, running_gateway(settings_for(url)) as gateway:
        yield gateway


@pytest.mark.parametrize("complaint", DAMAGE)
def test_the_check_catches_a_row_that_is_dropped_doubled_or_miscounted(own_gateway, complaint):
    tenant, ledger = own_gateway.tenant(), Ledger(Random(1))
    tenant.register(**ledger.types)
    ledger.send(tenant, ledger.draw(10))
    check(tenant, ledger)

    ours = f"namespace_id = (SELECT id FROM namespaces WHERE name = '{tenant.namespace}')"
    faults.execute(own_gateway.settings, DAMAGE[complaint].format(ours=ours))

    with pytest.raises(WrongAnswer, match=complaint):
        check(tenant, ledger)


def test_a_record_in_doubt_may_be_missing_but_sending_one_again_does_not_put_it_in_doubt():
    ledger = Ledger(Random(1))
    ledger.acknowledge(first := ledger.draw(1))
    ledger.expect(first + ledger.draw(1))

    check_delivery("Events", [1, 2, 4], ledger)
    with pytest.raises(WrongAnswer, match="lost"):
        check_delivery("Events", [1, 3, 4], ledger)
    with pytest.raises(WrongAnswer, match="never sent"):
        check_delivery("Events", [1, 2, 5], ledger)


def test_the_check_catches_a_replica_that_is_stale(server_of):
    with server_of("sqlite").database() as url, gateway_with_eager_replica(settings_for(url)) as gateway:
        tenant, ledger = gateway.tenant(), Ledger(Random(1))
        tenant.register(**ledger.types)
        ledger.send(tenant, ledger.draw(5))
        check_replica(tenant, expected := Executions(ledger.acknowledged.values(), ledger.types))

        expected.executions[0].steps[0]["status"] = "SKIPPED"

        with pytest.raises(WrongAnswer, match="The replica's groups"):
            check_replica(tenant, expected)


def test_the_queries_of_one_shape_differ_only_in_their_operands():
    def draw(rng):
        return {"where": strategies.leaves(rng, "startedAt"), "orderBy": strategies.orders(rng)}

    drawn = of_one_shape(Random(1), draw, 12)

    assert len(drawn) > 3
    assert len({str((each["orderBy"], *each["where"]["startedAt"])) for each in drawn}) == 1


def test_a_notice_may_be_repeated_only_if_it_was_sent_last_and_had_not_left_the_queue():
    a, b, c = ({"title": f"Firing: {name} (orders)", "message": 'WorkflowId = "run": 1'} for name in NAMES)
    unrecorded = {b["title"], c["title"]}

    assert check_notices([Sent([a, b], unrecorded), Sent([b, c], set())], ["run"]) == 1
    for wrong in (
        [Sent([a, b], {c["title"]}), Sent([b, c], set())],
        [Sent([a, b], {a["title"], *unrecorded}), Sent([a, b, c], set())],
        [Sent([a, b], unrecorded), Sent([c], set())],
    ):
        with pytest.raises(WrongAnswer, match="The notices"):
            check_notices(wrong, ["run"])


def test_the_soak_catches_steady_growth_but_not_a_cache_that_fills():
    def soak(size_at):
        require_flat(by_quarter([{"Memory": 600, "Stores": size_at(at), "Replica": 5} for at in range(120)]))

    soak(lambda at: min(at, 30))
    with pytest.raises(WrongAnswer, match=r"^Stores grew"):
        soak(lambda at: 300 + at)


def test_the_random_queries_catch_a_wrong_answer(tmp_path, monkeypatch):
    context = Context(("sqlite",), tmp_path, Random(1), 0.0005, (), 60)
    monkeypatch.setattr(DuckDB, "sorted", lambda _, value, *__: value.asc())

    with pytest.raises(WrongAnswer, match=r"^\['replica'\] answered"):
        queries(context)


def test_adding_a_run_sums_its_counts_and_hides_no_failure():
    run, failed = measured({"Kills": 3}, {}), Measured([])

    assert "| Scale | 2 |\n| Kills | 6 |" in table({"sqlite": added(run, run)})
    assert added(run, failed) == added(failed, run) == failed


@pytest.mark.slow
def test_a_small_run_kills_queries_restores_and_soaks(tmp_path):
    file = tmp_path / "results.json"
    parts = ["kills", "queries", "upgrade", "restore", "soak"]
    jobs = ["grouped-commit", "move", "migration", "fill", "alerts"]  # one from each module
    options = ["--only", *parts, "--jobs", *jobs, "--databases=sqlite", "--scale=0.0001", f"--results={file}"]

    run = subprocess.run(
        [sys.executable, "-m", "reliability", *options], cwd=PAGE.parents[1], capture_output=True, text=True
    )

    assert run.returncode == 0, run.stderr
    results = read_results(file)
    assert "| Kills in all | 5 |" in table(results["kills"])
    assert "| Queries in all | 70 |" in table(results["queries"])
    assert "| Runs | 100 |" in table(results["upgrade"])
    assert "| Rollbacks | 1 |" in table(results["restore"])
    assert "| Answers of status 5xx | 0 |" in table(results["soak"])


def test_an_error_in_the_log_is_a_fault_and_a_warning_is_none():
    error, warning = (
        JsonLines().format(logging.makeLogRecord({"levelname": level})) for level in ("ERROR", "WARNING")
    )

    assert faults_in(f"{warning}\n{error}\n") == [error]


def test_a_failed_run_is_shown_as_failed():
    assert "| Checks | **failed** |" in table({"mysql": Measured([])})
    page = with_figures(PAGE.read_text(encoding="utf-8"), {"kills": {"sqlite": Measured([])}})
    assert "| Kills | **failed** |" in page


def test_the_page_has_the_figures_of_the_results_file():
    page = PAGE.read_text(encoding="utf-8")
    assert with_figures(page, read_results(RESULTS)) == page
