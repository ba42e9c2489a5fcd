"""Builds resolvers' arguments from GraphQL's coerced values, touching only the members that were given."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, cast

from graphql import GraphQLArgument, GraphQLInputField, GraphQLInputObjectType, GraphQLList, GraphQLNonNull

Convert = Callable[[Any], Any]


def definition_of(member: Any) -> Any:
    """The Strawberry definition behind a graphql-core type, field or argument."""
    return member.extensions["strawberry-definition"]


def members_converter(
    members: Mapping[str, GraphQLArgument | GraphQLInputField],
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    known = {name: (definition_of(each).python_name, _converter(each.type)) for name, each in members.items()}

    def convert(given: Mapping[str, Any]) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for name, value in given.items():
            python_name, convert_value = known[name]
            converted[python_name] = value if convert_value is None or value is None else convert_value(value)
        return converted

    return convert


def _converter(type: Any) -> Convert | None:
    """None for scalars and enums, which coercion has already converted."""
    if isinstance(type, GraphQLNonNull):
        return _converter(cast(Any, type).of_type)
    if isinstance(type, GraphQLList):
        item = _converter(cast(Any, type).of_type)
        return item and (lambda values: [None if value is None else item(value) for value in values])
    if isinstance(type, GraphQLInputObjectType):
        return lambda given: _object_converter(type)(given)  # looked up late, as `Filter` holds itself
    return None


@cache
def _object_converter(type: GraphQLInputObjectType) -> Convert:
    cls, convert_members = definition_of(type).origin, members_converter(type.fields)

    def convert(given: Mapping[str, Any]) -> object:
        instance = object.__new__(cls)  # the class's own attributes supply the defaults
        vars(instance).update(convert_members(given))
        return instance

    return convert
