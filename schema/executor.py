"""Runs a plan a column at a time: each field is completed for all of its parents at once.

A failure is stored in place of its value. A second pass then works out paths and propagates nulls.
An answer without failures skips that pass.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from typing import Any

import msgspec
from graphql import GraphQLError, located_error
from graphql.execution.values import VariableValues

from ..core.columnar import are_parts, columns_of, joined, total_length
from ..core.errors import RunglassError, TooLarge
from . import bounds
from .context import Context
from .errors import MOST_ERRORS
from .plan import PlannedField, Resolver, Selection, Variants

# Parents are resolved in batches. Between batches, the executor yields to other requests every 20 ms.
_MOST_AWAITED = 2_000
_MOST_CALLED = 100
_TURN_SECONDS = 0.02


class Call(msgspec.Struct):
    """What a field's resolver is given. It is the same for each parent, and each run of the operation."""

    arguments: dict[str, Any]
    node_fields: frozenset[str]  # those that are selected on a connection's nodes
    query: Any = None  # the translation of the arguments, once the resolver has made it


class PlannedInfo(msgspec.Struct, frozen=True):
    """Stands in for Strawberry's `Info`."""

    context: Context
    call: Call


@dataclass(frozen=True, slots=True, eq=False)
class _Failed:
    error: Exception


_ABSENT = {type(None), _Failed}


class _Propagated(Exception):
    pass


