"""Builds, for each limit, a request of a given size that is expensive to answer."""

import json
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from runglass.core import limits
from runglass.core.limits import MAX_QUERY_CHARACTERS
from runglass.gateway.graphql.route import MAX_BODY_BYTES
from runglass.schema import bounds
from runglass.sources.files.lines import MAX_LINE_BYTES

NAMESPACE = "limits"

_WIDE = {"Tags": ["a"], **{f"k{n}": n for n in range(499)}}
_FILTERED = "query ($where: Filter) { executions(where: $where) { totalCount nodes { id: executionId } } }"
_SEARCHED = "query ($text: String) { executions(query: $text) { totalCount nodes { id: executionId } } }"


class Request(NamedTuple):
    path: str
    body: bytes


class Case(NamedTuple):
    name: str
    limit: int
    request: Callable[[int, int], Request]  # given a size and a salt
    message: str  # part of the refusal past the limit
    is_faulty: bool = False  # refused at any size, for another reason
    is_pairwise: bool = False  # validation compares each part with every other


def _graphql(document: str, **variables: object) -> Request:
    return Request("/graphql", json.dumps({"query": document, "variables": variables}).encode())


def _ingest(lines: Iterable[str]) -> Request:
    return Request(f"/ingest/{NAMESPACE}", "\n".join(lines).encode())


def _event(workflow_id: str, **members: object) -> str:
    return json.dumps({"workflow_id": workflow_id, "sequence": 1, "event_type": "started", **members})


def _each(count: int, template: str, between: str = " ") -> str:
    return between.join(template.replace("#", str(number)) for number in range(count))


