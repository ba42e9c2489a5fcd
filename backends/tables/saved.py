"""The tables of saved views, monitors and what monitors produce. A namespace's first shard holds them."""

import sqlalchemy as sa

from ...core.limits import MAX_KEY_BYTES
from .columns import exact_text, index, required
from .declarations import Declaration, OnMove, OnPurge, Owner, declare

_MOVED = Declaration(Owner.NAMESPACE, OnMove.FIRST_SHARD, OnPurge.KEEP)

views = declare(
    "saved_views",
    _MOVED,
    required("name", exact_text(MAX_KEY_BYTES)),
    required("content", exact_text()),
    key=["name"],
)

monitors = declare(
    "monitors",
    _MOVED,
    required("name", exact_text(MAX_KEY_BYTES)),
    required("due_at", sa.BigInteger),
    required("content", exact_text()),
    sa.Index("monitors_by_due_at", "due_at"),
    key=["name"],
)

alerts = declare(
    "alerts",
    _MOVED,
    required("number", sa.BigInteger),
    required("monitor", exact_text(MAX_KEY_BYTES)),
    required("is_firing", sa.Boolean),
    required("is_settled", sa.Boolean),
    required("content", exact_text()),
    index("alerts", "monitor", "monitor", "is_settled", "number"),
    key=["number"],
)

# This holds each notice, once for each channel, until that channel has taken it.
notices = declare(
    "notices",
    _MOVED,
    required("number", sa.BigInteger),
    required("channel", exact_text(MAX_KEY_BYTES)),
    required("monitor", exact_text(MAX_KEY_BYTES)),
    required("attempts", sa.Integer),
    required("due_at", sa.BigInteger),
    required("content", exact_text()),
    sa.Index("notices_by_due_at", "due_at"),
    key=["number"],
)

# A row is here while some process evaluates a monitor or delivers to a channel, or until a session that was
# signed out would have expired.
leases = declare(
    "leases",
    Declaration(Owner.NAMESPACE, OnMove.DROP, OnPurge.KEEP),
    required("name", exact_text(MAX_KEY_BYTES)),
    required("leased_to", exact_text(32)),
    required("leased_until", sa.BigInteger),
    key=["name"],
)
