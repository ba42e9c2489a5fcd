"""One shard's database goes back in time under load, while the gateway runs on."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from testkit import servers
from testkit.backups import backup_of
from testkit.deployments import ORDERS, Deployment, deployment_on
from testkit.figures import NAMES, Measured, Skipped, WrongAnswer, check_equal
from testkit.gateways import Gateway, Tenant, event, migrate, wait_until
from testkit.listing import pages_of
from testkit.subscribers import changes_cursor, subscribed

from .answers import check, is_complete
from .client_pool import ClientPool
from .context import Context, measured
from .gateways import TIMEOUT_SECONDS, served
from .ledger import Ledger

# On entry it marks the moment to go back to. It gives the function that goes back.
Rollback = AbstractContextManager[Callable[[], object]]

_ROUNDS = 5
_STORED, _REFUSED, _READ = (
    "Writes acknowledged",
    "Writes refused with 503 or 504",
    "Reads of a lost namespace",
)
_EVENT_IDS = "subscription ($after: String) { events(after: $after) { node { id: eventId } } }"


def restore(context: Context) -> Measured:
    rounds = _Rounds(context)
    with (
        servers.start_own(context.kind, durable=True) as server,
        deployment_on(context.folder, main=servers.SQLiteServer(), east=server) as deployment,
        served(_placed(deployment)) as serving,
    ):
        for _ in range(context.scaled(_ROUNDS)):
            rounds.run(serving.gateway, lambda: backup_of(server, deployment.urls["east"]))
        serving.check_log()
    return measured(rounds.figures(), {NAMES[context.kind]: server.version})


def failover(context: Context) -> Measured:
    if context.kind != "postgresql":
        raise Skipped("only PostgreSQL's replication is set up here")
    rounds = _Rounds(context)
    for number in range(context.scaled(_ROUNDS)):
        (folder := context.folder / str(number)).mkdir()
        with servers.start_own(context.kind, durable=True) as primary, servers.standby_of(primary) as standby:
            first = urlsplit(primary.url)
            both = first._replace(netloc=f"{first.netloc},127.0.0.1:{urlsplit(standby.url).port}")
            east = both._replace(query="target_session_attrs=read-write").geturl()
            deployment = Deployment(folder, {"main": f"sqlite:///{folder}/main.db", "east": east})
            migrate(deployment.settings)
            with served(_placed(deployment)) as serving:
                rounds.run(serving.gateway, partial(_lagging, primary, standby))
                serving.check_log()
    return measured(rounds.figures(), {NAMES[context.kind]: primary.version})


def _placed(deployment: Deployment) -> Deployment:
    for number in range(2 * _ROUNDS):
        deployment.place("main", "east", namespace=f"{ORDERS}-{number}")
    return deployment.place("east", namespace="*")


def _lagging(primary: Any, standby: Any) -> Rollback:
    def promote() -> None:
        primary.process.stop()
        check_equal("The promotion", standby.query("SELECT pg_promote()"), [(True,)])

    ((written,),) = primary.query("SELECT pg_current_wal_lsn()::text")
    wait_until(lambda: standby.query(f"SELECT pg_last_wal_replay_lsn() >= '{written}'") == [(True,)])
    standby.query("ALTER SYSTEM SET primary_conninfo = ''")
    standby.query("SELECT pg_reload_conf()")
    wait_until(lambda: not standby.query("SELECT 1 FROM pg_stat_wal_receiver"))
    return nullcontext(promote)


class _Rounds:
    def __init__(self, context: Context) -> None:
        self._rng, self._pool = context.rng, ClientPool()
        self._lost_events: list[int] = []  # how many, in each round

    def figures(self) -> dict[str, float]:
        counts = {name: self._pool.outcomes.count(name) for name in (_STORED, _REFUSED, _READ)}
        return {
            "Rollbacks": len(self._lost_events),
            "Events that the database lost": sum(self._lost_events),
        } | counts

    def run(self, gateway: Gateway, mark: Callable[[], Rollback]) -> None:
        number, ledger, pool = len(self._lost_events), Ledger(self._rng), self._pool
        orders, lost, new, typed = (
            gateway.tenant(f"{name}-{number}") for name in (ORDERS, "lost", "new", "typed")
        )
        orders.register(**ledger.types)
        early_cursor = changes_cursor(orders)
        check_equal("A write", ledger.send(orders, ledger.draw(20)), 200)
        typed.ingest(event("old", attributes={"A": "one", "B": "two"}))
        marked_id = ledger.last_id()
        with mark() as go_back:
            lost.ingest(event(lost.namespace))
            _check_only_attribute(typed, "A", "one")
            writer = (partial(_write, orders, ledger), 5)
            with pool.repeating(writer, writer, (partial(_read_own_runs, lost), 50)):
                pool.await_more(_STORED, 3, TIMEOUT_SECONDS)
                late_cursor = changes_cursor(orders)
                pool.watch(self._rng.random() / 2)
                go_back()
                restored_id = ledger.last_id()
                pool.await_more(_STORED, 3, TIMEOUT_SECONDS)
                new.ingest(event(new.namespace))
                pool.await_more(_READ, 10, TIMEOUT_SECONDS)
        check_equal("The runs of the lost namespace", lost.workflow_ids(), [])
        _check_only_attribute(typed, "B", "two")

        doubted = ledger.doubt(marked_id, restored_id)
        wait_until(lambda: is_complete(orders))
        check(orders, ledger)
        held = {
            int(node["id"])
            for page in pages_of(orders, "events", "id: eventId", first=1_000)
            for node in page
        }
        self._lost_events.append(len(set(doubted) - held))
        check_equal("Whether the rollback lost anything", self._lost_events[-1] > 0, True)
        _check_cursors(orders, early_cursor, late_cursor, held)
        ledger.send_again(orders)
        check(orders, ledger)


def _write(tenant: Tenant, ledger: Ledger) -> str:
    status = ledger.send(tenant, ledger.draw(20))
    if status in (503, 504):
        return _REFUSED
    check_equal("A write", status, 200)
    return _STORED


def _read_own_runs(tenant: Tenant) -> str:
    answer = tenant.graphql("{ executions { nodes { workflowId } } }")
    if errors := answer.get("errors"):
        check_equal("A read's error", errors[0]["extensions"]["code"], "UNAVAILABLE")
        return ""
    if any(node["workflowId"] != tenant.namespace for node in answer["data"]["executions"]["nodes"]):
        raise WrongAnswer(f"{tenant.namespace} was shown {answer}")
    return _READ


def _check_only_attribute(tenant: Tenant, key: str, value: str) -> None:
    """Registers the key, which then has the first column."""
    tenant.register(**{key: "keyword"})
    tenant.query("mutation ($key: String!) { reprojectAttribute(key: $key) { version } }", key=key)
    check_equal(
        "The keys", tenant.query("{ attributeDefinitions { key } }")["attributeDefinitions"], [{"key": key}]
    )
    for name, text in (("A", "one"), ("A", "two"), ("B", "one"), ("B", "two")):
        answer = tenant.graphql(
            f"{{ executions(query: \"{name} = '{text}'\") {{ nodes {{ id: executionId }} }} }}"
        )
        found = None if "errors" in answer else len(answer["data"]["executions"]["nodes"])
        check_equal(f"The runs with {name} = {text}", found, int(text == value) if name == key else None)


def _check_cursors(tenant: Tenant, early: str, late: str, held: set[int]) -> None:
    with subscribed(tenant, _EVENT_IDS, after=late) as socket:
        check_equal("A cursor from after the backup", socket.error()["code"], "CURSOR_EXPIRED")
    with subscribed(tenant, _EVENT_IDS, after=early) as socket:
        sent = {int(message["node"]["id"]) for message in islice(iter(socket.take, None), len(held))}
        check_equal("The events after a cursor from before the backup", sent, held)
