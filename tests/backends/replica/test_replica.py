"""The replica's files, its failures, and what it tells of itself."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import pytest

from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.maintenance import batches
from runglass.backends.maintenance.purging import Purge
from runglass.backends.replica import fill, folder, replica, shard_copy, upkeep
from runglass.backends.replica.changes import ChangeReader
from runglass.backends.replica.replica import Replica
from runglass.backends.replica.shard_copy import CopySnapshot
from runglass.backends.replica.shard_file import ShardFile
from runglass.backends.replica.upkeep import Upkeep
from runglass.backends.sharding.backend import Backend
from runglass.backends.write.derived import past
from testkit import faults
from testkit.deployments import ORDERS, deployment_on, lines_of
from testkit.gateways import event, wait_until
from testkit.model_aggregates import with_budget
from testkit.replicas import answered, from_replica, keep_up_quickly
from testkit.steps import step_event

COUNTS = "{ aggregate(measures: {op: COUNT}) { nodes { values { number } } } %s }"
WITH_STEPS = COUNTS % "aggregateSteps(measures: {op: COUNT}) { nodes { values { number } } }"
TOKEN = "a token for the metrics, long enough to be accepted"


def counts(data):
    return [field["nodes"][0]["values"][0]["number"] for field in data.values()]


def runs(start, stop):
    return [step_event(f"planted-run-{number:03}", number, "started") for number in range(start, stop)]


@pytest.fixture
def deployment(tmp_path, server_of, monkeypatch):
    keep_up_quickly(monkeypatch)
    with deployment_on(tmp_path, main=server_of("sqlite")) as deployment:
        deployment.variables |= {"RUNGLASS_REPLICA_MIN_RECORDS": "20", "RUNGLASS_METRICS_TOKEN": TOKEN}
        deployment.place("main").load(runs(0, 20))
        yield deployment


def files(deployment):
    """Leaves out the marker that DuckDB keeps beside a file during a checkpoint."""
    return sorted(file for file in (deployment.folder / "replica").glob("*/*.d*") if file.suffix != ".wal")


def metrics_of(tenant):
    return tenant.gateway.http.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text


async def fill_in_this_process(job, with_steps=True):
    """So that it sees a test's patches. It publishes one file."""
    reports, backend = [], Backend("", job.url)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fill, "_report", lambda **members: reports.append(fill.Report(**members)))
        try:
            await fill._fill(job, backend)
        finally:
            await backend.runner.close()
    of_executions, whole = (report for report in reports if report.path)
    Path((of_executions if with_steps else whole).path).unlink()
    yield whole if with_steps else of_executions


def test_scans_go_to_the_replica_and_indexed_pages_and_small_namespaces_do_not(deployment):
    deployment.load(runs(0, 19), "small")
    page = """query ($query: String, $after: String) {
        executions(query: $query, first: 7, after: $after) { nodes {
            id: executionId } pageInfo { endCursor } }
    }"""

    with deployment.serving() as tenant:
        first, was_copied = answered(tenant, page, query="ORDER BY EventCount, Id")
        assert counts(from_replica(tenant, WITH_STEPS)) == [20, 20]
        rest = from_replica(
            tenant, page, query="ORDER BY EventCount, Id", after=first["executions"]["pageInfo"]["endCursor"]
        )

        assert (was_copied, rest["executions"]["nodes"][0]["id"]) == (False, "planted-run-007")
        for query in ("Id CONTAINS run", "HAS STEP (IsOpen)", "EventCount > 9"):
            assert answered(tenant, page, query=query)[1], query
        for query in (
            "",
            "Status = running",
            "Id = a ORDER BY ClosedAt",
            "HAS EVENT (Type = step)",
            "ORDER BY Id",
            "Status = running ORDER BY ClosedAt",
            "Id STARTS_WITH planted",
            "EventCount > 0",  # the newest rows fill the page
        ):
            assert not answered(tenant, page, query=query)[1], query
        assert not answered(tenant.gateway.tenant("small"), WITH_STEPS)[1]
        assert (
            with_budget(tenant, {"max_rows": 19}, WITH_STEPS)["errors"][0]["extensions"]["bound"]
            == "max_rows"
        )
        assert 'runglass_replica_scans_total{answered_by="replica"}' in metrics_of(tenant)
        wait_until(lambda: "It answers scans, and was 0 records behind" in deployment.run("check").stdout)
    assert [file.parent.stat().st_mode & 0o777 for file in files(deployment)] == [0o700]


