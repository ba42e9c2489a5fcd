"""Compiles an operation's selections, once, into a plan of plain reads and resolver calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from operator import attrgetter
from typing import Any, cast

import msgspec
from graphql import (
    DocumentNode,
    FieldNode,
    GraphQLBoolean,
    GraphQLEnumType,
    GraphQLField,
    GraphQLFloat,
    GraphQLID,
    GraphQLInterfaceType,
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLSchema,
    GraphQLString,
    GraphQLUnionType,
    OperationDefinitionNode,
    get_named_type,
)
from graphql.execution.collect_fields import (
    FragmentDetails,
    GroupedFieldSet,
    collect_fields,
    collect_subfields,
)
from graphql.execution.values import VariableValues

from . import bounds
from .arguments import compile_arguments, definition_of, nullable_of
from .batching import BATCHED, Function
from .completeness import Refusal, refusal_for


@dataclass(frozen=True, slots=True, eq=False)
class Resolver:
    function: Callable[..., Any]
    is_async: bool
    takes_self: bool
    takes_only_parent: bool
    takes_all_parents: bool  # see `batching.py`
    parent_name: str | None
    info_name: str | None
    arguments: Callable[[VariableValues], dict[str, Any]]
    refusal: Refusal | None = None

    def call(self, parent: object, arguments: dict[str, Any]) -> Any:
        if self.parent_name:
            arguments[self.parent_name] = parent
        return self.function(parent, **arguments) if self.takes_self else self.function(**arguments)


@dataclass(frozen=True, slots=True)
class PlannedField:
    key: str
    name: str  # in Python
    nodes: list[FieldNode]
    is_required: bool
    is_list: bool
    items_are_required: bool
    get: Resolver | Callable[[Any], Any]
    serialise: Callable[[Any], Any] | None  # None for a leaf that is already JSON, and for an object
    selection: "Selection | Variants | None"
    names_beneath: frozenset[str]  # the fields selected on each of a connection's nodes


@dataclass(frozen=True, slots=True)
class Selection:
    fields: Sequence[PlannedField]
    build: type[msgspec.Struct]  # its members are the fields, under their response keys


@dataclass(frozen=True, slots=True)
class Variants:
    """The selection on an interface or a union: one for each of its object types."""

    by_type: Sequence[tuple[GraphQLObjectType, Selection]]

    @property
    def fields(self) -> Sequence[PlannedField]:
        """Those of the widest variant, for estimates."""
        return max((selection.fields for _, selection in self.by_type), key=len)

    def for_source(self, source: object) -> Selection:
        return next(selection for type, selection in self.by_type if cast(Any, type).is_type_of(source, None))

    def for_built(self, built: object) -> Selection:
        return next(selection for _, selection in self.by_type if selection.build is built.__class__)


class Planner:
    """The variables matter only to `@skip` and `@include`."""

    def __init__(
        self,
        schema: GraphQLSchema,
        document: DocumentNode,
        operation: OperationDefinitionNode,
        variables: VariableValues,
    ) -> None:
        fragments = {name: FragmentDetails(node) for name, node in bounds.fragments_of(document).items()}
        self._shared = (schema, fragments, variables)
        self._operation = operation

    def plan(self, root: GraphQLObjectType) -> Selection:
        return self._selection(root, collect_fields(*self._shared, root, self._operation).grouped_field_set)

    def _selection(self, parent: GraphQLObjectType, grouped: GroupedFieldSet) -> Selection:
        members = {f"field_{index}": key for index, key in enumerate(grouped)}
        build = msgspec.defstruct(parent.name, list(members), rename=members, gc=False)
        return Selection([self._field(parent, key, grouped) for key in grouped], build)

    def _field(self, parent: GraphQLObjectType, key: str, grouped: GroupedFieldSet) -> PlannedField:
        nodes = [details.node for details in grouped[key]]
        if (name := nodes[0].name.value) == "__typename":
            return PlannedField(
                key, name, nodes, True, False, False, lambda _: parent.name, None, None, frozenset()
            )
        field = parent.fields[name]
        definition, named = definition_of(field), cast(object, get_named_type(field.type))
        unwrapped = nullable_of(field.type)
        item: object = getattr(unwrapped, "of_type", None)
        get = _resolver(field, nodes[0]) if definition.base_resolver else attrgetter(definition.python_name)

        def beneath(type: GraphQLObjectType) -> Selection:
            fields = collect_subfields(*self._shared, self._operation, type, grouped[key])
            return self._selection(type, fields.grouped_field_set)

        selection = None
        if isinstance(named, GraphQLInterfaceType | GraphQLUnionType):
            selection = Variants(
                [(type, beneath(type)) for type in self._shared[0].get_possible_types(named)]
            )
        elif isinstance(named, GraphQLObjectType):
            selection = beneath(named)
            if isinstance(get, Resolver) and "freshness" in named.fields:
                get = replace(get, refusal=refusal_for(set(_paths(selection))))
        return PlannedField(
            key,
            definition.python_name,
            nodes,
            is_required=isinstance(field.type, GraphQLNonNull),
            is_list=isinstance(unwrapped, GraphQLList),
            items_are_required=isinstance(item, GraphQLNonNull),
            get=get,
            serialise=None if selection else _serialiser(named),
            selection=selection,
            names_beneath=_node_fields(selection),
        )


def _resolver(field: GraphQLField, node: FieldNode) -> Resolver:
    declared = definition_of(field).base_resolver
    function: Function = getattr(declared.wrapped_func, "__func__", declared.wrapped_func)
    return Resolver(
        BATCHED.get(function, function),
        declared.is_async,
        declared.self_parameter is not None,
        not declared.is_async and list(declared.signature.parameters.values()) == [declared.parent_parameter],
        function in BATCHED,
        declared.parent_parameter and declared.parent_parameter.name,
        declared.info_parameter and declared.info_parameter.name,
        compile_arguments(field, node),
    )


def _paths(selection: Selection | Variants) -> Iterator[str]:
    for field in selection.fields:
        yield field.name
        if field.selection:
            yield from (f"{field.name}.{path}" for path in _paths(field.selection))


def _serialiser(type: Any) -> Callable[[Any], Any] | None:
    if isinstance(type, GraphQLEnumType):
        return {
            definition_of(type).wrapped_cls(each.value): each.name for each in definition_of(type).values
        }.__getitem__
    if type is GraphQLFloat:
        return _float
    return None if type in (GraphQLString, GraphQLID, GraphQLBoolean) else type.coerce_output_value


def _float(value: object) -> object:
    """Skips graphql-core's slower checks for an ordinary float."""
    return value if type(value) is float and isfinite(value) else GraphQLFloat.coerce_output_value(value)


def _node_fields(selection: Selection | Variants | None) -> frozenset[str]:
    names: set[str] = set()
    for field in selection.fields if selection else ():
        if field.selection and field.name in ("nodes", "node"):
            names.update(each.name for each in field.selection.fields)
        elif field.name == "edges":
            names |= field.names_beneath
    return frozenset(names)
