"""Questions and an indexed page in a namespace that is too small for the replica, beside release 0.1.0."""

from contextlib import ExitStack
from functools import partial
from statistics import geometric_mean

from testkit.figures import Figure, Measured, Spread, check_equal, race

from .databases import Bench
from .dataset import NAMESPACE
from .gateways import Client, Release, gateway
from .questions import ORDINARY, rows_of
from .writes import stream_file

_RUNS = 5_000
_FIRST = "release 0.1.0"
_DOCUMENTS = {each.work: each.document for each in ORDINARY}
_PAGE = '{ executions(query: "Status = failed") { nodes { workflowId workflowType startedAt } } }'


def small_namespace(bench: Bench) -> Measured:
    file = stream_file(bench, bench.dataset.scaled(_RUNS))
    with ExitStack() as running:

        def serve(name: str, release: Release, variables: dict[str, str]) -> Client:
            url = bench.create(name, release)
            running.callback(bench.drop, name)
            release.run(url, ["ingest", str(file), "--namespace", NAMESPACE])
            bench.settle(name)
            return running.enter_context(gateway(url, release, variables))

        ours = serve("few", Release(), bench.replica_variables("few-replica", fresh=True))
        first = serve("few_first", bench.first_release(), {})

        def timed(document: str) -> list[Spread]:
            check_equal(document, rows_of(ours.query(document, {})), rows_of(first.query(document, {})))
            both = {"ours": partial(ours.query, document), _FIRST: partial(first.query, document)}
            return list(race(both, [{}], bench.seconds(2)).values())

        times = {work: timed(document) for work, document in _DOCUMENTS.items()}
        means = [
            Spread.of([geometric_mean(each.median for each in side)])
            for side in zip(*times.values(), strict=True)
        ]
        times = {
            "**Geometric mean of seven ordinary questions**": means,
            **times,
            "An indexed page": timed(_PAGE),
        }
    return Measured(
        [Figure(work, "ms", own, _FIRST, theirs, ("at most", 1)) for work, (own, theirs) in times.items()]
    )
