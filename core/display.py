"""Formats a value for people to read, in a table or a notice."""

import json
from enum import Enum, auto
from typing import assert_never

from .fields import BuiltIn


class Kind(Enum):
    """The types of the API's values, and a few more that have a format of their own."""

    KEYWORD = auto()
    TEXT = auto()
    INT = auto()
    DOUBLE = auto()
    BOOL = auto()
    DATETIME = auto()
    KEYWORD_LIST = auto()
    STATUS = auto()
    MILLISECONDS = auto()
    MEAN_MILLISECONDS = auto()
    RATIO = auto()
    OBJECT = auto()


def kind_of(field: BuiltIn) -> Kind:
    if field.label.endswith("Ms"):
        return Kind.MILLISECONDS
    return Kind.STATUS if field.label == "status" else Kind[field.type.name]


def for_people(text: str, kind: Kind) -> str:
    """`text` is the exact value, as the API spells it. Times stay in UTC."""
    match kind:
        case Kind.DATETIME:
            return text[:19].replace("T", " ")
        case Kind.MILLISECONDS | Kind.MEAN_MILLISECONDS:
            return _duration(float(text))
        case Kind.RATIO:
            ratio = float(text)
            return "<0.1%" if 0 < ratio < 0.001 else ">99.9%" if 0.999 < ratio < 1 else f"{ratio:.1%}"
        case Kind.DOUBLE:
            number = float(text)
            return f"{number:.2f}" if 1 <= abs(number) < 1e15 or not number else f"{number:.3g}"
        case Kind.KEYWORD_LIST:
            return ", ".join(json.loads(text))
        case Kind.KEYWORD | Kind.TEXT | Kind.INT | Kind.BOOL | Kind.STATUS | Kind.OBJECT:
            return text
        case _:
            assert_never(kind)


def _duration(milliseconds: float) -> str:
    if milliseconds < 0:
        return "-" + _duration(-milliseconds)
    if milliseconds < 1_000:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1_000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1_000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return (
        f"{days}d{hours:02}h" if days else f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"
    )
