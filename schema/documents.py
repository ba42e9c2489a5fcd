"""Parses, bounds and validates a document, and caches what does not depend on its variables."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

import graphql
from cachetools import FIFOCache, cached
from graphql import (
    DirectiveNode,
    DocumentNode,
    FieldNode,
    GraphQLError,
    GraphQLObjectType,
    GraphQLSchema,
    OperationDefinitionNode,
    SelectionSetNode,
    VariableNode,
    Visitor,
)
from graphql.execution.collect_fields import FragmentDetails, collect_fields
from graphql.execution.values import VariableValues

from ..core.errors import InvalidQuery, quoted
from . import bounds, roots
from .errors import MOST_ERRORS, InvalidOperation
from .plan import Planner, Selection

SCHEMA = roots.schema._schema  # pyright: ignore[reportPrivateUsage]  # Strawberry has no public way to it

_MOST_VARIANTS = 16
# Finding an error's line scans the document: 50 errors after 900,000 line breaks took 12 seconds.
_LONGEST_LOCATED = 32_768
_MOST_LINES_LOCATED = 1_000


class Document:
    """One operation of a valid document."""

    def __init__(self, query: str, name: str | None, schema: GraphQLSchema) -> None:
        self.schema = schema
        self.syntax, size = _validated(query, schema)
        definition = graphql.get_operation_ast(self.syntax, name or None)
        if definition is None:
            problem = f"There is no operation {quoted(name)}" if name else "Give operationName"
            message = f"{problem}: it must name one of the document's operations."
            raise InvalidQuery(message, field="operationName")
        root = schema.get_root_type(definition.operation)
        if root is None:
            raise InvalidQuery(f"The schema has no {definition.operation.value} fields.")
        self.definition, self.root = definition, root
        self._fragments = bounds.fragments_of(self.syntax)
        self.root_fields = list(bounds.fields_in(definition.selection_set, self._fragments))
        self.introspects = any(node.name.value in bounds.INTROSPECTION for node in self.root_fields)
        self._declared = [each.variable.name.value for each in definition.variable_definitions or ()]
        self._defaults = {
            each.variable.name.value: graphql.value_from_ast_untyped(each.default_value)
            for each in definition.variable_definitions or ()
            if each.default_value
        }
        self._switches = _variables_of_directives(self.syntax)
        self._plans = FIFOCache[Hashable, Selection](_MOST_VARIANTS)
        self._cost_checked = FIFOCache[Hashable, int](_MOST_VARIANTS)
        # The weight estimates the most memory that it can hold, in units of 512 bytes.
        plans = min(_MOST_VARIANTS, 3 ** len(self._switches))
        if any(_is_abstract(root, node) for node in self.root_fields):
            plans *= 4  # one selection for each type of node
        self.weight = 50 + len(query) // 64 + size.tokens + 4 * size.selections * plans

    def values(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Keeps only the declared variables, because other names would end up in cache keys."""
        return self._defaults | {name: given[name] for name in self._declared if name in given}

    def plan(self, variables: VariableValues) -> Selection:
        switches = tuple(map(variables.coerced.get, self._switches))
        if switches not in self._plans:
            self._plans[switches] = Planner(self.schema, self.syntax, self.definition, variables).plan(
                self.root
            )
        return self._plans[switches]

    def split_introspection(self, variables: VariableValues) -> tuple[list[str], DocumentNode, Selection]:
        """Returns the root's response keys, a document of its introspection, and a plan for the rest."""
        fragments = {name: FragmentDetails(node) for name, node in self._fragments.items()}
        grouped = collect_fields(
            self.schema, fragments, variables, self.root, self.definition
        ).grouped_field_set
        nodes = [details.node for same in grouped.values() for details in same]

        def only(introspection: bool) -> OperationDefinitionNode:
            kept = tuple(node for node in nodes if (node.name.value in bounds.INTROSPECTION) == introspection)
            return replace(self.definition, selection_set=SelectionSetNode(selections=kept))

        return (
            list(grouped),
            DocumentNode(definitions=(only(introspection=True), *self._fragments.values())),
            Planner(self.schema, self.syntax, only(introspection=False), variables).plan(self.root),
        )

    def check_cost(self, variables: dict[str, Any], sizes: dict[str, int]) -> int:
        """Returns how many values the arguments hold in all.

        The cost depends only on each variable's size and type, and on the values of the numbers.
        """
        kinds = tuple(
            each if isinstance(each, int | float) else each.__class__ for each in variables.values()
        )
        if (key := (*sizes.items(), kinds)) not in self._cost_checked:
            cost = bounds.Cost(self.schema, self._fragments, variables, sizes)
            cost.add(self.root, self.definition.selection_set)
            self._cost_checked[key] = cost.argument_values
        return self._cost_checked[key]


def document_cache(max_weight: int = 100_000) -> Callable[[str, str | None, GraphQLSchema], Document]:
    """Tenants can share the cache, because a document depends only on its text."""
    return cached(FIFOCache[Hashable, Document](max_weight, attrgetter("weight")))(Document)


def _validated(query: str, schema: GraphQLSchema) -> tuple[DocumentNode, bounds.Size]:
    try:
        document = graphql.parse(query, max_tokens=bounds.MAX_TOKENS, allow_empty_selection_sets=False)
    except GraphQLError as error:
        raise InvalidOperation([error]) from None
    except RecursionError:
        raise InvalidQuery(f"The operation nests brackets more than {bounds.MAX_NESTING} deep.") from None
    size = bounds.check_document(document)
    if len(query) > _LONGEST_LOCATED or len(query.splitlines()) > _MOST_LINES_LOCATED:
        document = graphql.parse(query, no_location=True)
    if errors := graphql.validate(schema, document, max_errors=MOST_ERRORS):
        raise InvalidOperation(errors)
    return document, size


def _is_abstract(parent: GraphQLObjectType, node: FieldNode) -> bool:
    field = parent.fields.get(node.name.value)
    return field is not None and graphql.is_abstract_type(graphql.get_named_type(field.type))


def _variables_of_directives(document: DocumentNode) -> list[str]:
    names: set[str] = set()

    class Collector(Visitor):
        def enter_directive(self, node: DirectiveNode, *_: object) -> None:
            values = (argument.value for argument in node.arguments or ())
            names.update(value.name.value for value in values if isinstance(value, VariableNode))

    graphql.visit(document, Collector())
    return sorted(names)
