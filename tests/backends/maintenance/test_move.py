import asyncio
import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from runglass.backends.maintenance import batches, copying, moving
from runglass.backends.sharding.stored_shard import SERVED, State, shards_named
from runglass.backends.store import Store
from runglass.backends.tables import attribute_keys, events, executions, sources, tombstones
from runglass.core.access import Grant
from runglass.core.entities import EXECUTIONS
from runglass.core.errors import RunglassError, Unavailable
from runglass.core.query import ListQuery
from testkit.commands import started
from testkit.databases import BACKENDS
from testkit.deployments import ORDERS, Crash, before_each_write, crash_after, deployment_on, lines_of, post
from testkit.gateways import event, wait_until
from testkit.subscribers import changes_cursor, subscribed

EVERYTHING = """{
  executions(first: 1000) {
    totalCount nodes { workflowId id: executionId status startedAt closedAt eventCount attributes {
        key raw state } }
  }
  steps(first: 1000) {
    nodes { stepId name status startedAt execution { id: executionId } }
  }
  tagged: executions(first: 1000, query: "Tags = 'tag-1' AND Total > 5") { nodes { id: executionId } }
  events(first: 1000) { nodes { id: eventId sequence type at execution { id: executionId } } }
  attributeDefinitions { key type version }
  attributeJournal { key type version actor at }
  unregisteredAttributes { key valueCount suggestedType }
}"""


def history(count):
    for number in range(count):
        attributes = {"Total": number, "Tags": [f"tag-{number % 3}", "Ünï"], "Loose": "text at first"}
        yield event(
            f"w{number}", at=1_700_000_000_000 + number, attributes=attributes, workflow_type="Straße"
        )
        yield event(
            f"w{number}", 2, "noted", node_name="pack", node_status="started", attributes={"Loose": 1.5}
        )
        if number % 2:
            yield event(f"w{number}", 3, "ended", at=1_700_000_100_000, status="completed")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(copying, "ROWS_AT_ONCE", 7)
    monkeypatch.setattr(batches, "DELETED_AT_ONCE", 25)


@pytest.fixture
def deployment(tmp_path, server_of):
    sqlite = server_of("sqlite")
    with deployment_on(tmp_path, main=sqlite, east=sqlite, west=sqlite) as deployment:
        deployment.place("main", "east").load(history(12))
        deployment.succeed("attributes", "register", ORDERS, "Total", "double")
        yield deployment


def move_to(cluster, *backends):
    return moving.move(cluster, ORDERS, backends, lambda *_: None)


def interrupt(deployment, stage, *backends):
    def report(reached, _):
        if reached == stage:
            raise Crash

    with pytest.raises(Crash):
        deployment.with_cluster(lambda cluster: moving.move(cluster, ORDERS, backends, report))


def count(deployment):
    """None where the deployment's placement is refused."""

    async def work(cluster):
        scope = Grant.for_operator("tester").scope(ORDERS)
        try:
            return await Store(cluster).reader(scope, cluster.internal_budget()).count(ListQuery(EXECUTIONS))
        except Unavailable:
            return None

    return deployment.with_cluster(work)


@pytest.mark.usefixtures("small_batches")
def test_every_answer_is_the_same_after_moving_out_spreading_and_moving_back(
    tmp_path, server_of, pytestconfig
):
    kinds = zip(("main", "b", "c", "d"), itertools.cycle(pytestconfig.stash[BACKENDS]))
    with deployment_on(tmp_path, **{name: server_of(kind) for name, kind in kinds}) as deployment:
        deployment.place("main").load(history(30))
        deployment.load([event("bystander")], namespace="other")
        deployment.succeed("purge", ORDERS, "--workflow", "w0", "--yes")
        progress = sources.insert().values(name="shop", state="page 7")
        deployment.write("main", lambda each, stored: each.execute(progress.values(namespace_id=stored.id)))
        with deployment.serving() as tenant:
            tenant.register(Total="keyword", Tags="keyword_list")
            tenant.register(Total="double")
        for key in ("Total", "Tags"):
            deployment.succeed("attributes", "reproject", ORDERS, key)
        with deployment.serving() as tenant:
            before = tenant.query(EVERYTHING)
        held = deployment.rows("main")
        held.pop("past_executions", None)

        for epoch, backends in enumerate((["b"], ["c", "b", "d"], ["d", "c"], ["main"]), start=2):
            advice = deployment.succeed("move", ORDERS, "--to", *backends)
            with deployment.place(*backends).serving() as tenant:
                assert tenant.query(EVERYTHING) == before
                assert tenant.ingest(event("w0", 9))["stored"] == 0
                shards = tenant.query("{ executions { freshness { shards { backend epoch } } } }")
            assert shards["executions"]["freshness"]["shards"] == [
                {"backend": backend, "epoch": epoch} for backend in backends
            ]
            assert f"lives on {', '.join(backends)}." in advice

        assert before["tagged"]["nodes"]
        assert [deployment.rows(name) for name in deployment.urls] == [held, {}, {}, {}]


