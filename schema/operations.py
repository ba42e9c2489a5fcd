"""Checks an operation and its variables against the limits, authorises it and runs it."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import graphql
import msgspec
from graphql import GraphQLError, GraphQLSchema, OperationType
from graphql.execution.values import VariableValues, get_variable_values

from ..core.access import Grant
from . import bounds
from .authorisation import authorise
from .context import Context
from .documents import SCHEMA, Document, document_cache
from .errors import MOST_ERRORS, InvalidOperation, Json, formatted
from .executor import Call, Executor
from .plan import Resolver, Selection

_LONGEST_SMALL = 8_192
_MOST_SMALL_VALUES = 2_000

_cached_document = document_cache()
# More threads would compete with the event loop for the GIL. This one must not use the shared cache.
_for_large_operations = ThreadPoolExecutor(1, "large-operations")


@dataclass(slots=True, eq=False)
class Operation:
    document: Document
    variables: Json  # as given
    coerced: VariableValues
    argument_values: int
    _selection: Selection | None = None  # kept, since `_calls` goes by the identity of its resolvers
    _calls: dict[Resolver, Call] = field(default_factory=dict[Resolver, Call])
    _authorised: dict[Grant, list[str]] = field(default_factory=dict[Grant, list[str]])

    @property
    def kind(self) -> OperationType:
        return self.document.definition.operation

    def authorise(self, grant: Grant) -> list[str]:
        """Checks every namespace and pattern that the operation names, and returns them."""
        if (named := self._authorised.get(grant)) is None:
            named = self._authorised[grant] = authorise(self.document, self.variables, grant)
        return named

    def arguments(self) -> tuple[str, dict[str, Any]]:
        """Returns the Python name and arguments of a subscription's one root field."""
        (root,) = self._plan().fields
        try:
            return root.name, root.get.arguments(self.coerced) if isinstance(root.get, Resolver) else {}
        except GraphQLError as error:
            raise InvalidOperation([error]) from None

    async def run(self, context: Context, root_value: object = None) -> Json:
        """The data in the result may hold msgspec structs as well as dictionaries."""
        executor = Executor(context, self.coerced, {} if self.document.introspects else self._calls)
        if not self.document.introspects:
            return self._answer(await executor.run(self._plan(), root_value), executor.errors, context)
        # graphql-core's executor has none of our limits, so it runs only the introspection fields.
        try:
            keys, introspection, plan = self.document.split_introspection(self.coerced)
        except GraphQLError as error:  # a directive was given null
            raise InvalidOperation([error]) from None
        described = graphql.execute_sync(self.document.schema, introspection, variable_values=self.variables)  # pyright: ignore[reportUnknownMemberType]
        planned = msgspec.to_builtins(await executor.run(plan, None))
        found = None if planned is None or described.data is None else planned | described.data
        data = found and {key: found[key] for key in keys}
        return self._answer(data, [*(described.errors or ()), *executor.errors], context)

    def _answer(self, data: object, errors: Sequence[GraphQLError], context: Context) -> Json:
        answer: Json = {"data": data}
        if errors:
            answer["errors"] = [formatted(error, while_running=True) for error in errors[:MOST_ERRORS]]
        if self.kind is not OperationType.SUBSCRIPTION:
            answer["extensions"] = {"cost": context.request_budget.meter.report()}
        return answer

    def _plan(self) -> Selection:
        try:
            self._selection = self._selection or self.document.plan(self.coerced)
        except GraphQLError as error:  # a directive was given null
            raise InvalidOperation([error]) from None
        return self._selection


async def prepare_async(
    query: str, operation_name: str | None, variables: Json | None, schema: GraphQLSchema = SCHEMA
) -> Operation:
    """A large operation takes up to half a second, which other requests should not have to wait for."""
    if len(query) <= _LONGEST_SMALL and bounds.json_size(variables, depth=-1) <= _MOST_SMALL_VALUES:
        return prepare(query, operation_name, variables, schema)
    return await asyncio.get_running_loop().run_in_executor(
        _for_large_operations, lambda: _with_variables(Document(query, operation_name, schema), variables)
    )


def prepare(
    query: str, operation_name: str | None, variables: Json | None, schema: GraphQLSchema = SCHEMA
) -> Operation:
    return _with_variables(_cached_document(query, operation_name, schema), variables)


def _with_variables(document: Document, variables: Json | None) -> Operation:
    values = document.values(variables or {})
    sizes = bounds.variable_sizes(values)
    coerced = get_variable_values(
        document.schema, document.definition.variable_definitions or (), values, MOST_ERRORS
    )
    if isinstance(coerced, list):
        raise InvalidOperation(coerced)
    return Operation(document, values, coerced, document.check_cost(values, sizes))
