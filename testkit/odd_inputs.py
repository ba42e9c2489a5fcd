"""Hypothesis strategies for input that is nearly right, so that much of it gets as far as a database."""

import json
import zoneinfo
from typing import get_args

from hypothesis import strategies as st

from runglass.core.language import STRICT_FIELDS
from runglass.core.language.names import CANONICAL_NAMES
from runglass.gateway.compat.hopskip.requests import Comparison, Predicate
from testkit.strategies import DOUBLES, INTEGERS, STATUSES, TEXTS, TIMES

# The attributes that `testkit.routes.stocked` registers, and some fields of each type.
NAMES = {
    "int": ("size", "RunNumber", "EventCount", "DurationMs", "ExecutionDuration"),
    "double": ("price",),
    "time": ("due", "StartTime", "CloseTime", "LastEventAt"),
    "text": ("depot", "tags", "WorkflowId", "WorkflowType", "Namespace", "`loose`"),
    "status": ("Status",),
}
KEYS = ("size", "price", "due", "tags", "depot", "loose")
_ODD_TEXTS = (
    "\0",
    "a\0b",
    "\ud800",
    "\udfff\ud800",
    "\ufeff",
    "٣",
    "²",
    "\x1b[2J",
    "--",
    "a" * 6_145,
    "ΐ" * 3_072,
)
_ODD_NUMBERS = (
    *("9223372036854775808", "-9223372036854775809", "18446744073709551616", "9" * 400, "9" * 4_400),
    *(
        "1e308",
        "1e309",
        "-1e999999999",
        "1e-999999999",
        "0e999999999",
        "1e9999999999999999999",
        "-0.0",
        "1.5",
    ),
    *("253402300799999", "253402300800000", "-62135596800000", "-62135596800001"),
)
_ODD_TIMES = (
    *(
        "0000-01-01",
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:60-23:59",
        "2026-02-30",
        "2026-12-31T24:00:00Z",
    ),
    *(
        "2016-12-31T23:59:60Z",
        "2026-11-14T12:00:00+24:00",
        "1582-10-10",
        "14 Nov 2026 12:00 am",
        "10000-01-01",
    ),
)
_RELATIVE_TIMES = (
    "now",
    "now - 1h",
    "now+415000w",
    "now-105000w",
    "now - 99999999999999999999w",
    "now + 1ns",
)
_FRAGMENTS = (*"()'\"`\\,=<!. ", " NOT ", " OR ", " AND ", " IN (", "(" * 60, "\\u0000", "\\ud800", "\\x00")

texts = st.one_of(
    st.sampled_from(TEXTS),
    st.sampled_from(_ODD_TEXTS),
    st.text(st.characters(exclude_categories=()), max_size=6),
)
integers = st.sampled_from(INTEGERS) | st.integers(-(2**63), 2**63 - 1)
doubles = st.sampled_from(DOUBLES) | st.floats()
numerals = integers.map(str) | doubles.map(repr) | st.sampled_from(_ODD_NUMBERS)
times = st.sampled_from(TIMES) | st.sampled_from(_ODD_TIMES) | st.datetimes().map(lambda at: at.isoformat())
zones = st.sampled_from(sorted(zoneinfo.available_timezones())) | st.sampled_from(
    ["UTC", "Pacific/Apia", "Asia/Manila", "Australia/Lord_Howe", "../../etc/passwd", "+05:00", "", "\0"]
)
scalars = st.one_of(texts, integers, doubles, numerals, times, st.booleans())
anything = st.recursive(
    scalars | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)


def mostly(usual, odd, times=9):
    return st.integers(0, times).flatmap(lambda draw: odd if draw == times else usual)


@st.composite
def damaged(draw, sound, fragments):
    """Now and then with a piece cut out, and another put in its place."""
    whole = draw(sound)
    if not draw(mostly(st.just(False), st.just(True), 4)):
        return whole
    at = draw(st.integers(0, len(whole)))
    return whole[:at] + draw(fragments) + whole[at + draw(st.integers(0, 3)) :]