@pytest.mark.parametrize(
    ("field", "selected"),
    [
        ('executions(query: "ORDER BY Status DESC, Id"', "executionId"),
        (
            "aggregate(groupBy: [{field: STATUS}, {field: WORKFLOW_ID}], measures: {op: COUNT}",
            "keys { text }",
        ),
    ],
)
def test_the_store_continues_from_a_cursor_of_the_replica(deployment, monkeypatch, field, selected):
    page = f"""query ($after: String) {{
        page: {field}, first: 7, after: $after) {{ nodes {{ {selected} }} pageInfo {{ endCursor }} }}
    }}"""
    with deployment.serving() as tenant:
        after = from_replica(tenant, page)["page"]["pageInfo"]["endCursor"]
        copied = from_replica(tenant, page, after=after)
        monkeypatch.setattr(Replica, "covers", lambda *_: False)

        assert answered(tenant, page, after=after) == (copied, False)
        assert len(copied["page"]["nodes"]) == 7


def test_an_answer_has_every_acknowledged_write_and_is_of_one_position(deployment):
    with deployment.serving() as tenant, ThreadPoolExecutor(4) as threads:
        from_replica(tenant, WITH_STEPS)
        acknowledged, is_done = [20], threading.Event()
        both = """{ aggregate(measures: [{op: COUNT}, {op: COUNT, query: "HAS STEP (IsOpen)"}]) {
            nodes { values { number } }
        } }"""

        def read():
            answers = 0
            while not is_done.is_set():
                least, (data, was_copied) = acknowledged[0], answered(tenant, both)
                total, with_steps = (each["number"] for each in data["aggregate"]["nodes"][0]["values"])
                assert (least <= total == with_steps, was_copied) == (True, True)
                answers += 1
            return answers

        readers = [threads.submit(read) for _ in range(3)]
        try:
            for number in range(20, 60):
                tenant.ingest(*runs(number, number + 1))
                acknowledged[0] += 1
        finally:
            is_done.set()
        assert all(reader.result() for reader in readers)


def test_after_a_scan_the_next_write_is_applied_with_no_other_read(deployment, monkeypatch):
    async def never(*_):
        return False

    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        monkeypatch.setattr(Upkeep, "step", never)
        applied, apply = [], ShardFile.apply
        monkeypatch.setattr(ShardFile, "apply", lambda *given: applied.append(apply(*given)))

        tenant.ingest(*runs(20, 21))

        wait_until(lambda: applied)
        assert (counts(from_replica(tenant, WITH_STEPS)), len(applied)) == ([21, 21], 1)


def test_new_files_share_the_statements_that_read_their_changes(deployment):
    async def cached_after_each_reader(transaction, shard):
        sizes = []
        for _ in range(3):
            await ChangeReader().changes(transaction, shard, 0, 100, with_steps=True)
            sizes.append(len(transaction.sql._statements))
        return sizes

    async def measure():
        backend = Backend("main", deployment.settings.backends["main"].url)
        try:
            return await backend.read(ORDERS, cached_after_each_reader, RequestBudget(backend.own_budget))
        finally:
            await backend.runner.close()

    assert len(set(asyncio.run(measure()))) == 1