def _padded(start: str, filler: str, end: str, size: int) -> str:
    return (start + filler * ((size - len(start + end)) // len(filler))).ljust(size - len(end)) + end


def _long_string(size: int, salt: int) -> Request:
    start = f'{{"query": "query Q{salt} {{ __type(name: \\"'
    return Request("/graphql", _padded(start, "a", '\\") { name } }"}', size).encode())


def _tokens(count: int, salt: int) -> Request:
    keys = '"a" ' * (count - 25)
    return _graphql(
        f"query Q{salt} {{ executions(first: 0) {{ nodes {{ attributes(keys: [{keys}]) {{ key }} }} }} }}"
    )


def _repeats(count: int, salt: int) -> Request:
    ids = _each(270, '"#"')
    field = f"executions(first: 0, where: {{executionId: {{in: [{ids}]}}}}) {{ totalCount }}"
    return _graphql(f"query Q{salt} {{ {_each(count, field)} }}")


def _fragments(count: int, salt: int) -> Request:
    fragments = _each(count - 1, "fragment F# on Query { a#: __typename }")
    return _graphql(f"query Q{salt} {{ {_each(count - 1, '...F#')} }} {fragments}")


def _selections(count: int, salt: int) -> Request:
    """A short document, whose fragment is written out many times."""
    whole, rest = divmod(count, 20)
    fields = _each(whole, 'a#: execution(id: "none") { ...F }') + " __typename" * rest
    fragment = f"fragment F on Execution {{ {'parent { id ' * 9} {'}' * 9} }}"
    return _graphql(f"query Q{salt} {{ {fields} }} {fragment}")


def _depth(levels: int, salt: int) -> Request:
    runs = f"{'parent { ' * (levels - 3)} id {'}' * (levels - 3)}"
    return _graphql(f"query Q{salt} {{ executions(first: 500) {{ nodes {{ {runs} }} }} }}")


def _aliases(count: int, salt: int) -> Request:
    return _graphql(f"query Q{salt} {{ {_each(count, 'a#: executions { nodes { executionId } }')} }}")


def _objects(count: int, salt: int) -> Request:
    """A run and its 499 attributes are 500 objects."""
    keys = _each(499, '"k#"')
    return _graphql(
        f"""query Q{salt} ($a: Int, $b: Int, $where: Filter = {{workflowType: {{eq: "wide"}}}}) {{
            a: executions(first: $a, where: $where) {{ ...F }}
            b: executions(first: $b, where: $where) {{ ...F }}
        }}
        fragment F on ExecutionConnection {{ nodes {{ attributes(keys: [{keys}]) {{ key raw }} }} }}""",
        a=math.ceil(count / 1_000),
        b=count // 1_000,
    )


def _failures(count: int, salt: int) -> Request:
    fields = _each(count, "a#: children(first: -1) { totalCount }")
    return _graphql(f"query Q{salt} {{ executions(first: 200) {{ nodes {{ {fields} }} }} }}")


def _conditions(count: int, salt: int) -> Request:
    return _graphql(
        _FILTERED, where={"or": [{"executionId": {"contains": f"{salt}-{n}"}} for n in range(count)]}
    )


def _filter_depth(levels: int, salt: int) -> Request:
    where: object = {"executionId": {"contains": str(salt)}}
    for level in range(levels):
        where = {"or" if level % 2 else "and": [where, {"executionId": {"contains": str(level)}}]}
    return _graphql(_FILTERED, where=where)


def _list_conditions(count: int, salt: int) -> Request:
    tests = [{"attribute": {"key": "Tags", "containsAny": [f"{salt}-{n}"]}} for n in range(count)]
    return _graphql(_FILTERED, where={"not": {"or": tests}})


def _lists(count: int, salt: int) -> list[list[str]]:
    values = [f"{n + salt:x}" for n in range(count)]
    return [values[at : at + limits.MAX_LIST_VALUES] for at in range(0, count, limits.MAX_LIST_VALUES)]


def _values(count: int, salt: int) -> Request:
    return _graphql(_FILTERED, where={"or": [{"executionId": {"in": each}} for each in _lists(count, salt)]})


def _text_values(count: int, salt: int) -> Request:
    return _graphql(_SEARCHED, text=" OR ".join(f"Id IN ({','.join(each)})" for each in _lists(count, salt)))


def _brackets(size: int, salt: int) -> str:
    condition = f"{'(' * 50}Id={salt}{')' * 50}"
    return _padded(f"{_each(size // 260, condition, ' OR ')} OR ", "NOT ", "IsRoot", size)


def _text(size: int, salt: int) -> Request:
    return _graphql(_SEARCHED, text=_brackets(size, salt))


def _nested_filter(parents: int, salt: int) -> Request:
    children = "children(first: 1, where: $where) { nodes { id: executionId } }"
    document = f"query ($where: Filter) {{ executions(first: {parents}) {{ nodes {{ {children} }} }} }}"
    return _graphql(
        document,
        where={"or": [{"executionId": {"eq": f"{salt}-{n}"}} for n in range(256)], "and": [{}] * 2_225},
    )


def _structured(count: int, salt: int) -> Request:
    tests = [{"column": "workflow", "op": "in", "value": list(range(salt, salt + 256))}] * count
    return Request(
        "/api/workflows/query", json.dumps({"namespace": NAMESPACE, "query": {"filters": tests}}).encode()
    )


def _attributes(count: int, salt: int) -> Request:
    return _ingest([_event(f"wide-{salt}", attributes={f"k{n}": "v" * 2_000 for n in range(count)})])


def _misspelt_line(size: int, salt: int) -> Request:
    members = _each(size // 24, '"workflow_id#":1,', "")
    return _ingest([_padded(f"{{{members}", " ", f'"salt":{salt}}}', size)])


def _numbers(size: int, salt: int) -> Request:
    return _ingest([_padded(_event(f"n{salt}")[:-1] + ',"input":[', "1.0,", "1]}", size)])


SETUP_REQUESTS = [
    _graphql('mutation { registerAttribute(key: "Tags", type: KEYWORD_LIST) { key } }'),
    _ingest(_event(f"run-{n}", attributes={"Tags": ["a"]}) for n in range(500)),
    _ingest(_event(f"wide{n}", workflow_type="wide", attributes=_WIDE) for n in range(500)),
]
CASES = [
    Case("Body: bytes of one string", MAX_BODY_BYTES, _long_string, "larger than"),
    Case("Document: tokens", bounds.MAX_TOKENS, _tokens, "tokens"),
    Case("Document: fragments", bounds.MAX_DEFINITIONS, _fragments, "fragments", is_pairwise=True),
    Case("Document: selections", bounds.MAX_FIELDS, _selections, "fields"),
    Case("Document: levels", bounds.MAX_DEPTH, _depth, "deep"),
    Case("Document: repeats of a field with long arguments", bounds.MAX_REPEATS, _repeats, "times"),
    Case("Document: aliases, each a page", bounds.MAX_ALIASES, _aliases, "aliases"),
    Case("Document: aliases that fail in 200 runs", bounds.MAX_ALIASES, _failures, "aliases", True),
    Case("Answer: objects", bounds.MAX_OBJECTS, _objects, "objects"),
    Case("Filter: conditions", limits.MAX_FILTER_CONDITIONS, _conditions, "conditions"),
    Case("Filter: conditions on a list", limits.MAX_FILTER_CONDITIONS, _list_conditions, "conditions"),
    Case("Filter: levels", limits.MAX_FILTER_DEPTH, _filter_depth, "deep"),
    Case("Filter: values", limits.MAX_FILTER_VALUES, _values, "values"),
    Case("Filter: parents of a nested one", 999, _nested_filter, "values"),
    Case("Text: values", limits.MAX_FILTER_VALUES, _text_values, "values"),
    Case("Text: characters of brackets and NOT", MAX_QUERY_CHARACTERS, _text, "characters"),
    Case("Hopskip: filters of 256 values", 32, _structured, "length"),
    Case("Record: attributes", limits.MAX_ATTRIBUTES_PER_RECORD, _attributes, "attributes"),
    Case("Record: bytes of misspelt members", MAX_LINE_BYTES, _misspelt_line, "longer than", True),
    Case("Record: bytes of numbers", MAX_LINE_BYTES, _numbers, "longer than"),
]
