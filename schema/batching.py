"""Lets a resolver answer for all of its parents in one call, which spares a task or a call for each."""

from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction, signature
from typing import Any

Function = Callable[..., Any]

# For each resolver that the schema declares, the one that our executor calls in its place.
BATCHED: dict[Function, Function] = {}


def for_all_parents(resolve: Function) -> Function:
    """`resolve` is first given a list of parents, and returns a value or an error for each.

    The result is an ordinary resolver, which is what Strawberry and other executors expect.
    """
    parents = next(iter(signature(resolve).parameters))

    def with_one(arguments: dict[str, Any]) -> Any:
        return resolve(**arguments | {parents: [arguments[parents]]})

    def called(**arguments: Any) -> Any:
        return with_one(arguments)[0]

    async def awaited(**arguments: Any) -> Any:
        return (await with_one(arguments))[0]

    ordinary = wraps(resolve)(awaited if iscoroutinefunction(resolve) else called)
    BATCHED[ordinary] = resolve
    return ordinary