def test_a_batch_that_is_sorted_on_its_way_in_can_be_changed_later(deployment):
    """No run has a duration yet, and the types are not in order of position."""
    started = [step_event(f"run-{n}", n, "started", workflow_type=f"type-{n % 7}") for n in range(2_100)]
    deployment.load(started)
    by_status = """{ aggregateSteps(groupBy: {field: STATUS}, measures: {op: COUNT}) {
        nodes { values { number } }
    } }"""

    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        tenant.ingest(step_event("run-9", 5_000, "failed"))

        assert counts(from_replica(tenant, WITH_STEPS)) == [2_120, 2_120]
        failed, running = from_replica(tenant, by_status)["aggregateSteps"]["nodes"]
        assert (failed["values"], running["values"]) == ([{"number": 1}], [{"number": 2_119}])


def test_a_run_that_changes_after_a_fill_has_copied_it_is_held_once(deployment, monkeypatch):
    def apply_and_change(file, changes, shard):
        apply(file, changes, shard)
        if changes.through == 8:
            deployment.load([step_event("planted-run-001", 50, "failed")])

    apply = ShardFile.apply
    monkeypatch.setattr(ShardFile, "apply", apply_and_change)
    monkeypatch.setattr(fill, "run", fill_in_this_process)
    monkeypatch.setattr(fill, "_RUNS_AT_ONCE", 4)

    with deployment.serving() as tenant:
        assert counts(from_replica(tenant, WITH_STEPS)) == [20, 20]
        failed = """{ aggregateSteps(measures: {op: COUNT, query: "Status = failed"}) {
            nodes { values { number } }
        } }"""
        assert counts(from_replica(tenant, failed)) == [1]


def test_a_restart_reuses_the_file_and_a_damaged_one_is_replaced(deployment):
    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        wait_until(lambda: len(files(deployment)) == 1)
    [file] = files(deployment)
    deployment.load(runs(20, 25))
    with deployment.serving() as tenant:
        assert (counts(from_replica(tenant, WITH_STEPS)), files(deployment)) == ([25, 25], [file])

    whole = file.read_bytes()
    file.write_bytes(whole[:20_000] + bytes(len(whole) - 20_000))

    with deployment.serving() as tenant:
        assert counts(tenant.query(WITH_STEPS)) == counts(from_replica(tenant, WITH_STEPS)) == [25, 25]
        assert file not in files(deployment)


def test_a_purged_run_leaves_every_file(deployment):
    def is_held():
        return any(b"planted-run-007" in file.read_bytes() for file in files(deployment))

    left_over = deployment.folder / "replica" / "runglass-process-5" / "other-1.duckdb"
    left_over.parent.mkdir(parents=True)
    left_over.write_bytes(b"planted-run-007")
    (foreign := deployment.folder / "replica" / "runglass-process-reports").mkdir()
    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        wait_until(lambda: len(files(deployment)) == 1)
        [before] = files(deployment)

        deployment.succeed("purge", ORDERS, "--workflow", "planted-run-007", "--yes")

        assert counts(tenant.query(WITH_STEPS)) == [19, 19]
        wait_until(lambda: before not in files(deployment))
        assert counts(from_replica(tenant, WITH_STEPS)) == [19, 19]
    assert (is_held(), foreign.exists()) == (False, True)


def test_steps_that_an_unfinished_purge_has_deleted_are_not_counted(deployment, monkeypatch):
    monkeypatch.setattr(batches, "DELETED_AT_ONCE", 10)
    step = {"node_name": "work", "node_status": "started"}
    deployment.load(event("long", number, node_id=str(number), **step) for number in range(25))

    async def one_batch(cluster):
        purge = Purge.of_workflow(cluster, ORDERS, "long")
        return await cluster.write(purge.shards[0], purge.remove_some)

    with deployment.serving() as tenant:
        assert counts(from_replica(tenant, WITH_STEPS)) == [21, 45]
        for _ in range(3):  # the events go first
            assert deployment.with_cluster(one_batch) == 0
        assert counts(tenant.query(WITH_STEPS)) == [21, 35]


