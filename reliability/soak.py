"""Puts mixed load on two workers, with a tenant on each database and one sharded over them all."""

import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import Any
from urllib.parse import urlsplit

import psutil

from runglass.backends.replica.folder import published
from testkit import servers
from testkit.deployments import Deployment, deployment_on
from testkit.figures import NAMES, Measured, WrongAnswer, check_equal
from testkit.gateways import wait_until
from testkit.monitors import webhook
from testkit.subscribers import subscribed

from .answers import check, check_delivery, check_replica
from .checking import WITH_REPLICA
from .client_pool import Action, ClientPool
from .context import Context, measured
from .disk_use import disk_use
from .gateways import Served, served
from .ledger import PURGE_WINDOW, Ledger
from .overload import OVERLOADED, QUOTA, overload
from .soak_client import SoakClient
from .soak_neighbours import FOLLOWED, neighbours_of

_SECONDS = 20 * 60
_WORKERS = 2
# Times a second, over all tenants.
_RATES = (
    *[(SoakClient.read, 6)] * 2,
    (SoakClient.read_a_shim, 4),
    (SoakClient.read_further, 2),
    (SoakClient.write, 3),
    (SoakClient.fire_an_alert, 0.5),
    (SoakClient.save_a_view, 0.5),
    (SoakClient.follow, 1),
    (SoakClient.disconnect, 0.5),
    (SoakClient.hang_up, 0.5),
)
# The limit is low, so that leaked subscriptions would soon cause refusals.
_MOST_SUBSCRIPTIONS = 12
# A worker keeps about 700. At the soak's own pace, filling that would look like a leak for ten minutes.
_WARMING_DOCUMENTS = 4_000
_MOST_GROWTH = 1.05
_SAMPLES = 120
_PAUSE_SECONDS = 6
_FILL_SECONDS = 600
_EVENTS = "Events stored"


def soak(context: Context) -> Measured:
    with ExitStack() as stack:
        running = {kind: stack.enter_context(servers.start_own(kind, durable=True)) for kind in context.kinds}
        deployment = stack.enter_context(deployment_on(context.folder, **running))
        hook = stack.enter_context(webhook())
        _configure(deployment, context, hook.url)
        neighbours = stack.enter_context(neighbours_of(deployment))
        serving = stack.enter_context(served(deployment, _WORKERS))
        neighbours.register(serving.gateway)
        tenants = [
            SoakClient(serving.gateway.tenant(name), Ledger(context.rng), Random(context.rng.random()))
            for name in deployment.namespaces
            if name != FOLLOWED
        ]
        for each in tenants:
            each.set_up(max(50, context.scaled(500)))
        wait_until(
            lambda: serving.metric("runglass_pool_size") == _WORKERS * len(running) * deployment.pool_size
        )
        *active, overloaded = tenants

        with ThreadPoolExecutor(len(active)) as threads:
            list(
                threads.map(
                    SoakClient.read_uncached, islice(cycle(active), context.scaled(_WARMING_DOCUMENTS))
                )
            )
        wait_until(lambda: _has_all_copies(deployment, len(active) + len(running)), _FILL_SECONDS)
        others = (neighbours.run_a_workflow, 0.5), (partial(neighbours.sign_in, serving.gateway), 0.25)
        figures = _mixed_load(serving, active, others, context, partial(disk_use, deployment, running))
        neighbours.check_followed(serving.gateway)
        figures["Notices delivered"] = len(hook.received)
        figures["Scans that the replica answered"] = serving.metric(
            "runglass_replica_scans_total", answered_by="replica"
        )
        figures |= overload(overloaded.tenant, active[0].tenant, _WORKERS, context)
        _pause_the_workers(serving)

        for each in active:
            each.follow()
            check_delivery("Events sent to subscribers", each.received, each.ledger)
            check_replica(each.tenant, check(each.tenant, each.ledger))
        serving.check_idle()
        serving.check_log()
        figures["Answers of status 5xx"] = failed = serving.metric("runglass_requests_total", status="5")
        check_equal("Answers of status 5xx", failed, 0)
        figures["Permits held at the end"] = serving.metric("runglass_permits_held")
        figures["Sockets open at the end, beyond the pools' idle ones"] = _stray_sockets(serving, running)
        return measured(figures, {NAMES[kind]: server.version for kind, server in running.items()})


def _configure(deployment: Deployment, context: Context, channel: str) -> None:
    deployment.variables |= WITH_REPLICA
    deployment.sections["channels.hook"] = {"url": channel, "namespaces": ["*"]}
    for kind in context.kinds:
        deployment.place(kind, namespace=kind, retention=PURGE_WINDOW)
    deployment.place(context.kinds[0], namespace=FOLLOWED)
    deployment.place(*context.kinds, namespace="sharded").place(context.kinds[-1], namespace=OVERLOADED)
    quotas = {
        "default": {"max_subscriptions": _MOST_SUBSCRIPTIONS},
        "tenants": [{"tenant": OVERLOADED, "namespaces": [OVERLOADED], "policy": {"max_concurrent": QUOTA}}],
    }
    (file := context.folder / "quotas.json").write_text(json.dumps(quotas))
    deployment.variables["RUNGLASS_QUOTA_FILE"] = str(file)


