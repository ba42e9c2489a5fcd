"""The tables of executions and their events."""

from typing import Any

import sqlalchemy as sa

from ...core.fields import STORED_FIELDS, Field
from .columns import EXECUTION_KEY, counter, exact_text, field_columns, foldable, index, required, typed
from .declarations import Declaration, OnMove, OnPurge, Owner, declare
from .slots import POOL

# This stands for a missing start in `start_order`, because a keyset over a nullable column cannot seek.
NO_START = -(2**63)
# These columns of an execution follow from its attributes and the registry.
TYPED_COLUMNS = ("words", *(column.name for name in POOL for column in typed(name)))
_LOCAL = ("position", "ranked_at", "registry_epoch", *TYPED_COLUMNS)


def _newest_first(by: str, *, sparse: bool = False) -> sa.Index:
    return index("executions", by, by, "start_order", "execution_key", sparse=sparse)


def _execution_state() -> list[sa.Column[Any]]:
    return [
        required("position", sa.BigInteger),
        counter("ranked_at"),  # the position at which it took its present place among its workflow's runs
        required("registry_epoch", sa.BigInteger),
        required("start_order", sa.BigInteger),
        *field_columns(
            STORED_FIELDS, never_null=(Field.ID, Field.WORKFLOW_ID, Field.STATUS, Field.EVENT_COUNT)
        ),
        sa.Column("last_sequence", sa.BigInteger),
        required("history_complete", sa.Boolean),
        sa.Column("parent_key", EXECUTION_KEY),
        sa.Column("url", exact_text()),
        sa.Column("words", exact_text()),  # of the text attributes, for word search
        *(column for name in POOL for column in typed(name)),
        required("packed_attributes", exact_text()),
    ]


executions_by_start = index("executions", "start", "start_order", "execution_key")
executions_by_workflow_id = _newest_first("workflow_id")
# It finds one type's failures, and is small. MySQL has no partial indexes, and SQLite is told which to use.
_BY_TYPE_AND_STATUS = sa.Index(
    "executions_by_type_and_status",
    *("namespace_id", "workflow_type", "status", "start_order", "execution_key"),
    postgresql_where=sa.text("status NOT IN ('RUNNING', 'COMPLETED')"),
).ddl_if(dialect="postgresql")
executions = declare(
    "executions",
    Declaration(Owner.EXECUTION, OnMove.REBUILD, OnPurge.DELETE, local=_LOCAL),
    *_execution_state(),
    required("ledger", exact_text()),  # `FieldSequences`, as JSON
    sa.Column("has_steps", sa.Boolean),  # null until it may have any, and writes skip `steps` until then
    executions_by_start,
    index("executions", "id", "id"),
    index("executions", "position", "position"),
    index("executions", "closed_at", "closed_at", sparse=True),
    _newest_first("status"),
    _newest_first("workflow_type"),
    _BY_TYPE_AND_STATUS,
    executions_by_workflow_id,
    _newest_first("business_key", sparse=True),
    _newest_first("parent_key", sparse=True),
    *(_newest_first(name, sparse=True) for name in POOL),
    key=["execution_key"],
)

# This holds executions' earlier states, so that a subscriber can be told that one has left its filter.
past_executions = declare(
    "past_executions",
    Declaration(Owner.EXECUTION, OnMove.DROP, OnPurge.DELETE),
    *_execution_state(),
    required("replaced_at", sa.BigInteger),  # the first position of the batch that made the change
    # A partial row holds only the attributes that the next state changed. The others are as in that state.
    required("is_partial", sa.Boolean, server_default=sa.false()),
    key=["replaced_at", "execution_key"],
)

events_by_execution = index("events", "execution", "execution_key", "id", "sequence")
# An event carries its attribute writes, which makes this table the attributes' history too.
events = declare(
    "events",
    Declaration(
        Owner.EXECUTION, OnMove.COPY, OnPurge.DELETE_IN_BATCHES, local=["position"], counter="last_position"
    ),
    required("sequence", sa.BigInteger),
    required("id", sa.BigInteger),
    required("position", sa.BigInteger),
    required("digest", sa.BigInteger),
    sa.Column("at", sa.BigInteger),
    *foldable("type", nullable=False),
    *foldable("node_name"),
    *foldable("node_status"),
    sa.Column("packed_attributes", exact_text()),
    sa.Column("extra_fields", exact_text()),  # as JSON, the fields that the digest does not cover
    index("events", "id", "id", "execution_key", "sequence"),
    events_by_execution,
    index("events", "position", "position"),
    key=["execution_key", "sequence"],
)

# A purge leaves a row here, so that a replay or a follower does not bring the execution back.
tombstones = declare(
    "tombstones",
    Declaration(Owner.EXECUTION, OnMove.COPY, OnPurge.KEEP, local=["position"], counter="purged_count"),
    sa.Column("closed_at", sa.BigInteger),  # later records belong to a new run; null if it was still open
    required("is_unfinished", sa.Boolean, server_default=sa.false()),  # some of its rows are still there
    sa.Column("position", sa.BigInteger),  # of the end of its purge, which tells replicas; null after a move
    index("tombstones", "position", "position"),
    key=["execution_key"],
)
