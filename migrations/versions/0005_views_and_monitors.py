"""Saved views, monitors, alerts, undelivered notices and named leases.

MySQL commits each DDL statement by itself, so every step here can be repeated after a kill.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql
from sqlalchemy.types import TypeEngine

revision = "0005"
down_revision = "0004"


def text(size: int | None = None) -> TypeEngine[str]:
    binary: TypeEngine[Any] = mysql.LONGBLOB() if size is None else sa.VARBINARY(size)
    return sa.Text().with_variant(sa.Text(collation="C"), "postgresql").with_variant(binary, "mysql")


def create(table: str, **types: TypeEngine[Any]) -> None:
    """The first column is the key within a namespace."""
    op.create_table(
        table,
        sa.Column("namespace_id", sa.Integer, nullable=False),
        *(sa.Column(name, type, nullable=False) for name, type in types.items()),
        sa.PrimaryKeyConstraint("namespace_id", next(iter(types))),
        if_not_exists=True,
    )


def upgrade() -> None:
    name, number, flag = text(255), sa.BigInteger(), sa.Boolean()
    create("saved_views", name=name, content=text())
    create("monitors", name=name, due_at=number, content=text())
    create("alerts", number=number, monitor=name, is_firing=flag, is_settled=flag, content=text())
    create(
        "notices",
        number=number,
        channel=name,
        monitor=name,
        attempts=sa.Integer(),
        due_at=number,
        content=text(),
    )
    create("leases", name=name, leased_to=text(32), leased_until=number)
    for index, table, columns in (
        ("monitors_by_due_at", "monitors", ["due_at"]),
        ("alerts_by_monitor", "alerts", ["namespace_id", "monitor", "is_settled", "number"]),
        ("notices_by_due_at", "notices", ["due_at"]),
    ):
        if not sa.inspect(op.get_bind()).has_index(table, index):  # MySQL has no IF NOT EXISTS for an index
            op.create_index(index, table, columns)