def test_files_go_once_no_shard_needs_them(deployment):
    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
    deployment.variables["RUNGLASS_REPLICA_MIN_RECORDS"] = "1000"

    with deployment.serving():
        assert wait_until(lambda: not files(deployment))


def test_damage_that_only_a_query_finds_replaces_the_file(deployment, monkeypatch):
    async def bad_checksum(*_):
        raise duckdb.Error

    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        wait_until(lambda: len(files(deployment)) == 1)
        [file] = files(deployment)
        with monkeypatch.context() as patch:
            patch.setattr(CopySnapshot, "look_up", bad_checksum)
            assert counts(tenant.query(WITH_STEPS)) == [20, 20]

        assert file not in files(deployment)
        assert counts(from_replica(tenant, WITH_STEPS)) == [20, 20]


def test_a_query_that_runs_out_of_memory_is_left_to_the_store_at_once(deployment, monkeypatch):
    tries = count()

    async def run_out(*_):
        next(tries)
        raise duckdb.OutOfMemoryException

    with deployment.serving() as tenant:
        for _ in range(2):
            from_replica(tenant, COUNTS % "")
        monkeypatch.setattr(CopySnapshot, "look_up", run_out)

        assert counts(tenant.query(COUNTS % "")) == [20]
        assert next(tries) == 1


def test_a_current_copy_answers_with_no_transaction_on_the_store(deployment, monkeypatch):
    modes, read = [], Replica.read

    async def noting(self, transaction, *others):
        result = await read(self, transaction, *others)
        modes.append(transaction.mode.name)
        return result

    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        monkeypatch.setattr(Replica, "read", noting)

        assert counts(tenant.query(WITH_STEPS)) == [20, 20]
        assert modes == ["SINGLE_STATEMENT"] * 2


def test_the_highest_values_cost_no_more_rows_than_on_the_store(deployment):
    page = '{ executions(query: "ORDER BY EventCount DESC", first: 5) { nodes { id } } }'

    with deployment.serving() as tenant:
        from_replica(tenant, page)
        answer = with_budget(tenant, {"max_rows": 6}, page)

    assert (answer.get("errors"), answer["extensions"]["cost"]["answered_by"]) == (None, ["replica"])


def test_a_part_of_a_workflow_id_is_found_whatever_its_length_and_script(deployment):
    ids = ["ab", "abc", "xabcx", "cab-abx", "żółw-東京-🙂🙂🙂", "ABC"]
    deployment.load(event(id) for id in ids)
    document = """query ($part: String) {
        with: executions(where: {workflowId: {contains: $part}}) { totalCount }
        without: executions(where: {not: {workflowId: {contains: $part}}}) { totalCount }
    }"""

    with deployment.serving() as tenant:
        for part in ("ab", "abc", "abcx", "cabx", "ółw-東", "🙂🙂🙂", "🙂🙂🙂🙂"):
            found = [int(each["totalCount"]) for each in from_replica(tenant, document, part=part).values()]
            assert found == [matches := sum(part in id for id in ids), 26 - matches], part


@pytest.mark.parametrize("error", [duckdb.IOException, duckdb.FatalException])
def test_a_write_that_fails_costs_only_speed_and_logs_no_value(deployment, monkeypatch, caplog, error):
    def fail(*_, **__):
        raise error("No space left for planted-run-020")

    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        with monkeypatch.context() as patch:
            patch.setattr(ShardFile, "_commit", fail)
            tenant.ingest(*runs(20, 21))

            assert answered(tenant, WITH_STEPS)[1] is False
            assert counts(tenant.query(WITH_STEPS)) == [21, 21]
        assert counts(from_replica(tenant, WITH_STEPS)) == [21, 21]
    assert error.__name__ in caplog.text
    assert "planted" not in caplog.text


