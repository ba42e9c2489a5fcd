"""Puts mixed load on two workers, with a tenant on each database and one sharded over them all."""

import json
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

from ..answers import check, check_delivery, check_replica
from ..checking import WITH_REPLICA
from ..client_pool import Action, ClientPool
from ..context import Context, measured
from ..gateways import Served, served
from ..ledger import Ledger
from .client import SoakClient
from .disk_use import disk_use
from .expiring import EXPIRING, KEPT_SECONDS, RETENTION, Expiring
from .growth import MEMORY, by_quarter, require_flat
from .neighbours import FOLLOWED, neighbours_of
from .overload import OVERLOADED, QUOTA, overload

_SECONDS = 20 * 60
_WORKERS = 2
# Times a second, over all tenants.
_RATES = (
    *[(SoakClient.read, 6)] * 2,
    (SoakClient.read_a_shim, 4),
    (SoakClient.read_further, 2),
    (SoakClient.call_rpc, 0.5),
    (SoakClient.write, 3),
    (SoakClient.fire_an_alert, 0.5),
    (SoakClient.save_a_view, 0.5),
    (SoakClient.follow, 1),
    (SoakClient.disconnect, 0.5),
    (SoakClient.hang_up, 0.5),
)
# The limit is low, so that leaked subscriptions would soon cause refusals.
_MOST_SUBSCRIPTIONS = 12
# A worker keeps about 700 documents, and as many operations. At the soak's own pace, filling those caches
# would look like a leak for an hour.
_WARMING_READS = 4_000
# DuckDB keeps an entry for each buffer that a join has freed, until one of its seven eviction queues has
# 32,768. That is about 40 MiB in a worker, which the soak's own pace would take three hours to reach.
_WARMING_JOINS = 4_000
_SAMPLES = 120
_PAUSE_SECONDS = 6
_FILL_SECONDS = 600


def soak(context: Context) -> Measured:
    with ExitStack() as stack:
        running = {kind: stack.enter_context(servers.start_own(kind, durable=True)) for kind in context.kinds}
        apart = {f"{kind}_{EXPIRING}": server for kind, server in running.items()}
        deployment = stack.enter_context(deployment_on(context.folder, **running, **apart))
        hook, collector = stack.enter_context(webhook()), stack.enter_context(webhook(read=len))
        _configure(deployment, context, hook.url)
        deployment.place(*apart, namespace=EXPIRING, retention=RETENTION)
        deployment.variables["RUNGLASS_OTLP_ENDPOINT"] = collector.url.replace("json://", "http://")
        neighbours = stack.enter_context(neighbours_of(deployment))
        serving = stack.enter_context(served(deployment, _WORKERS))
        neighbours.register(serving.gateway)
        kept = min(KEPT_SECONDS, int(_SECONDS * context.scale) + 20)  # a subscriber must see each run first
        tenants = [
            SoakClient(serving.gateway.tenant(name), Ledger(context.rng), Random(context.rng.random()), kept)
            for name in deployment.namespaces
            if name not in (FOLLOWED, EXPIRING)
        ]
        for each in tenants:
            each.set_up(max(50, context.scaled(500)))
        (expiring := Expiring(serving.gateway.tenant(EXPIRING))).write(runs=50)
        connections = _WORKERS * len(deployment.urls) * deployment.pool_size
        wait_until(lambda: serving.metric("runglass_pool_size") == connections)
        *active, overloaded = tenants

        for read in (SoakClient.read_uncached, SoakClient.read_twice):
            _repeat(read, active, context.scaled(_WARMING_READS))
        wait_until(lambda: _has_all_copies(deployment, len(active) + len(deployment.urls)), _FILL_SECONDS)
        _repeat(SoakClient.read_with_joins, active, context.scaled(_WARMING_JOINS))
        sign_in = partial(neighbours.sign_in, serving.gateway)
        others = (neighbours.run_a_workflow, 0.5), (sign_in, 0.25), (expiring.write, 1)
        figures = _mixed_load(
            serving, active, others, context, partial(disk_use, deployment, apart, EXPIRING)
        )
        for each in active:  # before the last runs expire
            each.follow()
            check_delivery("Events sent to subscribers", each.received, each.ledger)
        neighbours.check_followed(serving.gateway)
        in_use = {
            "Notices delivered": len(hook.received),
            "Batches of traces": len(collector.received),
            "Scans that the replica answered": serving.metric(
                "runglass_replica_scans_total", answered_by="replica"
            ),
        }
        check_equal(
            "What was never used",
            [name for name, count in in_use.items() if not count and context.scale >= 1],
            [],
        )
        figures |= {**in_use, "Runs that had not yet expired": expiring.kept()}
        figures |= overload(overloaded.tenant, active[0].tenant, _WORKERS, context)
        _pause_the_workers(serving)

        for each in active:
            each.let_runs_expire(deployment)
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
        deployment.place(kind, namespace=kind, retention=RETENTION)
    deployment.place(context.kinds[0], namespace=FOLLOWED)
    deployment.place(*context.kinds, namespace="sharded", retention=RETENTION)
    deployment.place(context.kinds[-1], namespace=OVERLOADED)
    quotas = {
        "default": {"max_subscriptions": _MOST_SUBSCRIPTIONS},
        "tenants": [{"tenant": OVERLOADED, "namespaces": [OVERLOADED], "policy": {"max_concurrent": QUOTA}}],
    }
    (file := context.folder / "quotas.json").write_text(json.dumps(quotas))
    deployment.variables["RUNGLASS_QUOTA_FILE"] = str(file)


