"""Short ways to attach a description, which every member of the schema has."""

from typing import Annotated, Any

import strawberry

from ..core.access import Permission

NEEDS_EDIT = {"permission": Permission.EDIT}  # a root field's metadata, for `authorisation.py`


def member(description: str, *, name: str | None = None) -> Any:
    """An output field that is a plain read of the source object's attribute."""
    return strawberry.field(description=description, name=name)


def option(description: str, *, name: str | None = None, default: object = strawberry.UNSET) -> Any:
    """An input field that may be left out."""
    return strawberry.field(description=description, name=name, default=default)


def argument(description: str) -> Any:
    return strawberry.argument(description=description)


NamespaceName = Annotated[
    str | None, argument("It may be left out if the token grants only one, or names a default.")
]
NamespaceNames = Annotated[
    list[str] | None,
    argument(
        "Merges these, in place of `namespace`. `*` and prefixes such as `prod-*` stand for those granted."
    ),
]
Text = Annotated[str | None, argument("A filter in the text language. It applies as well as `where`.")]
First = Annotated[int | None, argument("The most items to return: 0 to 1,000.")]
After = Annotated[str | None, argument("A cursor from an earlier page of the same list.")]
Last = Annotated[
    int | None, argument("The most items to return from the end: of the list, or of its `first` items.")
]
Before = Annotated[str | None, argument("Only the items that come before this cursor.")]
AttributeKey = Annotated[str, argument("The attribute's key. It is case-sensitive.")]


class Default(int):
    """A default page size, which gives way to `last` as one that the caller gave does not."""


FIFTY, A_HUNDRED = Default(50), Default(100)


def given(first: int | None, default: int) -> int:
    """An explicit null means the default too."""
    return default if first is None else first
