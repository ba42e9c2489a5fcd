"""Finds the time buckets that `fillGaps` asks for."""

from collections.abc import Sequence

from ..budget import Meter
from ..entities import EXECUTIONS
from ..query import Compare, Filter, Instant, Operator, Related, Subject, conjuncts
from .check import CheckedAggregate
from .partials import Keys


def buckets_to_fill(query: CheckedAggregate, found: Sequence[Keys], meter: Meter) -> list[Keys]:
    """Every bucket between the filter's bounds, or else the data's, for each series that has any group."""
    for index, checked in enumerate(query.dimensions):
        if checked.dimension.fill_gaps and checked.calendar:
            starts = [keys[index] for keys in found if keys[index] is not None]
            earliest, latest = _bounds(query.where, checked.dimension.subject)
            earliest = min(starts, default=None) if earliest is None else earliest
            latest = max(starts, default=None) if latest is None else latest
            if earliest is None or latest is None:
                return []
            series = {(keys[:index], keys[index + 1 :]) for keys in found}
            if len(query.dimensions) == 1:
                series.add(((), ()))
            if not series:
                return []
            meter.require("max_groups", checked.calendar.least_buckets(earliest, latest) * len(series))
            buckets = checked.calendar.starts_between(earliest, latest)
            return [(*before, start, *after) for before, after in series for start in buckets]
    return []


def _bounds(where: Filter, subject: Subject) -> tuple[int | None, int | None]:
    lows: list[int] = []
    highs: list[int] = []
    for part in conjuncts(where):
        match part:
            case Compare(of, Operator.GT | Operator.GTE as how, (Instant(bound),)) if of == subject:
                lows.append(bound + (how is Operator.GT))
            case Compare(of, Operator.LT | Operator.LTE as how, (Instant(bound),)) if of == subject:
                highs.append(bound - (how is Operator.LT))
            case Related(entity, inner) if entity is EXECUTIONS:  # steps can be grouped by its times
                low, high = _bounds(inner, subject)
                lows += [] if low is None else [low]
                highs += [] if high is None else [high]
            case _:
                pass
    return max(lows, default=None), min(highs, default=None)