def test_during_a_move_reads_go_on_and_writes_wait_and_then_old_settings_are_refused(deployment):
    with deployment.serving() as tenant:
        interrupt(deployment, "Verifying", "west")
        refused = post(tenant, event("late"))
        assert len(tenant.workflow_ids()) == 12
        assert (refused.status_code, refused.json()["stored"]) == (503, 0)
        assert "Retry-After" in refused.headers

        deployment.succeed("move", ORDERS, "--to", "west")

        assert "has moved to west. Give it those" in tenant.error("{ executions { totalCount } }")["message"]
        assert "has moved to west" in post(tenant, event("late")).json()["error"]["message"]
    deployment.place("west").load([event("late")])
    assert count(deployment) == 13


def test_a_move_that_crashes_after_every_step_never_serves_a_wrong_answer_and_resumes(deployment):
    seen = set()

    async def one_step(cluster):
        async def records():
            found, _ = await cluster.ask_backends(
                ORDERS, list(cluster.backends), lambda each, _: each.fetch(shards), cluster.internal_budget()
            )
            return [row for rows in found.values() for row in rows]

        async def crash_on_progress(_):
            if await records() != at_first:
                raise Crash

        shards = shards_named(ORDERS)
        at_first = await records()
        assert len({row.placement_epoch for row in at_first if row.state in SERVED}) <= 1
        before_each_write(cluster, crash_on_progress)
        await move_to(cluster, "west", "main")

    while True:
        try:
            deployment.with_cluster(one_step)
            break
        except Crash:
            seen.add((count(deployment.place("main", "east")), count(deployment.place("west", "main"))))

    assert seen == {(12, None), (None, None), (None, 12)}
    assert deployment.rows("east") == {}
    assert deployment.rows("west")["executions"] + deployment.rows("main")["executions"] == 12


def test_a_killed_move_carries_on_from_where_it_was(deployment):
    deployment.load(history(1_100))
    with started(deployment.environment, "move", ORDERS, "--to", "west") as process:
        next(line for line in process.stderr if line.startswith("Copying executions"))
        process.send_signal(signal.SIGKILL)
    assert deployment.rows("west")["executions"]
    assert count(deployment) == 1_100

    deployment.succeed("move", ORDERS, "--to", "west")

    assert count(deployment.place("west")) == 1_100


def test_an_abandoned_move_lets_writes_in_and_leaves_nothing_in_the_way_of_the_next(deployment):
    interrupt(deployment, "Switching", "west", "main")
    assert "already being moved to west, main" in deployment.refusal("move", ORDERS, "--to", "east")

    deployment.succeed("move", ORDERS, "--abort")

    assert deployment.rows("west") == {}
    deployment.load([event("late"), event("w1", 4)])
    deployment.succeed("move", ORDERS, "--to", "west", "main")
    assert count(deployment.place("west", "main")) == 13


def test_a_move_can_be_abandoned_while_its_target_is_down(deployment):
    interrupt(deployment, "Verifying", "west")
    url, deployment.urls["west"] = deployment.urls["west"], f"sqlite:///{deployment.folder}/gone/west.db"

    assert "No answer came from west" in deployment.succeed("move", ORDERS, "--abort")
    deployment.load([event("late")])

    deployment.urls["west"] = url
    deployment.succeed("move", ORDERS, "--abort")
    assert deployment.rows("west") == {}


def test_a_move_that_has_begun_to_switch_cannot_be_abandoned(deployment):
    async def attempt(cluster):
        def report(stage, _):
            if stage == "Switching":
                crash_after(cluster, 1)

        await moving.move(cluster, ORDERS, ["west"], report)

    with pytest.raises(Crash):
        deployment.with_cluster(attempt)

    assert "cannot be abandoned" in deployment.refusal("move", ORDERS, "--abort")
    deployment.succeed("move", ORDERS, "--to", "west")
    assert count(deployment.place("west")) == 12


@pytest.mark.parametrize("after_writes", [1, 2, 9, None])
def test_a_mover_that_another_process_abandons_switches_nothing(deployment, after_writes):
    writes, stages = itertools.count(), []

    async def attempt(cluster):
        async def abandon(_):
            if next(writes) == after_writes or stages[-1:] == ["Switching"]:
                stages.append("abandoned")
                await asyncio.to_thread(deployment.succeed, "move", ORDERS, "--abort")

        before_each_write(cluster, abandon)
        await moving.move(cluster, ORDERS, ["west"], lambda stage, _: stages.append(stage))

    with pytest.raises(RunglassError, match="abandoned by another process"):
        deployment.with_cluster(attempt)

    deployment.load(event(f"late-{number}") for number in range(8))
    assert count(deployment) == 20
    assert deployment.rows("west") == {}


