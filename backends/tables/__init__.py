"""The store format. A change here needs a migration, and a test holds the two equal.

Instants are microseconds since the epoch. A `…_folded` column holds the case-folded text, or null where
folding changes nothing. `declarations.py` tells how moves, purges and Citus treat each table.
"""

from . import saved
from .attributes import attribute_definitions, attribute_journal, attribute_keys, attribute_values
from .declarations import metadata
from .runs import (
    NO_START,
    events,
    events_by_execution,
    executions,
    executions_by_start,
    executions_by_workflow_id,
    past_executions,
    tombstones,
)
from .shards import commit_tokens, namespaces, sources
from .slots import POOL
from .steps import step_backlog, steps, steps_by_execution, steps_by_start

__all__ = [
    "NO_START",
    "POOL",
    "attribute_definitions",
    "attribute_journal",
    "attribute_keys",
    "attribute_values",
    "commit_tokens",
    "events",
    "events_by_execution",
    "executions",
    "executions_by_start",
    "executions_by_workflow_id",
    "metadata",
    "namespaces",
    "past_executions",
    "saved",
    "sources",
    "step_backlog",
    "steps",
    "steps_by_execution",
    "steps_by_start",
    "tombstones",
]
