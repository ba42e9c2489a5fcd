"""Gives PostgreSQL an index of the runs that are neither running nor completed, by type and status."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    if op.get_bind().dialect.name == "postgresql":
        op.create_index(
            "executions_by_type_and_status",
            "executions",
            ["namespace_id", "workflow_type", "status", "start_order", "execution_key"],
            postgresql_where=sa.text("status NOT IN ('RUNNING', 'COMPLETED')"),
        )