_LITERALS = {
    "int": mostly(integers.map(str), numerals | st.sampled_from(["1h30m", "'99:59:59.5'", "0.0000001s"]), 3),
    "double": numerals,
    "time": times.map(json.dumps) | st.sampled_from(_RELATIVE_TIMES),
    "text": texts.map(json.dumps) | texts.map(lambda text: f"'{text}'"),
    "status": st.sampled_from(STATUSES),
}
_TESTS = ("= #", "!= #", "IN (#, #)", "< #", ">= #")
_FULL_TESTS = (
    "NOT BETWEEN # AND #",
    "STARTS_WITH #",
    "NOT CONTAINS #",
    "ENDS_WITH #",
    "IS NULL",
    "MATCHES #",
    "== #",
)


@st.composite
def _conditions(draw, is_full):
    kind = draw(st.sampled_from(sorted(NAMES)))
    known = [name for name in NAMES[kind] if is_full or name in KEYS or name in STRICT_FIELDS]
    name = draw(mostly(st.sampled_from(known), st.sampled_from(sorted(CANONICAL_NAMES))))
    first, *rest = draw(st.sampled_from(_TESTS + _FULL_TESTS * is_full)).split("#")
    literals = mostly(_LITERALS[kind], st.one_of(*_LITERALS.values()))
    return f"{name} {first}" + "".join(draw(literals) + piece for piece in rest)


def queries(is_full):
    forms = ["{} AND {}", "{} OR NOT {}", *["NOT ({} OR {})", "({} AND (IsLatest OR {}))"] * is_full]

    def joined(parts):
        return st.builds(str.format, st.sampled_from(forms), parts, parts)

    whole = st.recursive(_conditions(is_full), joined, max_leaves=3)
    if is_full:
        orders = [f" ORDER BY {name} DESC" for names in NAMES.values() for name in names]
        whole = st.builds(str.__add__, whole, mostly(st.just(""), st.sampled_from(orders), 2))
    return damaged(whole, st.sampled_from(_FRAGMENTS) | texts)


_STEP_NAMES = {
    "int": ("Attempt", "Wait", "Duration", "Age"),
    "time": ("ScheduledAt", "StartedAt", "ClosedAt"),
    "text": ("Name", "Kind", "ErrorType", "Execution.WorkflowType", "Execution.depot"),
    "status": ("Status",),
}
_STEP_FORMS = ("{} AND {}", "NOT ({} OR {})", "{} OR HAS EVENT (Sequence > 0) AND {}", "{} AND HAS STEP ({})")


@st.composite
def _step_conditions(draw):
    kind = draw(st.sampled_from(sorted(_STEP_NAMES)))
    first, *rest = draw(mostly(st.sampled_from(_TESTS[:3]), st.sampled_from(_TESTS + _FULL_TESTS), 1)).split(
        "#"
    )
    name = draw(st.sampled_from(_STEP_NAMES[kind]))
    return f"{name} {first}" + "".join(draw(_LITERALS[kind]) + piece for piece in rest)


step_queries = damaged(
    st.recursive(
        _step_conditions(),
        lambda parts: st.builds(str.format, st.sampled_from(_STEP_FORMS), parts, parts),
        max_leaves=3,
    ),
    st.sampled_from(_FRAGMENTS) | texts,
)


class Verbatim(str):
    """JSON that no Python value would be written as."""


