"""What the followers of Airflow, Prefect, Dagster and DBOS share, on an engine in memory."""

import tomllib
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import msgspec
import pytest

from runglass.core import instants
from runglass.core.errors import Misconfigured
from runglass.core.model import Status, StepStatus
from runglass.core.records import Snapshot, StepSnapshot
from runglass.sources.following import Phase, SourceFailure, store
from runglass.sources.following.polling import PollingSettings
from runglass.sources.following.registry import Source, configured_sources
from runglass.sources.following.reused_ids import latest_executions
from runglass.sources.following.states import Run, StateFollower, Steps
from testkit import docs
from testkit.engines.copies import Copy
from testkit.engines.proxy import proxy_to
from testkit.servers import free_port
from testkit.source_databases import READER_PASSWORD

SECOND = 1_000_000


@dataclass
class Row:
    id: str
    tags: dict = field(default_factory=dict)
    steps: list = field(default_factory=list)
    status: Status = Status.COMPLETED
    updated_at: int = field(default_factory=instants.now)


class InMemory(Copy):
    def __init__(self, tenant, *rows):
        super().__init__(tenant, kind="dbos", url="sqlite:///unused")
        self.rows, self.steps_read = {row.id: row for row in rows}, []
        engine = self

        class Follower(StateFollower):
            @asynccontextmanager
            async def connected(self):
                yield

            def origin(self):
                return "memory"

            async def now(self):
                return instants.now()

            async def count_runs(self):
                return len(engine.rows)

            async def list_runs(self, after):
                return list(engine.rows.values()), None

            async def list_changed_runs(self, since, until):
                yield [row for row in engine.rows.values() if row.updated_at >= since]

            async def find_runs(self, runs):
                return [engine.rows[id] for _, id in runs if id in engine.rows]

            async def describe(self, rows):
                return [
                    Run((r.id, r.id), {"status": r.status, "closed_at": r.updated_at}, r.tags) for r in rows
                ]

            async def read_steps(self, runs):
                engine.steps_read += [row.id for row, _ in runs]
                return [Steps(row.steps) for row, _ in runs]

        table = {"kind": "memory", "namespace": tenant.namespace, "overlap_seconds": 60}
        self._source = Source("engine", Follower, msgspec.convert(table, PollingSettings), table)

    def add(self, row):
        self.rows[row.id] = row


def step(id, started_at=None, status=StepStatus.COMPLETED):
    return StepSnapshot(id, id, status=status, started_at=started_at)


def test_steps_come_in_order_of_time_and_follow_the_engine_when_it_rewrites_them(tenant):
    steps = [step("a", status=StepStatus.SCHEDULED), step("b", 2 * SECOND), step("c", SECOND)]
    engine = InMemory(tenant, Row("run", steps=steps, status=Status.RUNNING))
    engine.poll()
    assert engine.steps("run", "name") == [("c",), ("b",), ("a",)]

    engine.add(Row("run", steps=[step("c", 4 * SECOND), step("a", 3 * SECOND)]))
    engine.poll()

    assert engine.steps("run", "name", "status") == [("a", "COMPLETED"), ("c", "COMPLETED")]
    assert engine.runs()["run"]["currentNode"] == "c"


def test_a_closed_run_keeps_its_steps_when_the_engine_deletes_them(sqlite_tenant):
    engine = InMemory(sqlite_tenant, Row("run", steps=[step("a")]))
    engine.poll()
    engine.rows["run"].steps = []

    engine.poll()

    assert engine.steps("run", "name") == [("a",)]


def test_a_reconciliation_reads_the_steps_only_of_runs_that_may_have_changed(sqlite_tenant):
    old = {"updated_at": instants.now() - 86_400 * SECOND, "steps": [step("a", SECOND)]}
    rows = [Row("same", {"long": "x" * 5_000}, **old), Row("tagged", **old), Row("recent")]
    engine = InMemory(sqlite_tenant, *rows, Row("open", status=Status.RUNNING, **old))
    engine.poll()
    engine.rows["tagged"].tags = {"team": "a"}
    engine.steps_read.clear()

    engine.reconcile()

    assert engine.steps_read == ["tagged", "recent", "open"]


def test_a_step_that_changes_in_a_run_that_closed_long_ago_is_read_again_in_its_turn(sqlite_tenant):
    long_ago = instants.now() - 86_400 * SECOND
    engine = InMemory(sqlite_tenant, Row("old", steps=[step("a", SECOND)], updated_at=long_ago))
    engine.poll()
    engine.rows["old"].steps = [step("a", SECOND, StepStatus.FAILED)]
    engine.steps_read.clear()

    for _ in range(24):
        engine.reconcile()

    assert (engine.steps("old", "status"), engine.steps_read) == ([("FAILED",)], ["old"])


def test_a_change_that_a_short_overlap_misses_is_found_by_the_whole_one(sqlite_tenant):
    engine = InMemory(sqlite_tenant)
    engine.poll()

    async def work(follower):
        await follower.poll()
        engine.add(Row("prompt"))
        engine.add(Row("late", updated_at=instants.now() - 30 * SECOND))
        await follower.poll()
        assert engine.steps_read == ["prompt"]
        follower.recheck_seconds = 0
        await follower.poll()

    engine._with_follower(work)

    assert engine.runs().keys() == {"prompt", "late"}


