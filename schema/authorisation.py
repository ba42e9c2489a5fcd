"""Finds the namespaces that an operation names, and checks them against the token before anything runs."""

from contextlib import suppress
from typing import cast

from graphql import FieldNode, OperationType

from ..core.access import Grant, Permission, is_namespace_pattern
from ..core.errors import InvalidQuery
from ..core.limits import MAX_NAMESPACES
from . import bounds
from .arguments import definition_of
from .documents import Document
from .errors import Json
from .global_ids import Kind, decode, given_to_lookup
from .subgraph import id_in

_LOOKUPS = {"workflow": Kind.WORKFLOW, "execution": Kind.EXECUTION}
_BY_GLOBAL_ID = {"node": "id", "nodes": "ids", "entities": "representations"}


def authorise(document: Document, variables: Json, grant: Grant) -> list[str]:
    named: list[tuple[str | None, Permission]] = []
    others: list[str] = []
    for node in document.root_fields:
        if field := document.root.fields.get(node.name.value):
            definition = definition_of(field)
            is_mutation = document.definition.operation is OperationType.MUTATION
            permission = definition.metadata.get(
                "permission", Permission.ADMIN if is_mutation else Permission.READ
            )
            grant.require(permission)
            if definition.python_name in _BY_GLOBAL_ID:  # a forbidden id gives null, and refuses nothing
                given = bounds.argument_value(node, _BY_GLOBAL_ID[definition.python_name], variables)
                others += filter(grant.can_read, _namespaces_of_ids(_listed(given)))
            elif "namespace" in field.args:
                names, patterns = _namespaces_in(node, definition.python_name, variables)
                named += ((name, permission) for name in names)
                others += map(grant.check_pattern, patterns)
    # Explicit names come first, so that a missing name never hides a forbidden one.
    named.sort(key=lambda each: each[0] is None)
    return [*(grant.scope(name, permission).namespace for name, permission in named), *others]


def _namespaces_in(node: FieldNode, field: str, variables: Json) -> tuple[list[str | None], list[str]]:
    """Returns the names and the patterns. None stands for the token's own default."""
    one, several = (bounds.argument_value(node, name, variables) for name in ("namespace", "namespaces"))
    if field in _LOOKUPS:
        id, workflow_id = (bounds.argument_value(node, name, variables) for name in ("id", "workflowId"))
        if found := given_to_lookup(_LOOKUPS[field], id, one if isinstance(one, str) else None, workflow_id):
            one = found.namespace
    listed = [name for name in _listed(several) if isinstance(name, str)]
    names: list[str | None] = [name for name in listed if not is_namespace_pattern(name)]
    if isinstance(one, str):
        names.append(one)
    elif not (listed or isinstance(several, list)):
        names.append(None)
    return names, list(filter(is_namespace_pattern, dict.fromkeys(listed)))


def _namespaces_of_ids(ids: list[object]) -> set[str]:
    namespaces: set[str] = set()
    for each in ids:
        with suppress(InvalidQuery):  # the resolver reports it
            if id := decode(each) if isinstance(each, str) else id_in(each):
                namespaces.add(id.namespace)
    if len(namespaces) > MAX_NAMESPACES:
        raise InvalidQuery(f"The ids are in more than {MAX_NAMESPACES} namespaces.", field="ids")
    return namespaces


def _listed(value: object) -> list[object]:
    """GraphQL takes a single value for a list of one."""
    return cast(list[object], value) if isinstance(value, list) else [value]