def test_a_nearly_full_disk_is_left_to_the_store_and_everything_says_so(deployment, monkeypatch):
    monkeypatch.setattr(fill, "run", fill_in_this_process)
    monkeypatch.setattr(folder, "room_in", lambda _: 0)

    with deployment.serving() as tenant:
        wait_until(lambda: 'runglass_replica_shards{state="failed"} 1.0' in metrics_of(tenant))
        answer = tenant.graphql(WITH_STEPS)

        cost = answer["extensions"]["cost"]
        assert (counts(answer["data"]), cost["answered_by"], cost["replica_progress"]) == (
            [20, 20],
            ["store"],
            0,
        )
        assert "runglass_replica_records_behind 20.0" in metrics_of(tenant)
        wait_until(lambda: "DiskNearlyFull" in deployment.run("check").stdout)

        monkeypatch.setattr(folder, "room_in", lambda _: 2**40)
        from_replica(tenant, WITH_STEPS)
        assert tenant.graphql(WITH_STEPS)["extensions"]["cost"]["replica_progress"] == 1
        wait_until(lambda: "runglass_replica_records_behind 0.0" in metrics_of(tenant))


def test_a_purged_run_leaves_a_file_whose_steps_cannot_be_filled(deployment, monkeypatch):
    async def only_the_executions(job):
        if not filled:
            async for report in fill_in_this_process(job, with_steps=False):
                filled.append(report)
                yield report
        yield fill.Report(failure="DiskNearlyFull")

    filled = []
    monkeypatch.setattr(fill, "run", only_the_executions)
    monkeypatch.setattr(upkeep, "RETRY_SECONDS", 600)
    with deployment.serving() as tenant:
        from_replica(tenant, COUNTS % "")
        [before] = [file for file in files(deployment) if file.suffix == ".duckdb"]

        deployment.succeed("purge", ORDERS, "--workflow", "planted-run-007", "--yes")

        wait_until(lambda: before not in files(deployment))
        assert counts(from_replica(tenant, COUNTS % "")) == [19]


def test_a_folder_that_cannot_be_made_costs_only_speed(deployment, caplog):
    (deployment.folder / "replica").touch()

    with deployment.serving() as tenant:
        wait_until(lambda: "The store answers meanwhile" in caplog.text)

        assert counts(tenant.query(WITH_STEPS)) == [20, 20]


@contextmanager
def with_endless_executions(tenant):
    snapshot = ShardFile.snapshot
    endless = "SELECT 1 AS namespace_id FROM range(1000000000000) WHERE hash(range) % 7 = 0"
    from_replica(tenant, WITH_STEPS)
    with pytest.MonkeyPatch.context() as patch:
        view = f"CREATE TEMPORARY VIEW executions AS {endless}"
        patch.setattr(ShardFile, "snapshot", lambda file: snapshot(file).execute(view))
        tenant.ingest(*runs(20, 21))  # so that the read needs a new snapshot
        yield
    assert answered(tenant, WITH_STEPS)[1]


def test_the_deadline_stops_a_query_in_the_replica(deployment):
    with deployment.serving() as tenant, with_endless_executions(tenant):
        answer = with_budget(tenant, {"max_time_ms": 300}, COUNTS % "")

        assert answer["errors"][0]["extensions"]["code"] == "DEADLINE_EXCEEDED"
        assert answer["extensions"]["cost"]["replica_progress"] == 1


def test_a_client_that_hangs_up_stops_its_query_in_the_replica(deployment, monkeypatch):
    async def watched(*arguments):
        has_begun.set()
        try:
            return await look_up(*arguments)
        finally:
            has_ended.set()

    has_begun, has_ended, look_up = threading.Event(), threading.Event(), CopySnapshot.look_up
    deployment.variables["RUNGLASS_QUERY_TIMEOUT_MS"] = "600000"
    body = json.dumps({"query": COUNTS % ""})
    with deployment.serving() as tenant, with_endless_executions(tenant):
        monkeypatch.setattr(CopySnapshot, "look_up", watched)
        headers = {"Authorization": f"Bearer {tenant.token}", "Content-Type": "application/json"}
        with closing(HTTPConnection(urlsplit(tenant.gateway.url).netloc)) as client:
            client.request("POST", "/graphql", body, headers)
            assert has_begun.wait(30)

        assert has_ended.wait(20)