def test_an_open_run_whose_id_was_shortened_vanishes_only_when_a_reconciliation_misses_it(sqlite_tenant):
    engine = InMemory(sqlite_tenant, *(Row(letter * 1_200, status=Status.RUNNING) for letter in "xy"))

    def statuses():
        return {id[0]: run["status"] for id, run in engine.runs().items()}

    async def reconcile_and_poll(follower):
        await follower.reconcile()
        engine.add(Row("z" * 1_200, status=Status.RUNNING))
        await follower.poll()

    engine.poll()
    del engine.rows["y" * 1_200]
    engine.poll()
    assert statuses() == {"x": "RUNNING", "y": "RUNNING"}

    engine._with_follower(reconcile_and_poll)
    assert statuses() == {"x": "RUNNING", "y": "TERMINATED", "z": "RUNNING"}


def test_a_long_stop_is_made_up_for_in_windows_that_widen(sqlite_tenant):
    engine = InMemory(sqlite_tenant)
    engine.poll()
    engine.checkpoint.read_through -= 7 * 86_400 * SECOND
    engine.add(Row("missed", updated_at=instants.now() - 86_400 * SECOND))

    async def work(follower):
        return [(await follower.poll()).phase for _ in range(15)][-1]

    assert engine._with_follower(work) is Phase.CAUGHT_UP
    assert engine.runs().keys() == {"missed"}


def test_the_latest_use_of_an_id_is_found_without_the_earlier_ones(tenant):
    async def work(follower):
        await follower.store.put([Snapshot("a", f"a#{n}", 0, 0, {"run_number": n}) for n in (9, 10)])
        return await latest_executions(follower.store, ["a", "b"])

    latest = InMemory(tenant)._with_follower(work)

    assert (latest["a"].stored.id, latest["a"].following().identity) == ("a#10", ("a", "a#11"))
    assert (latest["b"].stored, latest["b"].identity) == (None, ("b", "b"))


def test_a_tags_type_widens_unless_an_administrator_chose_it(tenant):
    tenant.register(chosen="int")
    engine = InMemory(
        tenant, Row("1", {"size": 1, "code": 1, "chosen": "1", "huge": 2**70, "object": {"a": 1}})
    )
    engine.poll()
    engine.add(Row("2", {"size": 1.5, "code": "x", "chosen": "2", "empty": [], "nested": [[1]]}))

    engine.poll()

    assert {id: run["attributes"] for id, run in engine.runs().items()} == {
        "1": {
            "chosen": ("INT", "1"),
            "code": ("KEYWORD", "1"),
            "huge": ("KEYWORD", str(2**70)),
            "size": ("DOUBLE", "1.0"),
        },
        "2": {"chosen": ("INT", "2"), "code": ("KEYWORD", "x"), "size": ("DOUBLE", "1.5")},
    }


def test_only_so_many_keys_are_registered(sqlite_tenant, monkeypatch):
    monkeypatch.setattr(store, "_MOST_DEFINED_TO_FIT", 2)
    engine = InMemory(sqlite_tenant, Row("run", dict.fromkeys("abc", "x")))

    engine.poll()

    assert engine.runs()["run"]["attributes"] == {"a": ("KEYWORD", "x"), "b": ("KEYWORD", "x"), "c": None}


@pytest.mark.parametrize("kind", ["airflow", "prefect", "dagster", "dbos"])
def test_the_documented_settings_are_valid(kind):
    (example,) = docs.blocks("toml", f"docs/following/{kind}.md")
    (source,) = configured_sources(tomllib.loads(example.text)["sources"])
    assert source.settings.kind == kind


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"url": f"http://user:{READER_PASSWORD}@host"}, "no password"),
        ({"url": "host:8080"}, "an http or https URL"),
        ({"url": "http://host:port"}, "an http or https URL"),
        ({"password": READER_PASSWORD}, "together"),
        ({"username": "a", "password": "b", "token": READER_PASSWORD}, "either token"),
        ({"token": f"{READER_PASSWORD}\n"}, "a header"),
        ({"tls_ca": READER_PASSWORD}, "tls_ca_file"),
        ({"tls_ca": f"é{READER_PASSWORD}"}, "tls_ca_file"),
        ({"kind": "dbos", "url": f"mysql://user:{READER_PASSWORD}@host/db"}, "PostgreSQL or SQLite"),
    ],
)
def test_wrong_settings_are_refused_without_their_secrets(keys, advice):
    with pytest.raises(Misconfigured, match=advice) as refusal:
        configured_sources({"engine": {"kind": "airflow", "namespace": "a", "url": "http://host"} | keys})
    assert READER_PASSWORD not in str(refusal.value)


def test_the_address_of_the_api_gives_that_of_the_ui():
    table = {"kind": "prefect", "namespace": "a", "url": "https://host/prefect/api/"}
    (source,) = configured_sources({"engine": table})
    assert source.settings.url_of("1", "1") == "https://host/prefect/runs/flow-run/1"


@pytest.mark.parametrize("kind", ["airflow", "prefect", "dagster"])
def test_a_server_that_is_down_or_is_not_the_engine_is_reported(kind, sqlite_tenant):
    nowhere = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(SourceFailure, match="cannot be reached"):
        Copy(sqlite_tenant, kind=kind, url=nowhere).poll()
    with proxy_to(nowhere) as proxy:
        for status, advice in (
            (200, "is not what"),
            (302, "Check the source's url"),
            (429, "requests_per_second"),
        ):
            proxy.refuse = lambda status=status: status
            with pytest.raises(SourceFailure, match=advice):
                Copy(sqlite_tenant, kind=kind, url=proxy.url, requests_per_second=1_000).poll()