def _has_all_copies(deployment: Deployment, shards: int) -> bool:
    """Each worker copies each shard. A fill's memory is not the soak's."""
    statuses = published(deployment.folder / "replica")
    ready = [each for each in statuses if each.state == "ready" and each.namespace != OVERLOADED]
    return len(ready) == _WORKERS * shards


def _mixed_load(
    serving: Served,
    tenants: Sequence[SoakClient],
    others: Sequence[tuple[Action, float]],
    context: Context,
    disk: Callable[[], dict[str, float]],
) -> dict[str, float]:
    def by_random_tenant(action: Callable[[SoakClient], str]) -> Action:
        rng = Random(context.rng.random())
        return lambda: action(rng.choice(tenants))

    processes, seconds, sizes = serving.processes(), _SECONDS * context.scale, list[float]()
    disks: list[dict[str, float]] = []
    began, cpu_before = time.monotonic(), _cpu_seconds(processes)
    pool, paced = ClientPool(), [(by_random_tenant(action), rate) for action, rate in _RATES]
    with _lasting_subscribers(tenants) as listen, pool.repeating((listen, 1), *paced, *others):
        for sample in range(1, _SAMPLES + 1):
            pool.watch(seconds / _SAMPLES)
            sizes.append(sum(each.memory_info().rss for each in processes) / 2**20)
            if sample % (_SAMPLES // 4) == 0:
                disks.append(disk() | {_EVENTS: sum(len(each.ledger.acknowledged) for each in tenants)})
    check_equal("The gateway's processes", serving.processes(), processes)

    elapsed, quarter = time.monotonic() - began, _SAMPLES // 4
    quarters = [statistics.median(sizes[at : at + quarter]) for at in range(0, _SAMPLES, quarter)]
    # A shorter run ends before the caches have filled.
    if context.scale >= 1 and quarters[-1] > _MOST_GROWTH * quarters[1]:
        raise WrongAnswer(f"Memory grew. Its quarters, in MiB: {quarters}")
    # The writes add data all the time, so it is the room for each event that must not grow.
    for name in disks[0]:
        second, last = (disks[at][name] / disks[at][_EVENTS] for at in (1, 3))
        if context.scale >= 1 and last > _MOST_GROWTH * second:
            raise WrongAnswer(f"The disk grew faster than the data. After each quarter: {disks}")
    return {
        "Minutes": elapsed / 60,
        **pool.outcome_counts(),
        "Cores that the gateway used": (_cpu_seconds(processes) - cpu_before) / elapsed,
        **{f"Memory in quarter {at}, MiB": size for at, size in enumerate(quarters, start=1)},
        **{f"{name} after quarter {at + 1}": disks[at][name] for name in disks[0] for at in (1, 3)},
    }


@contextmanager
def _lasting_subscribers(tenants: Sequence[SoakClient]) -> Iterator[Action]:
    """Keeps a subscriber open for each tenant. The action reads their waiting messages."""
    with ExitStack() as stack:
        clients = [stack.enter_context(subscribed(each.tenant)) for each in tenants]

        def listen() -> str:
            for client in clients:
                client.send("ping")
                while (message := client.receive())["type"] != "pong":
                    check_equal("A change", (message["type"], [*message["payload"]]), ("next", ["data"]))
            return ""

        yield listen


def _pause_the_workers(serving: Served) -> None:
    """Imitates an overloaded host. The workers must not be replaced, as that would drop their clients."""
    processes = serving.processes()
    with ExitStack() as paused:
        for each in processes[1:]:
            each.suspend()
            paused.callback(each.resume)
        time.sleep(_PAUSE_SECONDS)
    check_equal("The gateway's processes", serving.processes(), processes)


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def _stray_sockets(serving: Served, running: dict[str, Any]) -> int:
    """Asks the kernel, because the gateway's own counts might be wrong."""
    ports = {kind: urlsplit(server.url).port for kind, server in running.items() if kind != "sqlite"}
    pooled = sum(serving.metric("runglass_pool_connections", backend=kind) for kind in ports)

    def stray() -> int:
        peers = [each.raddr.port for p in serving.processes() for each in p.net_connections() if each.raddr]
        to_databases = sum(port in ports.values() for port in peers)
        probes = _WORKERS * len(ports)  # a worker that has been scraped has one for each backend
        return len(peers) - to_databases + max(0, to_databases - int(pooled) - probes)

    try:
        wait_until(lambda: not stray())  # the gateway hangs up on our own idle connections
    except AssertionError:
        raise WrongAnswer(f"{stray()} sockets were left open") from None
    return stray()