def test_only_the_largest_shards_get_a_copy_and_workers_do_not_share_files(deployment, monkeypatch):
    monkeypatch.setattr(replica, "MOST_SHARDS", 1)
    with deployment.serving() as one, deployment.serving() as other:
        assert counts(from_replica(one, WITH_STEPS)) == counts(from_replica(other, WITH_STEPS)) == [20, 20]

        larger = one.gateway.tenant("larger")
        larger.ingest(*runs(0, 30), event("stepless"))

        assert counts(from_replica(larger, WITH_STEPS)) == [31, 30]
        assert not answered(one, WITH_STEPS)[1]
        wait_until(
            lambda: (
                [file.parent.name for file in files(deployment)]
                == ["runglass-process-0", "runglass-process-1"]
            )
        )


def test_a_value_with_many_rows_is_scanned_on_the_replica(deployment):
    deployment.succeed("attributes", "register", ORDERS, "Tags", "keyword_list")
    deployment.load(event(f"w{n}", attributes={"Tags": ["common", f"rare-{n}"]}) for n in range(501))
    document = "query ($query: String) { aggregate(query: $query, measures: {op: COUNT}) { __typename } }"

    with deployment.serving() as tenant:
        from_replica(tenant, document)
        asked = ("Tags = common", "Status = running", "Tags = 'rare-1' AND Status = running")

        assert [answered(tenant, document, query=query)[1] for query in asked] == [True, True, False]


def test_empty_lists_and_empty_members_are_kept_apart(deployment):
    deployment.succeed("attributes", "register", ORDERS, "Tags", "keyword_list")
    lists = ([], [""], ["", "a"], ["a", "b"], ["a", "b"], ["b", "a", "a"])
    deployment.load(event(f"w{n}", attributes={"Tags": tags}) for n, tags in enumerate(lists))
    document = """{ aggregate(query: "Tags IS NOT NULL", groupBy: {attribute: "Tags"}, measures: [
        {op: COUNT}, {op: COUNT, query: "Tags = ''"}, {op: COUNT, query: "Tags != b"}
    ]) { nodes { keys { text } values { number } } } }"""

    with deployment.serving() as tenant:
        groups = from_replica(tenant, document)["aggregate"]["nodes"]

    assert {
        (each["keys"][0] or {}).get("text"): [one["number"] for one in each["values"]] for each in groups
    } == {
        None: [1, 0, 1],
        "": [2, 2, 2],
        "a": [4, 1, 1],
        "b": [3, 0, 0],
    }


@pytest.mark.slow
@pytest.mark.parametrize("remembered", [3, 1_000])
def test_runs_that_change_again_and_again_are_held_once(deployment, monkeypatch, remembered):
    """The store tells which rows are replaced, unless the catch-up
    takes several batches or it has forgotten."""
    monkeypatch.setattr(shard_copy, "_RUNS_AT_ONCE", 8)
    monkeypatch.setattr(past, "REMEMBERED", remembered)
    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        steps, sequences = 20, count(100)
        for sizes in ([1], [2, 2], [20, 3], [5, 2, 1], [12], [1]):
            for size in sizes:
                more = {"node_name": "more", "node_status": "started"}
                tenant.ingest(*(event(f"planted-run-{n:03}", next(sequences), **more) for n in range(size)))
                steps += size
            assert counts(from_replica(tenant, WITH_STEPS)) == [20, steps]


