"""Bounds on the shape and cost of an operation. Each is checked before the work that it guards."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLInterfaceType,
    GraphQLObjectType,
    GraphQLSchema,
    GraphQLUnionType,
    InlineFragmentNode,
    ListValueNode,
    ObjectValueNode,
    OperationDefinitionNode,
    SelectionSetNode,
    TokenKind,
    ValueNode,
    VariableNode,
    get_named_type,
    value_from_ast_untyped,
)

from ..core.errors import InvalidQuery
from ..core.limits import MAX_PAGE_SIZE

MAX_TOKENS = 15_000
MAX_DEFINITIONS = 250  # validation compares every two fragments
MAX_NESTING = 64  # of brackets in the document, and of JSON in the variables
MAX_DEPTH = 20  # the usual introspection query is 15 deep
MAX_FIELDS = 2_000
MAX_ALIASES = 250
MAX_ALIAS_CHARACTERS = 128  # the answer repeats it for every item
MAX_INTROSPECTION_ALIASES = 5  # each can list the whole schema again, several times over
MAX_REPEATS = 50  # validation compares every two selections of one field
MAX_ARGUMENT_VALUES = 50_000
MAX_OBJECTS = 500_000
MAX_VALUES = 3_000_000
MAX_ANSWER_CHARACTERS = 64 * 1024 * 1024
# Attributes are not paged, so their number is a guess unless `keys` tells. The executor counts them.
_ASSUMED_ATTRIBUTES = 20
_NOT_COUNTED = ("node", "pageInfo", "freshness", "value")  # each is a part of its parent object

INTROSPECTION = ("__schema", "__type")

Fragments = Mapping[str, FragmentDefinitionNode]


def _refuse(excess: str, advice: str = "Split it into several.") -> InvalidQuery:
    return InvalidQuery(f"The operation {excess}. {advice}")


def fragments_of(document: DocumentNode) -> Fragments:
    return {
        node.name.value: node for node in document.definitions if isinstance(node, FragmentDefinitionNode)
    }


def fields_in(selections: SelectionSetNode | None, fragments: Fragments) -> Iterator[FieldNode]:
    """Expands fragments. The document must have passed `check_document`, or this may never end."""
    for node in selections.selections if selections else ():
        if isinstance(node, FieldNode):
            yield node
        elif isinstance(node, FragmentSpreadNode):
            yield from fields_in(fragments[node.name.value].selection_set, fragments)
        elif isinstance(node, InlineFragmentNode):
            yield from fields_in(node.selection_set, fragments)


def argument_value(node: FieldNode, name: str, variables: dict[str, Any]) -> object:
    values = (argument.value for argument in node.arguments or () if argument.name.value == name)
    return next((value_from_ast_untyped(value, variables) for value in values), None)


class Size(NamedTuple):
    tokens: int
    selections: int  # with fragments written out


def check_document(document: DocumentNode) -> Size:
    """Runs before validation, and rejects a document that would be expensive to validate."""
    tokens, nesting, token = 0, 0, document.loc and document.loc.start_token
    while token:
        tokens += 1
        nesting += token.kind in (TokenKind.BRACE_L, TokenKind.BRACKET_L)
        nesting -= token.kind in (TokenKind.BRACE_R, TokenKind.BRACKET_R)
        if nesting > MAX_NESTING:
            raise _refuse(f"nests brackets more than {MAX_NESTING} deep", "Flatten it.")
        token = token.next
    if len(document.definitions) > MAX_DEFINITIONS:
        raise _refuse(f"comes in a document of more than {MAX_DEFINITIONS} operations and fragments")
    fragments = fragments_of(document)
    shape = _Shape(fragments)
    for node in document.definitions:
        if isinstance(node, OperationDefinitionNode):
            shape.measure(node.selection_set, (id(node),), ())
    for node in document.definitions:
        # Validation looks into unused fragments too, and into each of two with one name.
        if isinstance(node, FragmentDefinitionNode):
            name = node.name.value
            if name not in shape.spread or fragments[name] is not node:
                shape.measure(node.selection_set, (id(node),), (name,))
    return Size(tokens, shape.selections)


class _Shape:
    def __init__(self, fragments: Fragments) -> None:
        self._fragments = fragments
        self.spread: set[str] = set()
        self.selections = 0
        self._aliases = self._introspection_aliases = 0
        self._introspection_roots: set[tuple[object, ...]] = set()
        self._repeats = Counter[tuple[object, ...]]()

    def measure(
        self, selections: SelectionSetNode, path: tuple[object, ...], within: tuple[str, ...]
    ) -> None:
        if len(path) > MAX_DEPTH or len(within) > MAX_DEPTH:
            raise _refuse(f"is more than {MAX_DEPTH} levels deep")
        for node in selections.selections:
            self.selections += 1
            if self.selections > MAX_FIELDS:
                raise _refuse(f"selects more than {MAX_FIELDS:,} fields, with its fragments written out")
            if isinstance(node, FieldNode):
                self._measure_field(node, path, within)
            elif isinstance(node, InlineFragmentNode):
                self.measure(node.selection_set, path, (*within, ""))
            elif isinstance(node, FragmentSpreadNode):
                name = node.name.value
                self.spread.add(name)
                if name in self._fragments and name not in within:  # validation reports the other cases
                    self.measure(self._fragments[name].selection_set, path, (*within, name))

    def _measure_field(self, node: FieldNode, path: tuple[object, ...], within: tuple[str, ...]) -> None:
        path = (*path, (node.alias or node.name).value)
        self._aliases += node.alias is not None
        self._repeats[path] += 1
        if node.name.value in INTROSPECTION:
            self._introspection_roots.add(path)
        self._introspection_aliases += node.alias is not None and path[:2] in self._introspection_roots
        if self._introspection_aliases > MAX_INTROSPECTION_ALIASES:
            raise _refuse(f"has more than {MAX_INTROSPECTION_ALIASES} aliases in its introspection")
        if node.alias and len(node.alias.value) > MAX_ALIAS_CHARACTERS:
            raise _refuse(f"has an alias of more than {MAX_ALIAS_CHARACTERS} characters", "Shorten it.")
        if self._aliases > MAX_ALIASES:
            raise _refuse(f"has more than {MAX_ALIASES} aliases")
        if self._repeats[path] > MAX_REPEATS:
            raise _refuse(f"selects one field more than {MAX_REPEATS} times", "Select it once.")
        if node.selection_set:
            self.measure(node.selection_set, path, within)


def json_size(value: object, depth: int = 0) -> int:
    if depth > MAX_NESTING:
        raise _refuse(f"has variables that nest more than {MAX_NESTING} deep", "Flatten them.")
    if isinstance(value, dict):
        value = list(cast(dict[str, object], value).values())
    if isinstance(value, list):
        return 1 + sum(json_size(item, depth + 1) for item in cast(list[object], value))
    return 1


def variable_sizes(variables: Mapping[str, object]) -> dict[str, int]:
    """Bounds the variables, before the work of coercing them."""
    sizes = {name: json_size(value) for name, value in variables.items()}
    _check_argument_values(sum(sizes.values()))
    return sizes


def _check_argument_values(count: int) -> None:
    if count > MAX_ARGUMENT_VALUES:
        raise _refuse(f"has more than {MAX_ARGUMENT_VALUES:,} values in its variables and arguments")


class Cost:
    """Estimates the most that a validated operation could return, if every page were full."""

    def __init__(
        self, schema: GraphQLSchema, fragments: Fragments, variables: dict[str, Any], sizes: Mapping[str, int]
    ) -> None:
        self._schema = schema
        self._fragments = fragments
        self._variables = variables
        self._variable_sizes = sizes
        self.argument_values: int = sum(sizes.values())
        self._objects: int = 0
        self._values: int = 0

    def add(
        self, parent: GraphQLObjectType, selections: SelectionSetNode | None, times: int = 1, page: int = 1
    ) -> None:
        for node in fields_in(selections, self._fragments):
            size = sum(self._size(argument.value) for argument in node.arguments or ())
            self.argument_values += size
            _check_argument_values(self.argument_values)
            self._values += times * (1 + size)
            field = parent.fields.get(node.name.value)  # None for introspection, which has bounds of its own
            child = field and cast(object, get_named_type(field.type))
            if isinstance(child, GraphQLInterfaceType | GraphQLUnionType):
                self._add_costliest(self._schema.get_possible_types(child), node, times * self._lookups(node))
            elif field and isinstance(child, GraphQLObjectType):
                first = self._first(node, field.args["first"].default_value) if "first" in field.args else 1
                if "pageInfo" in child.fields:
                    self.add(child, node.selection_set, times, first)
                else:
                    many = times * first * self._items(node, page)
                    self._objects += 0 if node.name.value in _NOT_COUNTED else many
                    self.add(child, node.selection_set, many)
            if self._objects > MAX_OBJECTS or self._values > MAX_VALUES:
                raise _refuse(
                    f"could return more than {MAX_OBJECTS:,} objects or {MAX_VALUES:,} values",
                    "Nested pages multiply: lower `first` on them.",
                )

    def _add_costliest(self, types: Iterable[GraphQLObjectType], node: FieldNode, times: int) -> None:
        """An object is of one type only."""
        start, ends = (
            (self._objects + times, self._values, self.argument_values),
            list[tuple[int, int, int]](),
        )
        for type in types:
            self._objects, self._values, self.argument_values = start
            self.add(type, node.selection_set, times)
            ends.append((self._objects, self._values, self.argument_values))
        self._objects, self._values, self.argument_values = map(max, zip(*ends, strict=True))

    def _lookups(self, node: FieldNode) -> int:
        given = (value_from_ast_untyped(argument.value, self._variables) for argument in node.arguments or ())
        return max((len(cast(list[object], each)) for each in given if isinstance(each, list)), default=1)

    def _size(self, value: ValueNode) -> int:
        match value:
            case VariableNode():
                return self._variable_sizes.get(value.name.value, 1)
            case ListValueNode():
                return 1 + sum(map(self._size, value.values))
            case ObjectValueNode():
                return 1 + sum(self._size(field.value) for field in value.fields)
            case _:
                return 1

    def _first(self, node: FieldNode, default: int) -> int:
        last, first = (argument_value(node, name, self._variables) for name in ("last", "first"))
        first = first if isinstance(first, int | float) else last
        return max(0, min(int(first), MAX_PAGE_SIZE)) if isinstance(first, int | float) else default

    def _items(self, node: FieldNode, page: int) -> int:
        if node.name.value == "attributes":
            keys = argument_value(node, "keys", self._variables)
            return len(cast(list[object], keys)) if isinstance(keys, list) else _ASSUMED_ATTRIBUTES
        return page if node.name.value in ("nodes", "edges") else 1
