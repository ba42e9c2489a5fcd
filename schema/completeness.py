"""Refuses a partial or estimated page, unless the query selects a field that reveals it as such."""

from collections.abc import Callable
from typing import Any

from ..core.aggregates.tree import Group
from ..core.errors import ResourceExhausted, RunglassError, Unavailable
from ..core.freshness import Freshness
from ..core.paging import Page

Refusal = Callable[[Any], RunglassError | None]  # it is given the source object of a connection

# These fields are incomplete if a shard is missing. Other fields check completeness themselves.
_NEED_SHARDS = (
    *("nodes", "edges", "page_info"),
    *("matches", "truncated", "stale_count", "unparseable_count"),
    *("differences", "selected_count", "baseline_count"),
)
_REVEAL_A_GAP = ("freshness.complete", "freshness.missing_shards", "freshness.shards.problem")
_REVEAL_STALE_VALUES = ("degraded.stale_count", "stale_count")


def refusal_for(selected: set[str]) -> Refusal | None:
    """`selected` are the paths beneath a connection, such as `nodes.id`."""
    selected = selected | {path.replace("edges.node.", "nodes.") for path in selected}
    hides_a_gap = not selected.isdisjoint(_NEED_SHARDS) and selected.isdisjoint(_REVEAL_A_GAP)
    shows_stale_values = not selected.isdisjoint(_REVEAL_STALE_VALUES)
    # Keys count too, because an estimate may have chosen or ordered the groups.
    shows_groups = not selected.isdisjoint(("nodes.keys", "nodes.values"))
    hides_an_estimate = shows_groups and "nodes.estimated" not in selected

    def refusal(listed: Any) -> RunglassError | None:
        try:
            if hides_a_gap and not (shows_stale_values and listed.freshness.lacks_only_stale_values):
                _require_complete(listed.freshness)
            if hides_an_estimate:
                _require_exact(listed.page_info)
        except RunglassError as error:
            return error
        return None

    return refusal if hides_a_gap or hides_an_estimate else None


def _require_complete(freshness: Freshness) -> None:
    try:
        freshness.require_complete()
    except Unavailable as gap:
        advice = "Select `freshness { complete }` to get the part that can be read."
        raise Unavailable(f"{gap.message} {advice}", **gap.details) from None


def _require_exact(page: Page[Group]) -> None:
    if any(group.estimated for group in page.nodes):
        raise ResourceExhausted(
            "An exact distinct count needs more working state than the budget allows (max_state_bytes). "
            "Select the groups' `estimated` to get an estimate.",
            bound="max_state_bytes",
        )