@contextmanager
def caught_up_only_by_reads(deployment, monkeypatch):
    async def idle(*_, **__):
        is_idle.set()
        return False

    is_idle = threading.Event()
    with deployment.serving() as tenant:
        from_replica(tenant, WITH_STEPS)
        monkeypatch.setattr(Upkeep, "step", idle)
        assert is_idle.wait(30)
        tenant.ingest(event("planted-run-000", 99))
        from_replica(tenant, WITH_STEPS)
        yield tenant


@pytest.mark.slow
def test_a_run_that_is_purged_and_comes_back_and_is_being_purged_again_is_held_once(deployment, monkeypatch):
    async def one_batch(cluster):
        purge = Purge.of_workflow(cluster, ORDERS, "long")
        return await cluster.write(purge.shards[0], purge.remove_some)

    deployment.load([event("long", status="completed", at="2020-01-01T00:00:00Z")])
    with caught_up_only_by_reads(deployment, monkeypatch) as tenant:
        assert deployment.with_cluster(one_batch) == 1
        tenant.ingest(*(event("long", number, at="2026-01-01T00:00:00Z") for number in range(1, 26)))
        monkeypatch.setattr(batches, "DELETED_AT_ONCE", 10)
        assert deployment.with_cluster(one_batch) == 0

        assert counts(from_replica(tenant, COUNTS % "")) == [21]