def _written(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(name)}:{_written(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    return value if isinstance(value, Verbatim) else json.dumps(value)


def as_json(values):
    fragments = st.sampled_from(
        [b"\xff", b"\0", b'"', b"\\", b"[" * 2_000, b'{"a":' * 2_000, b",", b"}", b"e9"]
    )
    return damaged(values.map(lambda value: _written(value).encode()), fragments)


_numbers = numerals.map(Verbatim)
_nests = st.sampled_from([5, 500, 990, 5_000]).flatmap(
    lambda depth: st.sampled_from(["[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth]).map(
        Verbatim
    )
)


def _members(required, optional):
    """Each member is mostly of its own kind."""

    def loosely(members):
        return {name: mostly(usual, anything | _numbers | _nests, 29) for name, usual in members.items()}

    return st.fixed_dictionaries(loosely(required), optional=loosely(optional))


_ids = mostly(st.sampled_from(["a", "b", "c", "😀", "n" * 1_000]), texts)
_counts = mostly(st.integers(0, 2**63 - 1) | st.just(2**63 - 1), _numbers)
_instants = mostly(st.sampled_from(TIMES), times | _numbers, 3)
_attributes = {
    "size": _numbers,
    "price": _numbers,
    "due": times | _numbers,
    "tags": st.lists(texts, max_size=3),
}
records = _members(
    {"workflow_id": _ids, "sequence": _counts, "event_type": _ids},
    {
        **dict.fromkeys(("execution_id", "workflow_type", "node_name", "parent_workflow_id"), _ids),
        **dict.fromkeys(("at", "started_at", "closed_at"), _instants),
        "event_id": integers,
        "run_number": _counts,
        "status": st.sampled_from(STATUSES),
        "attributes": _members({}, _attributes | {"depot": texts, "loose": anything}),
        "input": _nests,
    },
)

_unsigned = st.integers(0, 2**64)
_OPERANDS = {
    **dict.fromkeys(("depot", "tags", "loose", "workflow", "event_type", "namespace"), texts),
    **dict.fromkeys(("due", "physical_ms"), _unsigned),
    "size": integers | _numbers,
    "price": _numbers,
}
_columns = mostly(st.sampled_from(sorted(_OPERANDS)), texts)


@st.composite
def _filters(draw):
    column, op = draw(_columns), draw(st.sampled_from(get_args(Predicate)))
    operands = mostly(_OPERANDS.get(column, scalars), scalars)
    if "exist" in op:
        return {"column": column, "op": op}
    value = draw(st.lists(operands, min_size=1, max_size=3) if op in ("in", "not-in") else operands)
    return {"column": column, "op": op, "value": value}


def _few(items, least=0):
    return st.lists(items, min_size=least, max_size=2)


_operations = st.sampled_from(["COUNT_DISTINCT", "MIN", "MAX", "SUM", "AVG"])
_calculations = st.just({"op": "COUNT"}) | _members({"op": _operations, "column": _columns}, {})
_havings = _members(
    {"calculation": st.just(0), "op": st.sampled_from(get_args(Comparison)), "value": scalars | _numbers}, {}
)
_narrowing = {
    "filters": _few(_filters()),
    "filter_combination": st.sampled_from(["AND", "OR"]),
    "end_time": _unsigned | _unsigned.map(str),
    "limit": st.integers(1, 1_000),
}
structured_queries = _members(
    {"orders": _few(_members({"column": _columns}, {}))}, _narrowing | {"start_time": _unsigned}
) | _members(
    {"calculations": _few(_calculations, 1)},
    _narrowing | {"breakdowns": _few(_columns), "havings": _few(_havings)},
)

# What a cursor may hold in the place of a member of each class. msgpack has no lone surrogates.
_packable_texts = texts.map(lambda text: text.encode(errors="replace").decode())
_CURSOR_MEMBERS = {
    int: integers | st.just(2**64 - 1),
    float: doubles,
    str: _packable_texts,
    bytes: st.binary(max_size=20) | st.just(b"\xff" * 5_000),
}
_cursor_members = st.one_of(*_CURSOR_MEMBERS.values(), st.none(), st.booleans(), st.just([[]]))


def positions_like(position):
    similar = st.tuples(
        *(
            st.just(each) | mostly(_CURSOR_MEMBERS.get(type(each), _cursor_members), _cursor_members)
            for each in position
        )
    )
    return mostly(similar, st.lists(_cursor_members, max_size=7).map(tuple))
