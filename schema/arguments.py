"""Compiles a field's arguments, so that a request touches only the members that were given.

graphql-core and Strawberry each walk all of an input type's members, and `Filter` has 26.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import graphql
from graphql import (
    ArgumentNode,
    FieldNode,
    GraphQLField,
    GraphQLInputObjectType,
    GraphQLList,
    GraphQLNonNull,
    GraphQLScalarType,
    ListValueNode,
    ObjectFieldNode,
    ObjectValueNode,
    Undefined,
    ValueNode,
    VariableNode,
)
from graphql.execution.values import VariableValues, get_argument_values

Variables = Mapping[str, Any]


class _NullWhereRequired(Exception):
    """The one fault that validation cannot rule out: a variable with a default may still be given null."""


def definition_of(member: Any) -> Any:
    """Returns the Strawberry definition behind a graphql-core type, field or argument."""
    return member.extensions["strawberry-definition"]


def nullable_of(type: Any) -> Any:
    return _inside(type) if isinstance(type, GraphQLNonNull) else type


def compile_arguments(field: GraphQLField, node: FieldNode) -> Callable[[VariableValues], dict[str, Any]]:
    """Gives keyword arguments for the resolver, whose own defaults serve for those left out."""
    members = _compile_members(field.args, node.arguments or ())

    def arguments(variables: VariableValues) -> dict[str, Any]:
        try:
            return members(variables.coerced)
        except _NullWhereRequired:
            get_argument_values(field, node, variables)  # raises the error in graphql-core's words
            raise

    return arguments


def _compile_members(
    declared: Mapping[str, Any], given: Sequence[ArgumentNode | ObjectFieldNode]
) -> Callable[[Variables], dict[str, Any]]:
    nodes = {node.name.value: node.value for node in given}
    # In the schema's order, so that a filter means the same to a cursor however it was written.
    parts = [
        (definition_of(each).python_name, _compile(nodes[name], each.type))
        for name, each in declared.items()
        if name in nodes
    ]
    return lambda variables: {
        name: value for name, part in parts if (value := part(variables)) is not Undefined
    }


def _compile(node: ValueNode, type: Any) -> Callable[[Variables], Any]:
    nullable = nullable_of(type)
    if isinstance(node, VariableNode):

        def variable(variables: Variables) -> Any:
            value = variables.get(node.name.value, Undefined)
            if value is None and nullable is not type:
                raise _NullWhereRequired
            return _converted(value, type)

        return variable
    if isinstance(nullable, GraphQLList) and isinstance(node, ListValueNode | ObjectValueNode):
        # GraphQL takes a single value for a list of one.
        items = [
            _compile(item, _inside(nullable))
            for item in (node.values if isinstance(node, ListValueNode) else [node])
        ]
        return lambda variables: [item(variables) for item in items]
    if isinstance(nullable, GraphQLInputObjectType) and isinstance(node, ObjectValueNode):
        members = _compile_members(nullable.fields, node.fields)
        return lambda variables: _instance(nullable, members(variables))
    if isinstance(node, ObjectValueNode):  # a literal `_Any`, which may hold variables
        return lambda variables: graphql.value_from_ast_untyped(node, dict(variables))
    constant = graphql.coerce_input_literal(node, type)  # pyright: ignore[reportUnknownMemberType]
    return lambda _: constant


def _converted(value: Any, type: Any) -> Any:
    """Replaces the dictionaries in a coerced value with instances of the input classes."""
    if isinstance(nullable_of(type), GraphQLScalarType):  # federation's `_Any` holds plain JSON
        return value
    if isinstance(value, list):
        item_type = _inside(nullable_of(type))
        return [_converted(item, item_type) for item in value]  # pyright: ignore[reportUnknownVariableType]
    if isinstance(value, dict):
        nullable = nullable_of(type)
        known = _members_of(nullable)
        given: dict[str, Any] = value  # pyright: ignore[reportUnknownVariableType]
        return _instance(
            nullable, {known[name][0]: _converted(each, known[name][1]) for name, each in given.items()}
        )
    return value


def _inside(wrapper: Any) -> Any:
    return wrapper.of_type


@cache
def _members_of(type: GraphQLInputObjectType) -> dict[str, tuple[str, Any]]:
    return {name: (definition_of(each).python_name, each.type) for name, each in type.fields.items()}


def _instance(type: GraphQLInputObjectType, members: dict[str, Any]) -> object:
    instance: Any = object.__new__(definition_of(type).origin)  # class attributes supply the defaults
    instance.__dict__.update(members)
    return instance