def _repeat(action: Callable[[SoakClient], None], tenants: Sequence[SoakClient], times: int) -> None:
    with ThreadPoolExecutor(len(tenants)) as threads:
        list(threads.map(action, islice(cycle(tenants), times)))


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

    processes, seconds, samples = serving.processes(), _SECONDS * context.scale, list[dict[str, float]]()
    began, cpu_before = time.monotonic(), _cpu_seconds(processes)
    pool, paced = ClientPool(), [(by_random_tenant(action), rate) for action, rate in _RATES]
    with _lasting_subscribers(tenants) as listen, pool.repeating((listen, 1), *paced, *others):
        for _ in range(_SAMPLES):
            pool.watch(began + seconds * (len(samples) + 1) / _SAMPLES - time.monotonic())
            samples.append({MEMORY: _memory(processes) / 2**20, **disk()})
    check_equal("The gateway's processes", serving.processes(), processes)

    elapsed, sizes = time.monotonic() - began, by_quarter(samples)
    if context.scale >= 1:  # a shorter run ends before the caches and the stores have filled
        require_flat(sizes)
    return {
        "Minutes": elapsed / 60,
        **pool.outcome_counts(),
        "Cores that the gateway used": (_cpu_seconds(processes) - cpu_before) / elapsed,
        **{f"{name} in quarter {at + 1}, MiB": size for name in sizes for at, size in enumerate(sizes[name])},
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


def _memory(processes: Sequence[psutil.Process]) -> int:
    """Leaves out mapped files, such as libraries, whose pages the kernel drops and rereads at will."""
    return sum(used.rss - used.shared for used in map(psutil.Process.memory_info, processes))


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def _stray_sockets(serving: Served, running: dict[str, Any]) -> int:
    """Asks the kernel, because the gateway's own counts might be wrong."""
    ports = {kind: urlsplit(server.url).port for kind, server in running.items() if kind != "sqlite"}
    pooled = sum(serving.metric("runglass_pool_connections", backend=kind) for kind in ports)

    def stray() -> int:
        peers = [each.raddr.port for p in serving.processes() for each in p.net_connections() if each.raddr]
        to_databases = sum(port in ports.values() for port in peers)
        probes = 2 * _WORKERS * len(ports)  # a scraped worker has one for each backend, two to a server
        return len(peers) - to_databases + max(0, to_databases - int(pooled) - probes)

    try:
        wait_until(lambda: not stray())  # the gateway hangs up on our own idle connections
    except AssertionError:
        raise WrongAnswer(f"{stray()} sockets were left open") from None
    return stray()