@contextmanager
def overtaken(tenant, document, monkeypatch):
    """Holds a read between the start of its transaction and the replica. Gives the future of its answer."""
    has_begun, may_go_on, read = threading.Event(), threading.Event(), Replica.read

    async def held(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            await asyncio.to_thread(may_go_on.wait, 30)
        return await read(*arguments)

    monkeypatch.setattr(Replica, "read", held)
    with ThreadPoolExecutor(1) as thread:
        answer = thread.submit(tenant.query, document)
        assert has_begun.wait(30)
        yield answer
        may_go_on.set()


def test_a_read_that_a_checkpoint_overlaps_is_run_again(deployment, monkeypatch):
    """DuckDB loses rows only if the checkpoint falls within a statement, so the loss is made here."""
    copies, take_snapshot, look_up = [], shard_copy.ShardCopy.snapshot, CopySnapshot.look_up

    def noting_the_copy(copy, transaction, shard):
        copies.append(copy)
        return take_snapshot(copy, transaction, shard)

    async def losing_rows_once(snapshot, statement, values):
        columns = await look_up(snapshot, statement, values)
        if len(copies) > 1:
            return columns
        await copies[0].save()
        return [column[:3] for column in columns]

    page = '{ executions(query: "ORDER BY EventCount") { nodes { executionId } } }'
    with caught_up_only_by_reads(deployment, monkeypatch) as tenant:
        monkeypatch.setattr(shard_copy.ShardCopy, "snapshot", noting_the_copy)
        monkeypatch.setattr(CopySnapshot, "look_up", losing_rows_once)
        answer = tenant.graphql(page)

    cost = answer["extensions"]["cost"]
    assert len(answer["data"]["executions"]["nodes"]) == 20
    assert (cost["answered_by"], cost["rows_scanned"]) == (["replica"], "20")


def test_the_store_answers_past_50000_records_behind_or_16_subqueries(deployment, monkeypatch):
    def is_copied_after(records):
        faults.execute(
            deployment.settings, f"UPDATE namespaces SET last_position = last_position + {records}"
        )
        return answered(tenant, WITH_STEPS)[1]

    def is_copied_with(subqueries):
        query = " OR ".join(f"HAS STEP (Attempt = {number})" for number in range(subqueries))
        return answered(
            tenant, f'{{ aggregate(query: "{query}", measures: {{op: COUNT}}) {{ __typename }} }}'
        )[1]

    with caught_up_only_by_reads(deployment, monkeypatch) as tenant:
        assert (is_copied_with(16), is_copied_with(17)) == (True, False)
        assert (is_copied_after(50_000), is_copied_after(50_001)) == (True, False)


@pytest.mark.slow
def test_64_shards_get_a_copy(deployment, monkeypatch):
    monkeypatch.setattr(Upkeep, "_build", lambda *_: None)
    deployment.variables["RUNGLASS_REPLICA_MIN_RECORDS"] = "1"
    deployment.place("main", namespace="*")
    deployment.succeed("ingest", "-", input=lines_of(event("a", namespace=f"n{n:02}") for n in range(64)))

    with deployment.serving():
        statuses = wait_until(lambda: list(folder.published(deployment.folder / "replica")))

    assert sorted(each.namespace for each in statuses) == [*(f"n{n:02}" for n in range(63)), ORDERS]


def test_a_checkpoint_waits_for_a_long_read(deployment, monkeypatch):
    has_begun, may_go_on, look_up = threading.Event(), threading.Event(), CopySnapshot.look_up
    steps, saves, step, save = [], [], Upkeep.step, shard_copy.ShardCopy.save

    async def held(*arguments):
        has_begun.set()
        await asyncio.to_thread(may_go_on.wait, 30)
        return await look_up(*arguments)

    async def counted(*arguments, **named):
        is_behind = await step(*arguments, **named)
        steps.append(is_behind)
        return is_behind

    def wait_for_steps(number):
        steps.clear()
        wait_until(lambda: len(steps) >= number)

    with deployment.serving() as tenant, ThreadPoolExecutor(1) as thread:
        from_replica(tenant, WITH_STEPS)
        monkeypatch.setattr(upkeep, "_LONG_READ_SECONDS", 0)
        monkeypatch.setattr(upkeep, "SAVE_SECONDS", 0)
        monkeypatch.setattr(CopySnapshot, "look_up", held)
        monkeypatch.setattr(Upkeep, "step", counted)
        answer = thread.submit(tenant.query, COUNTS % "")
        assert has_begun.wait(30)
        monkeypatch.setattr(shard_copy.ShardCopy, "save", lambda copy: saves.append(copy) or save(copy))
        tenant.ingest(*runs(20, 21))
        wait_for_steps(8)
        meanwhile = len(saves)
        may_go_on.set()

        assert (meanwhile, counts(answer.result())) == (0, [20])
        assert wait_until(lambda: saves)


@pytest.mark.slow
def test_a_read_does_not_use_a_file_that_a_later_one_has_partly_caught_up(deployment, monkeypatch):
    async def one_batch_only(copy, transaction, shard):
        assert await copy.catch_up(transaction, shard)
        raise shard_copy.CannotAnswer

    failed = '{ aggregate(measures: {op: COUNT, query: "Status = failed"}) { nodes { values { number } } } }'
    with caught_up_only_by_reads(deployment, monkeypatch) as tenant, pytest.MonkeyPatch.context() as patch:
        tenant.ingest(event("planted-run-001", 100, status="failed"))
        with overtaken(tenant, failed, patch) as answer:
            tenant.ingest(*runs(20, 24), event("planted-run-001", 101))
            with pytest.MonkeyPatch.context() as partly:
                partly.setattr(shard_copy, "_RUNS_AT_ONCE", 2)
                partly.setattr(shard_copy.ShardCopy, "snapshot", one_batch_only)
                tenant.query(failed)

        assert counts(answer.result()) == [1]


@pytest.mark.slow
def test_a_bad_value_that_arrives_during_a_read_is_not_grouped_with_the_missing(deployment, monkeypatch):
    deployment.succeed("attributes", "register", ORDERS, "Size", "int")
    by_size = (
        '{ aggregate(groupBy: {attribute: "Size"}, measures: {op: COUNT}) { nodes { values { number } } } }'
    )
    with caught_up_only_by_reads(deployment, monkeypatch) as tenant:
        with overtaken(tenant, by_size, monkeypatch) as answer:
            tenant.ingest(event("odd", attributes={"Size": "large"}))
            from_replica(tenant, WITH_STEPS)

        assert counts(answer.result()) == [20]
