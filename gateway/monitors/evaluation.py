"""Runs a monitor's aggregate as a tenant's query, and judges how far its answer can be trusted."""

import logging

from ...backends.source_states import SourceReport, source_reports
from ...backends.store import Store
from ...core import instants
from ...core.access import Scope
from ...core.display import Kind, for_people
from ...core.errors import InternalError, RunglassError
from ...core.monitors.definition import MonitorDefinition
from ...core.monitors.rule import Rule
from ...core.monitors.transitions import Reading
from ..quotas.admission import Quotas

log = logging.getLogger(__name__)


async def evaluate(
    store: Store, quotas: Quotas, scope: Scope, definition: MonitorDefinition, max_lag_seconds: int
) -> Reading:
    """A failure comes back as the reading's problem."""
    now = instants.now()
    try:
        with quotas.admit([scope.namespace]) as request_budget:
            reader = store.reader(scope, request_budget)
            rule = Rule.of(definition, await reader.registry(), now)
            # Sources are read first, so that the aggregate sees all that they claim to have stored.
            sources = await source_reports(store.cluster, scope, request_budget)
            page = await reader.all_groups(rule.query, now)
    except RunglassError as error:
        return Reading(now, problem=error.message)
    except Exception:
        log.exception("A monitor in %s failed", scope.namespace)
        return Reading(now, problem=InternalError().message)
    problems = page.freshness.problems + [
        lag for each in sources if (lag := _lag(each, rule, max_lag_seconds))
    ]
    return Reading(now, rule, rule.judged(page.nodes), " ".join(problems) or None)


def _lag(source: SourceReport, rule: Rule, max_lag_seconds: int) -> str | None:
    if source.lacks_data(rule.reads_histories):
        return f"The source {source.name} has not been read in full."
    most_ms = max_lag_seconds * 1_000
    if rule.window and (source.is_failing or not source.is_followed):  # a short window would empty sooner
        most_ms = min(most_ms, rule.window // 2_000)
    if source.lag_ms > most_ms:
        return f"The source {source.name} is {for_people(str(source.lag_ms), Kind.MILLISECONDS)} behind."
    return None
