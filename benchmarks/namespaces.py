"""The server's memory as it answers scans in many namespaces, each large enough for a copy in the replica."""

from contextlib import closing

from runglass.backends.replica.replica import MOST_SHARDS
from testkit.figures import Figure, Measured, Spread, check_equal
from testkit.gateways import wait_until

from . import realistic
from .databases import Bench
from .gateways import Client, gateway, gateway_process, token_for
from .questions import FURTHER, ORDINARY

_NAMESPACES, _RUNS = 2_000, 10
_NAME = "namespaces"


def namespaces(bench: Bench) -> Measured:
    variables = bench.replica_variables(_NAME, fresh=True) | {"RUNGLASS_REPLICA_MIN_RECORDS": "1"}
    events = b"".join(line for run in realistic.runs(_RUNS) for line in run.lines())
    names = [f"tenant-{number:04}" for number in range(round(_NAMESPACES * min(1, bench.dataset.scale)))]
    few, memory = names[:MOST_SHARDS], list[Spread]()

    def copies() -> int:
        return sum(each.has_steps and each.state == "ready" for each in bench.replica_statuses(_NAME))

    with gateway(bench.create(_NAME), variables=variables) as client:
        server = gateway_process()
        for served in (few, names):
            for name in served:
                with closing(Client(client.port, token_for(name))) as tenant:
                    tenant.post(f"/ingest/{name}", events)
            wait_until(lambda: copies() == len(few), 1_200)
            for name in served:
                with closing(Client(client.port, token_for(name))) as tenant:
                    for question in (ORDINARY[0], ORDINARY[1], FURTHER[2]):
                        tenant.query(question.document, {})
            memory.append(Spread.of([server.memory_info().rss / 1e6]))
        check_equal("The number of copies", copies(), len(few))
    bench.drop(_NAME)
    work = f"The server's memory after scans in {len(names):,} namespaces"
    return Measured([Figure(work, "MB", memory[1], f"in the first {len(few)}", memory[0])])
