"""Nearly right files for ingest: tables, JSON documents and Temporal's exports, some of them gzipped."""

import base64
import csv
import gzip
import io
import json

from hypothesis import strategies as st

from testkit.odd_inputs import anything, damaged, mostly, numerals, texts, times

_PIECES = st.sampled_from(
    [
        *(b"", b'"', b",", b";", b"\t", b"\r", b"\n", b"\0", b"\xff", b"\xef\xbb\xbf", b"\xff\xfe", b"\\"),
        *(b"[", b"]", b"{", b"}", b"[" * 5_000, b"sep=;\n", b"1e999", b"\\ud800", b"a" * 140_000),
    ]
)
_AT = "2026-11-14T12:00:00Z"
_CELLS = st.sampled_from(["1,234", "1.234,5", "(5)", "'007", "=1", "[1]", '["a"]', "TRUE"]) | numerals | texts
_COLUMNS = {
    "Workflow ID": mostly(st.sampled_from("abc"), texts),
    "sequence": mostly(st.integers(0, 10**6), _CELLS),
    "eventType": mostly(st.just("started"), texts),
    "at": mostly(st.just(_AT), times | _CELLS, 3),
    "status": mostly(st.just("Timed Out"), texts),
    "attempt": mostly(st.just(1), _CELLS),
    "attributes.price": _CELLS,
    "attributes.due": times,
}


@st.composite
def _tables(draw, separator):
    rows = draw(st.lists(st.tuples(*_COLUMNS.values()), min_size=1, max_size=3))
    text = io.StringIO()
    above = draw(mostly(st.just([]), st.lists(st.lists(texts, max_size=2), max_size=2), 4))
    writer = csv.writer(text, delimiter=draw(mostly(st.just(separator), st.sampled_from(",;\t|"))))
    writer.writerows([*above, _COLUMNS, *rows])
    return text.getvalue()


def _payload(value, type):
    parts = {"encoding": "json/plain", "type": type, "data": json.dumps(value)}
    encoded = {name: base64.b64encode(text.encode()).decode() for name, text in parts.items()}
    return {"data": encoded.pop("data"), "metadata": encoded}


def _event(number, name, **attributes):
    member = f"{name[0].lower()}{name[1:]}EventAttributes"
    return {"eventId": str(number), "eventTime": _AT, "eventType": name, member: attributes}


@st.composite
def _with_odd_member(draw, value):
    if isinstance(value, dict | list) and value and draw(st.integers(0, 5)):
        at = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        changed = value.copy()
        changed[at] = draw(_with_odd_member(value[at]))
        return changed
    return draw(mostly(st.just(value), anything | numerals | times, 1))


@st.composite
def _documents(draw):
    id = str(draw(st.integers(0, 10**9)))
    types = st.sampled_from(["Keyword", "Int", "Double", "Datetime", "KeywordList", "Bool", "Text"])
    indexed = {"indexedFields": {"Region": _payload(draw(mostly(st.just("eu"), anything, 2)), draw(types))}}
    records = [{"workflow_id": id, "sequence": 1, "event_type": "started", "attributes": {"size": 1}}]
    listed = {"execution": {"workflowId": id, "runId": id}, "type": {"name": "order"}, "startTime": _AT}
    listed |= {
        "status": "WORKFLOW_EXECUTION_STATUS_RUNNING",
        "historyLength": "3",
        "searchAttributes": indexed,
    }
    started = {
        "workflowId": id,
        "originalExecutionRunId": id,
        "workflowType": {"name": "order"},
        "attempt": 1,
    }
    history = [
        _event(1, "WorkflowExecutionStarted", **started, searchAttributes=indexed),
        _event(2, "ActivityTaskScheduled", activityId="1", activityType={"name": "charge"}),
        _event(3, "ActivityTaskStarted", scheduledEventId="2", attempt=2),
        _event(4, "ActivityTaskFailed", scheduledEventId="2", startedEventId="3", failure={"message": "no"}),
        _event(5, "WorkflowExecutionCompleted"),
    ]
    document = draw(_with_odd_member(draw(st.sampled_from([records, [listed], {"events": history}]))))
    return json.dumps(document, indent=draw(st.sampled_from([None, 2])))


@st.composite
def files(draw):
    """A media type, and the content."""
    kinds = {
        "text/csv": _tables(","),
        "text/tab-separated-values": _tables("\t"),
        "application/json": _documents(),
    }
    media_type = draw(st.sampled_from([*kinds, "application/json"]))
    encoding = draw(mostly(st.just("utf-8"), st.sampled_from(["utf-8-sig", "utf-16", "cp1252"])))
    content = damaged(kinds[media_type].map(lambda text: text.encode(encoding, "replace")), _PIECES)
    return media_type, draw(
        mostly(content, damaged(content.map(lambda each: gzip.compress(each, mtime=0)), _PIECES), 4)
    )