@pytest.mark.usefixtures("small_batches")
def test_two_movers_at_once_do_no_harm(tmp_path, server, server_of):
    async def race(cluster, destinations):
        movers = (move_to(cluster, *backends) for backends in destinations)
        outcomes = await asyncio.gather(*movers, return_exceptions=True)
        assert None in outcomes
        assert all(isinstance(outcome, RunglassError | None) for outcome in outcomes)
        shards = (await cluster.stored_shards(ORDERS, cluster.internal_budget())).values()
        return next(stored.layout for stored in shards if stored.state is State.ACTIVE)

    with deployment_on(tmp_path, main=server_of("sqlite"), east=server) as deployment:
        deployment.place("main").load(history(20))
        for destinations in ([("east", "main"), ("east", "main")], [("east",), ("main",)]):
            layout = deployment.with_cluster(partial(race, destinations=destinations))

            assert layout in destinations
            assert count(deployment.place(*layout)) == 20
            assert sum(deployment.rows(name).get("events", 0) for name in deployment.urls) == 50


def test_no_write_that_races_a_move_is_acknowledged_and_then_lost(deployment):
    acknowledged = []

    def write_until_moved():
        for number in range(5_000):
            response = post(tenant, event(f"late-{number}"))
            if response.status_code == 200:
                acknowledged.append(number)
            elif "has moved" in response.text:
                return

    with deployment.serving() as tenant, ThreadPoolExecutor(1) as thread:
        writing = thread.submit(write_until_moved)
        wait_until(lambda: acknowledged)
        deployment.succeed("move", ORDERS, "--to", "west")
        writing.result()

    assert count(deployment.place("west")) == 12 + len(acknowledged)


@pytest.mark.parametrize(
    "damage",
    [
        executions.update().values(workflow_type="other"),
        events.update().values(id=events.c.id + 1),
        attribute_keys.update().values(value_count=1),
        tombstones.insert().values(namespace_id=1, execution_key=bytes(16), workflow_hash=0),
    ],
    ids=lambda statement: statement.table.name,
)
def test_a_copy_that_differs_is_not_switched_to(deployment, damage):
    interrupt(deployment, "Verifying", "west")
    deployment.write("west", lambda transaction, _: transaction.execute(damage))

    assert f"differs from the original in {damage.table.name} (" in deployment.refusal(
        "move", ORDERS, "--to", "west"
    )
    assert count(deployment) == 12


def test_minted_ids_go_on_rising_after_a_move(deployment):
    deployment.write("east", lambda each, stored: each.execute(stored.update(last_minted_id=2**60)))
    deployment.succeed("move", ORDERS, "--to", "west")

    with deployment.place("west").serving() as tenant:
        tenant.ingest(event("late"))
        newest = tenant.query("{ events(direction: DESC, first: 1) { nodes { id: eventId } } }")
    assert newest["events"]["nodes"] == [{"id": str(2**60 + 1)}]


def test_a_move_that_cannot_work_is_refused_before_it_stops_any_write(deployment):
    deployment.urls |= {"twin": deployment.urls["main"], "down": f"sqlite:///{deployment.folder}/gone/x.db"}
    for arguments, reason in {
        (ORDERS,): "either --to",
        (ORDERS, "--to", "west", "--abort"): "either --to",
        (ORDERS, "--to", "wets"): 'Did you mean "west"?',
        (ORDERS, "--to", "west", "west"): "each backend once",
        (ORDERS, "--to", "twin"): "another name of a store",
        (ORDERS, "--to", "down"): 'Backend "down"',
        ("nothing", "--to", "west"): 'holds the namespace "nothing"',
    }.items():
        assert reason in deployment.refusal("move", *arguments)

    late = lines_of(event(f"late-{number}") for number in range(8))
    assert "8 stored" in deployment.succeed("ingest", "-", "--namespace", ORDERS, input=late)


def test_a_move_ends_subscriptions_and_new_ones_know_the_events_from_before_it(deployment):
    noted = {"hasEvent": {"type": {"eq": "noted"}}, "isTerminal": False}
    with deployment.serving() as tenant, subscribed(tenant) as socket:
        old_cursor = changes_cursor(tenant)
        deployment.succeed("move", ORDERS, "--to", "west", "east")
        assert socket.error()["code"] in ("UNAVAILABLE", "CURSOR_EXPIRED")

    with deployment.place("west", "east").serving() as tenant:
        with subscribed(tenant, after=old_cursor) as socket:
            assert socket.error()["code"] == "CURSOR_EXPIRED"
        with subscribed(tenant, where=noted) as socket:
            tenant.ingest(
                event("w0", 3, "ended", status="completed"), event("w0", 2, "noted", execution_id="new")
            )
            assert socket.change() == ("w0", False)
