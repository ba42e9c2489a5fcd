"""Takes a GraphQL request through parsing, bounds, validation and authorisation, and then runs it."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import graphql
from graphql import (
    DocumentNode,
    FieldNode,
    GraphQLError,
    GraphQLObjectType,
    OperationDefinitionNode,
    OperationType,
)
from graphql.execution.values import get_variable_values
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext

from ..core.access import Grant, Permission
from ..core.errors import InvalidQuery, RunglassError, quoted
from . import bounds
from .context import Context
from .roots import schema

log = logging.getLogger(__name__)

Json = dict[str, Any]

_SCHEMA = schema._schema  # pyright: ignore[reportPrivateUsage]
_MOST_ERRORS = 50
_LONGEST_MESSAGE = 600
_LONGEST_CACHED = 8_192
# Placing an error scans the document: 50 errors after 900,000 line breaks took 12 seconds.
_LONGEST_LOCATED = 32_768
_MOST_LINES_LOCATED = 1_000


class InvalidOperation(InvalidQuery):
    """The document or its variables do not suit the schema."""

    def __init__(self, errors: Sequence[GraphQLError]) -> None:
        super().__init__(errors[0].message)
        self.errors = errors


@dataclass(frozen=True, slots=True)
class Operation:
    document: DocumentNode
    definition: OperationDefinitionNode
    root: GraphQLObjectType
    variables: Json

    @property
    def is_query(self) -> bool:
        return self.definition.operation is OperationType.QUERY

    def authorise(self, grant: Grant) -> list[str]:
        """Checks every namespace that the operation names, and returns them."""
        is_mutation = self.definition.operation is OperationType.MUTATION
        permission = Permission.ADMIN if is_mutation else Permission.READ
        named: list[str | None] = []
        for node in bounds.fields_in(self.definition.selection_set, bounds.fragments_of(self.document)):
            if field := self.root.fields.get(node.name.value):
                grant.require(permission)
                if "namespace" in field.args:
                    named += _namespaces_in(node, self.variables)
        # Those spelled out come first, so that a refusal is never hidden behind a missing name.
        return [
            grant.scope(name, permission).namespace for name in sorted(named, key=lambda name: name is None)
        ]

    async def run(self, context: Context) -> Json:
        pending = graphql.execute(  # pyright: ignore[reportUnknownMemberType]
            _SCHEMA,
            self.document,
            context_value=context,
            variable_values=self.variables,
            operation_name=self.definition.name and self.definition.name.value,
            executor_class=StrawberryGraphQLCoreExecutionContext,
        )
        result = await pending if inspect.isawaitable(pending) else pending
        answer: Json = {"data": result.data}
        if result.errors:
            answer["errors"] = [
                _formatted(error, while_running=True) for error in result.errors[:_MOST_ERRORS]
            ]
        return answer | {"extensions": {"cost": context.allowance.meter.report()}}


def _namespaces_in(node: FieldNode, variables: Json) -> list[str | None]:
    """None stands for the token's own default."""
    one, several = (bounds.argument_value(node, name, variables) for name in ("namespace", "namespaces"))
    # GraphQL takes a single value for a list of one.
    given = [one, *(cast(list[object], several) if isinstance(several, list) else [several])]
    names: list[str | None] = [name for name in given if isinstance(name, str)]
    return names if names or isinstance(several, list) else [None]


def prepare(query: str, operation_name: str | None, variables: Json | None) -> Operation:
    document = (_cached_document if len(query) <= _LONGEST_CACHED else _valid_document)(query)
    definition = graphql.get_operation_ast(document, operation_name or None)
    if definition is None:
        complaint = (
            f"There is no operation {quoted(operation_name)}" if operation_name else "Give operationName"
        )
        raise InvalidQuery(
            f"{complaint}: it must name one of the document's operations.", field="operationName"
        )
    root = _SCHEMA.get_root_type(definition.operation)
    if root is None:
        raise InvalidQuery(f"The schema has no {definition.operation.value} fields.")

    declared = definition.variable_definitions or ()
    defaults = {
        each.variable.name.value: graphql.value_from_ast_untyped(each.default_value)
        for each in declared
        if each.default_value
    }
    values = defaults | (variables or {})
    cost = bounds.Cost(bounds.fragments_of(document), values)
    if isinstance(errors := get_variable_values(_SCHEMA, declared, values, _MOST_ERRORS), list):
        raise InvalidOperation(errors)
    cost.add(root, definition.selection_set)
    return Operation(document, definition, root, values)


def _valid_document(query: str) -> DocumentNode:
    try:
        document = graphql.parse(query, max_tokens=bounds.MAX_TOKENS, allow_empty_selection_sets=False)
    except GraphQLError as error:
        raise InvalidOperation([error]) from None
    except RecursionError:
        raise InvalidQuery(f"The operation nests brackets more than {bounds.MAX_NESTING} deep.") from None
    bounds.check_document(document)
    if len(query) > _LONGEST_LOCATED or len(query.splitlines()) > _MOST_LINES_LOCATED:
        document = graphql.parse(query, no_location=True)
    if errors := graphql.validate(_SCHEMA, document, max_errors=_MOST_ERRORS):
        raise InvalidOperation(errors)
    return document


_cached_document = lru_cache(maxsize=256)(_valid_document)


def refusal(error: RunglassError) -> Json:
    """The answer to a request that was refused before it ran."""
    if isinstance(error, InvalidOperation):
        return {"errors": [_formatted(each, while_running=False) for each in error.errors]}
    return {"errors": [{"message": error.message, "extensions": {"code": error.code, **error.details}}]}


def _formatted(error: GraphQLError, while_running: bool) -> Json:
    cause = error.original_error
    if not isinstance(cause, RunglassError):
        if while_running and cause is not None and not isinstance(cause, GraphQLError):
            log.error("A resolver failed", exc_info=cause)
            cause = RunglassError("Something went wrong in Runglass. The server's log has the details.")
        else:
            cause = InvalidQuery(_shortened(error.message))
    return {**error.formatted, "message": cause.message, "extensions": {"code": cause.code, **cause.details}}


def _shortened(message: str) -> str:
    """graphql-core quotes the caller's values whole, between the place of a fault and the advice."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:half]}…{message[-half:]}"
