"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

revision = "0001"
down_revision = None

KEY = sa.LargeBinary().with_variant(sa.BINARY(16), "mysql")
POOL = [
    f"{kind}_{number}"
    for kind, size in (("text", 7), ("integer", 6), ("double", 3))
    for number in range(size)
]


def text(size: int | None = None) -> TypeEngine[str]:
    binary: TypeEngine[Any] = mysql.LONGBLOB() if size is None else sa.VARBINARY(size)
    return sa.Text().with_variant(sa.Text(collation="C"), "postgresql").with_variant(binary, "mysql")


def required(type: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type, nullable=False, **options) for name in names]


def optional(type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, type) for name in names]


def foldable(*names: str, size: int = 1000, nullable: bool = True) -> list[sa.Column[Any]]:
    return [
        column
        for name in names
        for column in (sa.Column(name, text(size), nullable=nullable), sa.Column(f"{name}_folded", text()))
    ]


def of_an_execution() -> list[sa.Column[Any]]:
    return (
        required(sa.Integer, "namespace_id")
        + required(KEY, "execution_key")
        + required(sa.Integer, "workflow_hash")
    )


def index(table: str, by: str, *columns: str, sparse: bool = False) -> None:
    where = sa.text(f"{by} IS NOT NULL") if sparse else None
    columns = ("namespace_id", *columns)
    op.create_index(f"{table}_by_{by}", table, columns, postgresql_where=where, sqlite_where=where)


def upgrade() -> None:
    op.create_table(
        "namespaces",
        sa.Column("id", sa.Integer, primary_key=True),
        *required(text(128), "name"),
        *required(sa.Integer, "placement_epoch"),
        *required(text(16), "state"),
        *required(sa.Integer, "first_hash", "last_hash"),
        *required(text(), "layout"),
        *required(sa.BigInteger, "registry_epoch", "registry_changes", server_default="0"),
        *required(sa.BigInteger, "last_position", "last_minted_id", "purged_count", server_default="0"),
        *optional(sa.BigInteger, "projected_at"),
        sqlite_autoincrement=True,
    )
    op.create_index("namespaces_by_name", "namespaces", ["name", "placement_epoch"], unique=True)
    create_executions()
    create_events()
    create_attribute_values()
    create_registry()
    op.create_table(
        "tombstones",
        *of_an_execution(),
        sa.PrimaryKeyConstraint("namespace_id", "execution_key", "workflow_hash"),
    )
    op.create_table(
        "sources",
        *required(sa.Integer, "namespace_id"),
        *required(text(255), "name"),
        *required(text(), "state"),
        sa.PrimaryKeyConstraint("namespace_id", "name"),
    )


def execution_state() -> list[sa.Column[Any]]:
    return [
        *of_an_execution(),
        *required(sa.BigInteger, "position", "registry_epoch", "start_order"),
        *required(sa.BigInteger, "ranked_at", server_default="0"),
        *optional(sa.BigInteger, "started_at", "closed_at", "duration_ms", "last_event_at"),
        *optional(sa.BigInteger, "last_sequence", "run_number", "pending_attempt"),
        *required(sa.BigInteger, "event_count"),
        *required(sa.Boolean, "history_complete"),
        *required(text(16), "status"),
        *foldable("workflow_type"),
        *foldable("workflow_id", "id", nullable=False),
        *foldable("task_queue", "business_key", "build_id", "catalog_id", "last_event_type", "current_node"),
        *optional(KEY, "parent_key"),
        *foldable("parent_workflow_id", "parent_execution_id"),
        *foldable(*POOL[:7], size=2048),
        *optional(sa.BigInteger, *POOL[7:13]),
        *optional(sa.Double, *POOL[13:]),
        *required(text(), "packed_attributes"),
    ]


def create_executions() -> None:
    op.create_table(
        "past_executions",
        *execution_state(),
        *required(sa.BigInteger, "replaced_at"),
        sa.PrimaryKeyConstraint("namespace_id", "replaced_at", "execution_key", "workflow_hash"),
    )
    op.create_table(
        "executions",
        *execution_state(),
        *required(text(), "ledger"),
        sa.PrimaryKeyConstraint("namespace_id", "execution_key", "workflow_hash"),
    )
    index("executions", "start", "start_order", "execution_key")
    index("executions", "id", "id")
    index("executions", "position", "position")
    index("executions", "closed_at", "closed_at", sparse=True)
    for by in ("status", "workflow_type", "workflow_id"):
        index("executions", by, by, "start_order", "execution_key")
    for by in ("business_key", "parent_key", *POOL):
        index("executions", by, by, "start_order", "execution_key", sparse=True)


def create_events() -> None:
    op.create_table(
        "events",
        *of_an_execution(),
        *required(sa.BigInteger, "sequence", "id", "position", "digest"),
        *optional(sa.BigInteger, "at"),
        *foldable("type", nullable=False),
        *foldable("node_name", "node_status"),
        *optional(text(), "packed_attributes"),
        sa.PrimaryKeyConstraint("namespace_id", "execution_key", "sequence", "workflow_hash"),
    )
    index("events", "id", "id", "execution_key", "sequence")
    index("events", "position", "position")


def create_attribute_values() -> None:
    op.create_table(
        "attribute_values",
        *of_an_execution(),
        *required(sa.BigInteger, "slot"),
        *required(sa.Integer, "ordinal"),
        *required(sa.BigInteger, "start_order"),
        *foldable("text_value", size=2048),
        *optional(sa.BigInteger, "integer_value"),
        *optional(sa.Double, "double_value"),
        sa.PrimaryKeyConstraint("namespace_id", "execution_key", "slot", "ordinal", "workflow_hash"),
    )
    for by in ("text_value", "integer_value", "double_value"):
        index("attribute_values", by, "slot", by, "start_order", "execution_key", sparse=True)


def create_registry() -> None:
    op.create_table(
        "attribute_keys",
        *required(sa.Integer, "namespace_id"),
        *required(text(255), "attribute_key"),
        *required(sa.BigInteger, "value_count", "stale_count", "unparseable_count", server_default="0"),
        *required(text(128), "natural_types"),
        sa.PrimaryKeyConstraint("namespace_id", "attribute_key"),
    )
    op.create_table(
        "attribute_definitions",
        *required(sa.Integer, "namespace_id"),
        *required(text(255), "attribute_key"),
        *required(text(16), "type"),
        *required(sa.Integer, "version"),
        *required(text(1000), "actor"),
        *required(sa.BigInteger, "registered_at", "slot", "epoch"),
        *required(sa.Boolean, "reprojecting"),
        *optional(KEY, "reprojected_through"),
        *optional(text(16), "declared_as"),
        sa.PrimaryKeyConstraint("namespace_id", "attribute_key"),
    )
    op.create_table(
        "attribute_journal",
        *required(sa.Integer, "namespace_id"),
        *required(sa.BigInteger, "number"),
        *required(text(255), "attribute_key"),
        *optional(text(16), "type"),
        *required(sa.Integer, "version"),
        *required(text(1000), "actor"),
        *required(sa.BigInteger, "at"),
        *optional(text(16), "declared_as"),
        sa.PrimaryKeyConstraint("namespace_id", "number"),
    )
    index("attribute_journal", "key", "attribute_key", "number")
