"""The same queries on the large set and on its newest tenth, and deep pages against the first."""

from collections.abc import Iterator, Sequence
from functools import partial

from testkit.figures import Contenders, Figure, Measured, Parameter, check_equal, race

from . import queries
from .databases import Bench
from .gateways import Client, Json, gateway
from .queries import ANY, PAGE, PAGE_SIZE, Condition, all_of, ids_of, labelled, status_is, type_is
from .realistic import CUSTOMERS, LABELS, TYPES

_RARE_PAGE_SIZE = 25


def scaling(bench: Bench) -> Measured:
    with gateway(bench.loaded("large")) as large, gateway(bench.loaded("small")) as small:
        figures = list(_pages(bench, large, small))
        figures.append(_deep_page(bench, large, "unfiltered", ANY, 1_000))
        figures.append(_deep_page(bench, large, "by a label", labelled(LABELS[0]), 100))
        figures += [_rare_page(bench, large), _whole_count(bench, large)]
    return Measured(figures)


def _page(client: Client, condition: Condition, first: int = PAGE_SIZE, after: str | None = None) -> Json:
    return client.query(PAGE, {"where": condition.where, "first": first, "after": after})


def _check(bench: Bench, client: Client, conditions: Sequence[Condition], first: int = PAGE_SIZE) -> None:
    """The large set may add older runs to a page that the small set does not fill."""
    for condition in conditions:
        expected = condition.first_of(bench.dataset.newest, first)
        check_equal(condition.text, ids_of(_page(client, condition, first))[: len(expected)], expected)


def _against_small(
    bench: Bench,
    work: str,
    contenders: Contenders[Parameter],
    parameters: Sequence[Parameter],
    seconds: float,
) -> Figure:
    times = race(contenders, parameters, bench.seconds(seconds))
    against = f"ourselves at {bench.dataset.count('small'):,}"
    return Figure(work, "ms", times["large"], against, times["small"], ("at most", 1.5))


def _pages(bench: Bench, large: Client, small: Client) -> Iterator[Figure]:
    newest = bench.dataset.newest
    filters = {
        "unfiltered": [ANY],
        "by status": [status_is(status) for status in ("completed", "failed", "running")],
        "by type": [type_is(name) for name in TYPES],
        "by workflow id": [queries.workflow_is(run.workflow_id) for run in newest[:: len(newest) // 20]],
        "by an attribute": [queries.attribute_is("Customer", name) for name in CUSTOMERS[:20]],
        "by a label": [labelled(label) for label in LABELS],
    }
    contenders = {"large": partial(_page, large), "small": partial(_page, small)}
    for name, conditions in filters.items():
        for client in (large, small):
            _check(bench, client, conditions)
        yield _against_small(bench, f"Newest page, {name}", contenders, conditions, 0.75)


def _deep_page(bench: Bench, client: Client, name: str, condition: Condition, full_depth: int) -> Figure:
    depth = bench.dataset.scaled(full_depth, least=2)
    cursors: list[str | None] = [None]
    seen: list[str] = []
    for _ in range(depth):
        page = _page(client, condition, after=cursors[-1])
        cursors.append(page["pageInfo"]["endCursor"])
        seen += ids_of(page)
    expected = condition.first_of(bench.dataset.newest, depth * PAGE_SIZE)
    check_equal(f"Paging, {name}", seen[: len(expected)], expected)
    contenders = {
        "deep": lambda cursor: _page(client, condition, after=cursor),
        "first": lambda _: _page(client, condition),
    }
    times = race(contenders, cursors[1:-1][-10:], bench.seconds(0.75))
    return Figure(f"Page {depth:,}, {name}", "ms", times["deep"], "page 1", times["first"], ("at most", 1.2))


def _rare_page(bench: Bench, client: Client) -> Figure:
    pairs = zip(TYPES, LABELS, strict=False)
    conditions = [all_of(type_is(name), labelled(label), status_is("running")) for name, label in pairs]
    _check(bench, client, conditions, _RARE_PAGE_SIZE)
    times = race({"ours": partial(_page, client, first=_RARE_PAGE_SIZE)}, conditions, bench.seconds(1))
    work = f"Type, label and a rare status, first {_RARE_PAGE_SIZE}"
    return Figure(work, "ms", times["ours"], target=("at most", 1_000))


def _whole_count(bench: Bench, client: Client) -> Figure:
    variables = {"groupBy": [{"field": "WORKFLOW_TYPE"}, {"field": "STATUS"}], "measures": [queries.COUNT]}

    def count(_: None) -> None:
        groups = client.query(queries.AGGREGATE, variables)["nodes"]
        total = sum(group["values"][0]["number"] for group in groups)
        check_equal("Runs counted", total, bench.dataset.count("large"))

    return Figure(
        "Count of all runs by type and status, with no replica",
        "ms",
        race({"ours": count}, [None], 0)["ours"],
    )
