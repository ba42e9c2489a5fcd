"""Moves a namespace to a new placement, in steps that any process can repeat or carry on from.

Every store that takes part gets a row at the new epoch, with an empty range if it is only an origin. The
first old shard decides: the move has begun, is abandoned or is final when that store says so. The others
follow, so no step needs a transaction across stores.
"""

from .commands import abort, move

__all__ = ["abort", "move"]
