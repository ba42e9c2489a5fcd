"""A partial or estimated page goes only to a selection that would show it to be so."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from ..core.aggregates.tree import Group
from ..core.errors import ResourceExhausted, Unavailable
from ..core.paging import Page

Resolve = Callable[..., Awaitable[Any]]

_SIGNS_OF_A_GAP = ("freshness.complete", "freshness.missing_shards", "freshness.shards.problem")


def guarded(resolve: Resolve, selected: Collection[str]) -> Resolve:
    """`selected` are the paths beneath a connection, such as `nodes.id`."""
    shows_a_page = any(path in selected for path in ("nodes", "edges", "page_info"))
    hides_a_gap = shows_a_page and not any(path in selected for path in _SIGNS_OF_A_GAP)
    hides_an_estimate = "nodes.values" in selected and "nodes.estimated" not in selected

    async def checked(*parent: Any, **arguments: Any) -> Any:
        listed = await resolve(*parent, **arguments)
        if hides_a_gap:
            _require_whole(listed.page_info)
        if hides_an_estimate:
            _require_exact(listed.page_info)
        return listed

    return checked if hides_a_gap or hides_an_estimate else resolve


def _require_whole(page: Page[object]) -> None:
    try:
        page.freshness.require_complete()
    except Unavailable as gap:
        advice = "Select `freshness { complete }` to get the other shards' part."
        raise Unavailable(f"{gap.message} {advice}", **gap.details) from None


def _require_exact(page: Page[Group]) -> None:
    if any(group.estimated for group in page.nodes):
        raise ResourceExhausted(
            "An exact distinct count needs more working state than the budget allows (max_state_bytes). "
            "Select the groups' `estimated` to get an estimate.",
            bound="max_state_bytes",
        )
