"""Compiles a statement once for each shape of query, and fills in the values of each request.

Building and compiling a page's statement costs SQLAlchemy several times what the database takes to run it.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec
import sqlalchemy as sa

from ...core.fields import Field, StepField
from ...core.query import Age, And, Compare, Filter, Not, Operand, Operator, Or, Related, Subject, stored
from ..dialects.sql import PLAIN_TEXT, SqlDialect

Statement = sa.Select[*tuple[Any, ...]] | sa.Insert | sa.Update | sa.Delete

_FEW_VALUES = (Field.STATUS, Field.WORKFLOW_TYPE, StepField.STATUS)


class Slot(msgspec.Struct, frozen=True):
    """Stands where a request's value will go: the one at this index, perhaps changed on the way."""

    index: int
    change: Callable[[Any], Any] | None = None


def parameter(
    operand: object, like: sa.ColumnElement[Any], change: Callable[[Any], Any] | None = None
) -> sa.ColumnElement[Any]:
    """An operand or a slot for one, as a parameter of the same type as `like`."""
    if isinstance(operand, Slot):
        return sa.literal(Slot(operand.index, change), like.type)
    value = stored(cast(Operand, operand))
    return sa.literal(change(value) if change else value, like.type)


def parameter_list(operands: Sequence[Operand], like: sa.ColumnElement[Any]) -> sa.BindParameter[Any]:
    """Operands or their slots as one parameter, which compiles many times faster than one for each."""
    return sa.bindparam(None, list(map(stored, operands)), like.type, expanding=True)


def slot_list(like: sa.ColumnElement[Any], start: int, count: int) -> sa.BindParameter[Any]:
    slots: Any = list(map(Slot, range(start, start + count)))
    return parameter_list(slots, like)


def shape_of(node: Filter, values: list[Any]) -> Filter:
    """Replaces each operand with a slot, and appends the operand to `values`."""
    match node:
        case Compare(of, Operator.IN, (str(text),)) if of in _FEW_VALUES and PLAIN_TEXT.fullmatch(text):
            return node  # these few values are asked for again and again, so each gets its own statement
        case Compare(subject, operator, operands, ignore_case):
            slots: Any = tuple(map(Slot, range(len(values), len(values) + len(operands))))
            values += map(stored, operands)
            return Compare(shape_of_subject(subject, values), operator, slots, ignore_case)
        case And(parts) | Or(parts):
            return type(node)(tuple([shape_of(part, values) for part in parts]))
        case Not(part):
            return Not(shape_of(part, values))
        case Related(entity, where):
            return Related(entity, shape_of(where, values))
        case _:
            return node


def shape_of_subject(subject: Subject, values: list[Any]) -> Subject:
    """An age's `now` differs with each request, so it takes a slot too."""
    if not isinstance(subject, Age):
        return subject
    values.append(subject.now)
    return Age(subject.field, cast(int, Slot(len(values) - 1)))


def _filled(parameters: list[Any], slots: Sequence[tuple[int, Slot]], values: Sequence[Any]) -> list[Any]:
    filled = parameters.copy()
    for at, slot in slots:
        filled[at] = slot.change(values[slot.index]) if slot.change else values[slot.index]
    return filled


class Compiled:
    def __init__(
        self,
        dialect: SqlDialect,
        statement: Statement,
        has_one_plan: bool = False,
        position: range = range(0),
    ) -> None:
        """`has_one_plan` says that the same plan is best whatever goes into the slots.

        The slots in `position` hold a cursor, and the plan of a list's first page suits its later pages too.
        """
        self._dialect = dialect
        driver = dialect.sqlalchemy
        compiled = statement.compile(dialect=driver, compile_kwargs={"render_postcompile": True})
        given = compiled.params
        self.sql, self._parameters = str(compiled), [given[name] for name in compiled.positiontup or ()]
        self.has_one_plan = has_one_plan
        if has_one_plan:
            self.sql, self._parameters = dialect.for_cached_plan(self.sql, self._parameters)
        self._slots = [(at, slot) for at, slot in enumerate(self._parameters) if isinstance(slot, Slot)]
        self._planned_slots = [(at, slot) for at, slot in self._slots if slot.index not in position]
        selected = statement.selected_columns if isinstance(statement, sa.Select) else ()
        types = [column.type.dialect_impl(driver) for column in selected]
        self._width, self.gives_rows = len(types), bool(types)
        self._readers = [
            (at, reader)
            for at, type in enumerate(types)
            if not dialect.reads_exact_types and (reader := type.result_processor(driver, None))
        ]

    def parameters(self, values: Sequence[Any]) -> list[Any]:
        return _filled(self._parameters, self._slots, values)

    def for_best_plan(self, values: Sequence[Any]) -> tuple[str, list[Any], bool]:
        """Returns the SQL and its parameters, and whether the database should keep one plan for that SQL."""
        if self.has_one_plan:
            return self.sql, self.parameters(values), True
        planned = _filled(self._parameters, self._planned_slots, values)
        sql, left = self._dialect.for_repeated_request(self.sql, planned)
        slots = [(at, slot) for at, slot in enumerate(left) if isinstance(slot, Slot)]
        return sql, _filled(left, slots, values), len(slots) == len(left)

    def columns(self, rows: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
        """Transposes the driver's rows, so that the work on them stays out of Python loops."""
        columns: list[Sequence[Any]] = list(zip(*rows, strict=True)) or [()] * self._width
        for at, reader in self._readers:
            columns[at] = list(map(reader, columns[at]))
        return columns
