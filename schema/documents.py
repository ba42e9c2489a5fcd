"""Parses, bounds and validates a document, and keeps what can be worked out without its variables."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import graphql
from graphql import DirectiveNode, DocumentNode, GraphQLError, VariableNode, Visitor
from graphql.execution.values import VariableValues

from ..core.errors import InvalidQuery, quoted
from ..core.memo import Memo
from . import bounds
from .errors import MOST_ERRORS, InvalidOperation
from .plan import Planner, Selection
from .roots import schema

SCHEMA = schema._schema  # pyright: ignore[reportPrivateUsage]

_LONGEST_CACHED = 8_192
_MOST_VARIANTS = 16
# Placing an error scans the document: 50 errors after 900,000 line breaks took 12 seconds.
_LONGEST_LOCATED = 32_768
_MOST_LINES_LOCATED = 1_000


class Document:
    """One operation of a valid document."""

    def __init__(self, query: str, operation_name: str | None) -> None:
        self.syntax = _validated(query)
        definition = graphql.get_operation_ast(self.syntax, operation_name or None)
        if definition is None:
            complaint = (
                f"There is no operation {quoted(operation_name)}" if operation_name else "Give operationName"
            )
            raise InvalidQuery(
                f"{complaint}: it must name one of the document's operations.", field="operationName"
            )
        root = SCHEMA.get_root_type(definition.operation)
        if root is None:
            raise InvalidQuery(f"The schema has no {definition.operation.value} fields.")
        self.definition, self.root = definition, root
        self._fragments = bounds.fragments_of(self.syntax)
        self.root_fields = list(bounds.fields_in(definition.selection_set, self._fragments))
        self.introspects = any(node.name.value in ("__schema", "__type") for node in self.root_fields)
        self.defaults = {
            each.variable.name.value: graphql.value_from_ast_untyped(each.default_value)
            for each in definition.variable_definitions or ()
            if each.default_value
        }
        self._switches = _variables_of_directives(self.syntax)
        self._plans = Memo[Hashable, Selection](_MOST_VARIANTS)
        self._affordable = Memo[Hashable, None](_MOST_VARIANTS)

    def plan(self, variables: VariableValues) -> Selection:
        switches = tuple(map(variables.coerced.get, self._switches))
        return self._plans.get(
            switches,
            lambda: Planner(SCHEMA, self.syntax, self.definition, variables).plan(self.root),
        )

    def check_cost(self, variables: dict[str, Any], sizes: dict[str, int]) -> None:
        """The cost depends only on each variable's size and type, and on the values of the numbers."""
        kinds = tuple(
            each if isinstance(each, int | float) else each.__class__ for each in variables.values()
        )
        self._affordable.get(
            (*sizes.items(), kinds),
            lambda: bounds.Cost(self._fragments, variables, sizes).add(
                self.root, self.definition.selection_set
            ),
        )


_cached_document = lru_cache(maxsize=256)(Document)


def document_of(query: str, operation_name: str | None) -> Document:
    return (_cached_document if len(query) <= _LONGEST_CACHED else Document)(query, operation_name)


def _validated(query: str) -> DocumentNode:
    try:
        document = graphql.parse(query, max_tokens=bounds.MAX_TOKENS, allow_empty_selection_sets=False)
    except GraphQLError as error:
        raise InvalidOperation([error]) from None
    except RecursionError:
        raise InvalidQuery(f"The operation nests brackets more than {bounds.MAX_NESTING} deep.") from None
    bounds.check_document(document)
    if len(query) > _LONGEST_LOCATED or len(query.splitlines()) > _MOST_LINES_LOCATED:
        document = graphql.parse(query, no_location=True)
    if errors := graphql.validate(SCHEMA, document, max_errors=MOST_ERRORS):
        raise InvalidOperation(errors)
    return document


def _variables_of_directives(document: DocumentNode) -> list[str]:
    names: set[str] = set()

    class Collector(Visitor):
        def enter_directive(self, node: DirectiveNode, *_: object) -> None:
            values = (argument.value for argument in node.arguments or ())
            names.update(value.name.value for value in values if isinstance(value, VariableNode))

    graphql.visit(document, Collector())
    return sorted(names)