class Executor:
    def __init__(self, context: Context, variables: VariableValues, calls: dict[Resolver, Call]) -> None:
        """`calls` belongs to the operation, which runs again for each message or repeated request."""
        self._calls = calls
        self._context = context
        self._variables = variables
        self._has_failed = False
        self._values = self._characters = 0
        self._turn_ends_at = time.monotonic() + _TURN_SECONDS
        self.errors: list[GraphQLError] = []

    async def run(self, plan: Selection, root: object) -> object:
        """Fields run one after another, as a request has one connection to each database anyway."""
        try:
            (data,) = await self._objects(plan, [root])
        except RunglassError as error:  # it concerns the whole answer, and not one field
            self.errors.append(located_error(error))
            return None
        if not self._has_failed:
            return data
        try:
            return self._finish_object(plan, data, [])
        except _Propagated:
            return None

    async def _objects(self, selection: Selection | Variants, sources: Sequence[Any]) -> list[Any]:
        if isinstance(selection, Variants):
            return await self._mixed_objects(selection, sources)
        columns: list[Sequence[Any]] = []
        loaded = columns_of(sources)
        for field in selection.fields:
            if isinstance(field.get, Resolver):
                values = await self._resolve_batches(field, field.get, sources)
            else:
                values = self._counted(field, loaded.get(field.name) or list(map(field.get, sources)))
            if field.selection or (field.serialise and field.is_list):
                values = await self._nested(field, values)
            elif field.serialise:
                values = self._serialised(field, values)
            columns.append(values)
        return list(map(selection.build, *columns)) if columns else [selection.build() for _ in sources]

    async def _mixed_objects(self, variants: Variants, sources: Sequence[Any]) -> list[Any]:
        """Completes the sources of each class together, so that their reads are still batched."""
        by_class = defaultdict[type, list[Any]](list)
        for source in sources:
            by_class[source.__class__].append(source)
        built = {
            kind: iter(await self._objects(variants.for_source(some[0]), some))
            for kind, some in by_class.items()
        }
        return [next(built[source.__class__]) for source in sources]

    async def _resolve_batches(
        self, field: PlannedField, resolver: Resolver, sources: Sequence[Any]
    ) -> Sequence[Any]:
        batches: list[Sequence[Any]] = []
        most = _MOST_AWAITED if resolver.is_async else _MOST_CALLED
        for start in range(0, len(sources), most):
            if start and not resolver.is_async and self._context.request_budget.seconds_left < 0:
                raise self._context.request_budget.meter.overdue()  # no database is there to notice
            some = sources if len(sources) <= most else sources[start : start + most]
            batches.append(self._counted(field, await self._resolved(field, resolver, some)))
            if time.monotonic() > self._turn_ends_at:
                await asyncio.sleep(0)
                self._turn_ends_at = time.monotonic() + _TURN_SECONDS
        return batches[0] if len(batches) == 1 else list(chain.from_iterable(batches))

    def _counted(self, field: PlannedField, values: Sequence[Any]) -> Sequence[Any]:
        """`bounds.Cost` could not know the length of a text, or of a list that has no pages."""
        self._characters += len(field.key) * len(values)
        if field.is_list and field.selection:  # in advance, so that no more of them are made
            self._values += total_length(values) * len(field.selection.fields)
        elif not (field.selection or field.serialise):
            texts = chain.from_iterable(filter(length_hint, values)) if field.is_list else values
            self._characters += sum(map(length_hint, texts))  # 0 for a null, a bool or a failure
        if self._values > bounds.MAX_VALUES or self._characters > bounds.MAX_ANSWER_CHARACTERS:
            raise TooLarge(
                f"The answer has more than {bounds.MAX_VALUES:,} values or {bounds.MAX_ANSWER_CHARACTERS:,} "
                "characters. Lower `first`, or give `attributes` its `keys`."
            )
        return values

    async def _resolved(
        self, field: PlannedField, resolver: Resolver, sources: Sequence[Any]
    ) -> Sequence[Any]:
        try:
            if resolver not in self._calls:
                self._calls[resolver] = Call(resolver.arguments(self._variables), field.names_beneath)
        except GraphQLError as error:
            return [self._failed(error)] * len(sources)
        if resolver.takes_only_parent:
            with suppress(Exception):  # the slower path below repeats a failure and records it
                return list(map(resolver.function, sources))
        arguments = self._calls[resolver].arguments.copy()
        if resolver.info_name:
            arguments[resolver.info_name] = PlannedInfo(self._context, self._calls[resolver])
        if resolver.takes_all_parents:
            return await self._answers(resolver, arguments, sources)
        if not resolver.is_async:
            return [self._called(resolver, arguments, source) for source in sources]
        if len(sources) == 1:
            return await self._answers(resolver, arguments, sources)
        # Together, so that loaders can batch them.
        each = await asyncio.gather(*(self._answers(resolver, arguments, [source]) for source in sources))
        return list(chain.from_iterable(each))

    def _called(self, resolver: Resolver, arguments: dict[str, Any], source: Any) -> Any:
        try:
            return resolver.call(source, arguments)
        except Exception as error:
            return self._failed(error)

    async def _answers(
        self, resolver: Resolver, arguments: dict[str, Any], sources: Sequence[Any]
    ) -> Sequence[Any]:
        """Makes one call, for the one source or for all. Each answer may be an error."""
        try:
            answer = resolver.call(sources if resolver.takes_all_parents else sources[0], arguments)
            if resolver.is_async:
                answer = await answer
        except Exception as error:
            return [self._failed(error)] * len(sources)
        if are_parts(answer):  # they hold no error
            return answer
        answers = answer if resolver.takes_all_parents else [answer]
        if refusal := resolver.refusal:
            answers = [each if isinstance(each, Exception) else refusal(each) or each for each in answers]
        return [self._failed(each) if isinstance(each, Exception) else each for each in answers]

    async def _nested(
        self, field: PlannedField, values: Sequence[Any], are_lists: bool = True
    ) -> Sequence[Any]:
        if field.selection and are_lists and len(values) == 1 and columns_of(values[0]):
            return [await self._objects(field.selection, values[0])]
        if field.selection and not are_lists and columns_of(values):  # it has no null
            return await self._objects(field.selection, values)
        present = values
        if not are_parts(values) and not _ABSENT.isdisjoint(map(type, values)):
            present = [value for value in values if type(value) not in _ABSENT]
        if not present:
            return values
        if field.is_list and are_lists:
            lists = joined(present)
            items = await self._nested(field, lists.whole, are_lists=False)
            done = list(map(items.__getitem__, lists.spans))
        elif field.selection:
            done = await self._objects(field.selection, present)
        else:
            done = self._serialised(field, present)
        if len(done) == len(values):
            return done
        filling = iter(done)
        return [value if type(value) in _ABSENT else next(filling) for value in values]

    def _serialised(self, field: PlannedField, values: Sequence[Any]) -> list[Any]:
        serialise: Any = field.serialise
        if not self._has_failed:
            try:
                if field.is_required:
                    return list(map(serialise, values))
                return [None if value is None else serialise(value) for value in values]
            except Exception:
                self._has_failed = True
        serialised: list[Any] = []
        for value in values:
            try:
                serialised.append(value if type(value) in _ABSENT else serialise(value))
            except Exception as error:
                serialised.append(self._failed(error))
        return serialised

    def _failed(self, error: Exception) -> _Failed:
        self._has_failed = True
        if isinstance(error, RunglassError):  # it is not logged, and its frames would be kept for each parent
            error.__traceback__ = None
        return _Failed(error)

    def _finish_object(
        self, selection: Selection | Variants, built: msgspec.Struct, path: list[str | int]
    ) -> object:
        if isinstance(selection, Variants):
            selection = selection.for_built(built)
        return {
            field.key: self._finish(field, value, [*path, field.key], is_item=False)
            for field, value in zip(selection.fields, msgspec.structs.astuple(built), strict=True)
        }

    def _finish(self, field: PlannedField, value: Any, path: list[str | int], is_item: bool) -> object:
        try:
            if isinstance(value, _Failed):
                if len(self.errors) < MOST_ERRORS:  # locating an error scans the document
                    self.errors.append(located_error(value.error, field.nodes, path))
                raise _Propagated
            if value is not None and field.is_list and not is_item:
                return [self._finish(field, item, [*path, at], is_item=True) for at, item in enumerate(value)]
            if value is not None and field.selection:
                return self._finish_object(field.selection, value, path)
            return value
        except _Propagated:
            if field.items_are_required if is_item else field.is_required:
                raise
            return None
