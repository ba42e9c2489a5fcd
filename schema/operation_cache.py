"""Reuses the operation of a request that is sent again and again, as a dashboard's is."""

from collections.abc import Hashable
from operator import itemgetter

import msgspec
from cachetools import FIFOCache
from graphql import GraphQLSchema, OperationType

from ..core.access import Grant
from .errors import Json
from .operations import Operation, prepare_async

_LONGEST_QUERY = 8_192
_LONGEST_VARIABLES = 2_048
_MOST_WEIGHT = 50_000  # in the units of `Document.weight`
_CHARACTERS_A_CONDITION = 8
_MOST_SEEN = 4_096


class OperationCache:
    """An operation keeps its arguments, their translation and their plans, and never an answer.

    Variables are a tenant's own data, so each grant has its own entries.
    """

    def __init__(self) -> None:
        self._operations = FIFOCache[Hashable, tuple[Operation, int]](_MOST_WEIGHT, itemgetter(1))
        self._seen = set[int]()

    async def get(
        self, grant: Grant, query: str, name: str | None, variables: Json | None, schema: GraphQLSchema
    ) -> Operation:
        try:
            encoded = msgspec.json.encode(variables)  # because 1, 1.0 and true are equal in Python
        except RecursionError:
            encoded = b""  # `prepare_async` refuses such variables
        key = (grant, query, name, encoded, schema)
        try:
            return self._operations[key][0]
        except KeyError:
            pass
        operation = await prepare_async(query, name, variables, schema)
        is_small = len(query) <= _LONGEST_QUERY and len(encoded) <= _LONGEST_VARIABLES
        if is_small and operation.kind is OperationType.QUERY and self._has_seen(hash(key)):
            characters = len(query) + len(encoded) * query.count("$")  # each use of a variable is a copy
            self._operations[key] = operation, _weight(operation, characters)
        return operation

    def _has_seen(self, digest: int) -> bool:
        """Requests that come only once, such as the pages of an export, must not push out the others."""
        if digest in self._seen:
            return True
        if len(self._seen) >= _MOST_SEEN:
            self._seen.clear()
        self._seen.add(digest)
        return False


def _weight(operation: Operation, characters: int) -> int:
    """It may outlive its document's place in that cache, and every field may translate the variables."""
    conditions = characters // _CHARACTERS_A_CONDITION  # any string may be a filter, which is kept parsed
    return min(_MOST_WEIGHT, operation.document.weight + operation.argument_values + conditions)
