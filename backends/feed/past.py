"""Asks a filter of what executions were before their latest changes."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from ...core.query import Compare, Filter, Flag, HasEvent, Key, Operator
from ..dialects import Dialect
from ..namespaces import Namespace
from ..reading.compiler import Compiler, Condition, alias
from ..slots import in_pool
from ..tables import events, executions, past_executions
from ..writing.past import is_remembered, keep_past

__all__ = ["PastCompiler", "keep_past"]

_MOST_LISTED = 1_000


class PastCompiler(Compiler):
    """Compiles "this row may have matched at some time after the position `since`".

    A checked filter negates only leaves, so a leaf that errs towards true makes the whole do so.
    The side table keeps no past: `rewritten` gives, by attribute, the positions of states with another value.
    """

    def __init__(
        self,
        dialect: Dialect,
        namespace: Namespace,
        table: sa.Table,
        since: int,
        rewritten: Mapping[str, Collection[int]],
    ) -> None:
        super().__init__(dialect, namespace, table)
        self._since = since
        self._rewritten = rewritten

    def condition(self, node: Filter, negated: bool = False) -> Condition:
        match node:
            case Flag.IS_LATEST:
                return self._was_outranked() if negated else self._was_latest()
            case HasEvent(where):
                earlier = Compiler(self.dialect, self.namespace, alias(events, "earlier"))
                had = sa.exists().where(
                    self.dialect.same_execution(earlier.table, self.table),
                    earlier.table.c.position <= self.table.c.position,
                    earlier.condition(where),
                )
                return ~had.correlate(self.table) if negated else had.correlate(self.table)
            case Compare(Key(key), operator) if not (negated and operator is Operator.EXISTS):
                test = super().condition(node, negated)
                if definition := self.namespace.registry.definitions.get(key):
                    test |= ~self.is_fresh(definition)
                    if not in_pool(definition) and (positions := self._rewritten.get(key)):
                        test |= self._is_at(positions)
                return self.has_raw(key) & test
            case _:
                return super().condition(node, negated)

    def changed_standing(self, sent_through: int) -> Condition:
        """The row itself has been sent, but a sibling that has not may have changed whether it is latest."""
        sibling = alias(executions, "settled")
        known = (sibling.c.ranked_at <= self._since) | (sibling.c.position <= sent_through)
        changed = self._was_outranked() if is_remembered(self.namespace, self._since) else sa.true()
        return (self.table.c.position <= sent_through) & ~self._outranked_by_another(sibling, known) & changed

    def _is_at(self, positions: Collection[int]) -> Condition:
        if len(positions) > _MOST_LISTED:
            return self.table.c.position <= max(positions)
        # Written out, as every test would otherwise repeat them as parameters.
        written = sa.bindparam(None, list(positions), sa.BigInteger, expanding=True, literal_execute=True)
        return self.table.c.position.in_(written)

    def _was_latest(self) -> Condition:
        sibling = alias(executions, "settled")
        all_along = (sibling.c.ranked_at <= self._since) | (sibling.c.ranked_at <= self.table.c.position)
        return ~self._outranked_by_another(sibling, all_along)

    def _was_outranked(self) -> Condition:
        present, past = alias(executions, "sibling"), alias(past_executions, "sibling")
        in_the_past = self._outranked_by_another(past, past.c.replaced_at > self._since)
        return self._outranked_by_another(present, sa.true()) | in_the_past

    def _outranked_by_another(self, sibling: sa.FromClause, when: Condition) -> Condition:
        """An earlier state of the row itself may rank above it, and is no sibling."""
        return self.is_outranked_by(sibling, sibling.c.execution_key != self.table.c.execution_key, when)
