"""What Runglass should answer, worked out in memory in the plainest way.

It takes event records and GraphQL inputs as JSON, and shares no rule with the product: only the digest
that breaks ties is imported. A test of a filter gives True, False, or None for "cannot say".
"""

import json
import math
import operator
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from runglass.core.identity import execution_key
from testkit.model_step_rules import steps_of

OPEN = {"PENDING", "RUNNING", "WAITING"}
TEXT_FIELDS = (
    *("executionId", "workflowId", "workflowType", "taskQueue", "businessKey", "buildId", "catalogId"),
    *("lastEventType", "currentNode", "parentWorkflowId", "parentExecutionId"),
    *("rootWorkflowId", "rootExecutionId", "firstExecutionId", "errorType"),
)
LONG_FIELDS = (
    "runNumber",
    "eventCount",
    "durationMs",
    "pendingAttempt",
    "historySizeBytes",
    "stateTransitionCount",
    "attempt",
)
TIME_FIELDS = ("startedAt", "dueAt", "closedAt", "lastEventAt")
FIELDS = ("status", *TEXT_FIELDS, *LONG_FIELDS, *TIME_FIELDS)
NEWEST_FIRST = [{"field": "STARTED_AT", "direction": "DESC"}]
UNPARSEABLE = object()

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TESTS = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "in": lambda value, operands: value in operands,
    "notIn": lambda value, operands: value not in operands,
    "contains": operator.contains,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "matches": lambda value, terms: all(_words(term) in _words(value) for term in terms.split()),
    "containsAny": lambda members, operands: any(member in operands for member in members),
}


@dataclass(eq=False)
class Execution:
    fields: dict  # by GraphQL name
    attributes: dict  # the JSON values that are set
    set_by: dict  # for each attribute, the sequence of its last write
    events: list  # by GraphQL name, in order of sequence
    steps: list  # by GraphQL name, in the order of their first events

    @property
    def identity(self):
        return self.fields["workflowId"], self.fields["executionId"]

    @property
    def parent_identity(self):
        return self.fields["parentWorkflowId"], self.fields["parentExecutionId"]


class Model:
    def __init__(self, records, types):
        """`types` holds the registered attributes' types, in lower case."""
        histories = defaultdict(dict)
        for record in records:
            identity = record["workflow_id"], record.get("execution_id", record["workflow_id"])
            histories[identity].setdefault(record["sequence"], record)
        self.types = types
        self.executions = [_fold(*identity, history) for identity, history in histories.items()]
        by_age = _sorted(self.executions, "startedAt", "runNumber", "executionId")
        self.latest = {execution.fields["workflowId"]: execution for execution in by_age}

    def select(self, where=None, order_by=None):
        chosen = [execution for execution in self.executions if self.test(execution, where or {})]
        orders = {}
        for order in order_by or NEWEST_FIRST:  # naming a thing again adds nothing
            orders.setdefault((order.get("field"), order.get("attribute")), order)
        orders = list(orders.values())
        # Sorting is stable, so the least significant key goes first.
        chosen.sort(key=lambda execution: execution_key(*execution.identity))
        chosen = _sorted(chosen, "startedAt")
        if orders[-1].get("direction") == "DESC":
            chosen.reverse()
        for order in reversed(orders):
            chosen.sort(
                key=lambda execution, order=order: _missing_first(self.value(execution, order)),
                reverse=order.get("direction") == "DESC",
            )
        return chosen

    def events(self, where=None):
        """In order of id, which every record must then have."""
        chosen = [
            event for each in self.executions for event in each.events if _test_event(event, where or {})
        ]
        return sorted(
            chosen,
            key=lambda event: (
                event["id"],
                execution_key(event["workflowId"], event["executionId"]),
                event["sequence"],
            ),
        )

    def value(self, execution, subject):
        """Of a `field` or an `attribute`, named as an order names it. None unless there is a valid one."""
        if "field" in subject:
            return execution.fields[re.sub("_(.)", lambda after: after[1].upper(), subject["field"].lower())]
        value = self.attribute(execution, subject["attribute"])
        return None if value is UNPARSEABLE else value

    def attribute(self, execution, key):
        """The typed value, the raw text of an unregistered key, UNPARSEABLE, or None when it is missing."""
        if key not in execution.attributes:
            return None
        held = execution.attributes[key]
        return read_as(self.types[key], held) if key in self.types else raw_text(held)

    def test(self, execution, where):
        return _all(self._test_member(execution, name, given) for name, given in where.items())

    def _test_member(self, execution, name, given):
        match name:
            case "and":
                return _all(self.test(execution, part) for part in given)
            case "or":
                return _not(_all(_not(self.test(execution, part)) for part in given))
            case "not":
                return _not(self.test(execution, given))
            case "isTerminal":
                return (execution.fields["status"] not in OPEN) == given
            case "isLatest":
                return (self.latest[execution.fields["workflowId"]] is execution) == given
            case "isRetried":
                return _is_retried(execution, self.executions) == given
            case "isRoot":
                return (execution.fields["parentWorkflowId"] is None) == given
            case "hasEvent":
                return any(_test_event(event, given) for event in execution.events)
            case "attribute":
                value = self.attribute(execution, given["key"])
                return _all(_test_attribute(value, *member) for member in given.items() if member[0] != "key")
        read = instant if name in TIME_FIELDS else int if name in LONG_FIELDS else str
        return _compare(execution.fields[name], given, read)


def _is_retried(execution, executions):
    def place(run):
        start, attempt = run.fields["startedAt"], run.fields["attempt"]
        return (start is not None, start or _EPOCH), 1 if attempt is None else attempt

    own = place(execution)
    later = [
        place(run) for run in executions if run.identity[0] == execution.identity[0] and place(run) > own
    ]
    return any(start == min(later)[0] and attempt > own[1] for start, attempt in later)


def instant(given):
    if isinstance(given, int):
        return _EPOCH + timedelta(milliseconds=given)
    return None if given is None else datetime.fromisoformat(given).astimezone(UTC)


def raw_text(held):
    return held if isinstance(held, str) else json.dumps(held, separators=(",", ":"), ensure_ascii=False)


def read_as(type, held):
    """Knows the spellings that `testkit.strategies` writes, which are not all that Runglass reads."""
    text = raw_text(held)
    is_whole = re.fullmatch("-?[0-9]+", text) or (isinstance(held, float) and held.is_integer())
    match type:
        case "keyword" | "text" if not isinstance(held, list):
            return text
        case "int" if is_whole and -(2**63) <= int(held) < 2**63:
            return int(held)
        case "double" if re.fullmatch(r"-?[0-9.]+(e[+-]?[0-9]+)?", text) and math.isfinite(float(text)):
            return float(text)
        case "bool" if text in ("true", "false"):
            return text == "true"
        case "datetime" if isinstance(held, str) and is_whole and 0 < int(held) < 10**11:
            return UNPARSEABLE
        case "datetime" if is_whole and 0 <= int(held) < 253_402_300_800_000:
            return instant(int(held))
        case "datetime" if re.match(r"\d{4}-\d\d-\d\dT", text):
            return instant(text)
        case "keyword_list" if isinstance(held, str):
            return [held]
        case "keyword_list" if isinstance(held, list) and all(isinstance(member, str) for member in held):
            return held
    return UNPARSEABLE


def _fold(workflow_id, execution_id, history):
    records = [history[sequence] for sequence in sorted(history)]
    given, attributes, set_by, status_at, error_type = {}, {}, {}, None, None
    for record in records:
        given |= record
        ending = record.get("status", "").upper()
        if ending and ending not in OPEN and "error_type" in record:
            error_type = record["error_type"]
        elif ending and ending != "FAILED":
            error_type = None
        status_at = record.get("at") if "status" in record else status_at
        for key, held in _dotted(record.get("attributes", {})):
            attributes[key], set_by[key] = held, record["sequence"]
    status = given.get("status", "running").upper()
    started_at = instant(given.get("started_at", records[0].get("at")))
    closed_at = instant(given.get("closed_at", None if status in OPEN else status_at))
    due_at = instant(given["due_at"]) if "due_at" in given else started_at
    has_run = due_at and closed_at and due_at <= closed_at
    own_ids = (None, None) if "parent_workflow_id" in given else (workflow_id, execution_id)
    fields = {
        "executionId": execution_id,
        "workflowId": workflow_id,
        "status": status,
        "workflowType": given.get("workflow_type"),
        "taskQueue": given.get("task_queue"),
        "businessKey": given.get("business_key"),
        "buildId": given.get("build_id"),
        "catalogId": given.get("catalog_id"),
        "runNumber": given.get("run_number"),
        "currentNode": given.get("node_name"),
        "parentWorkflowId": given.get("parent_workflow_id"),
        "parentExecutionId": given.get("parent_execution_id", given.get("parent_workflow_id")),
        "startedAt": started_at,
        "closedAt": closed_at,
        "dueAt": due_at,
        "durationMs": (closed_at - due_at) // timedelta(milliseconds=1) if has_run else None,
        "rootWorkflowId": given.get("root_workflow_id", own_ids[0]),
        "rootExecutionId": given.get("root_execution_id", own_ids[1]),
        "historySizeBytes": given.get("history_size_bytes"),
        "stateTransitionCount": given.get("state_transition_count"),
        "lastEventType": records[-1]["event_type"],
        "lastEventAt": instant(records[-1].get("at")),
        "eventCount": len(records),
        "pendingAttempt": None,
        "attempt": given.get("run_attempt"),
        "errorType": error_type,
        "firstExecutionId": given.get("first_execution_id"),
    }
    events = [
        {
            "workflowId": workflow_id,
            "executionId": execution_id,
            "id": record.get("event_id"),
            "sequence": record["sequence"],
            "type": record["event_type"],
            "at": instant(record.get("at")),
            "nodeName": record.get("node_name"),
            "nodeStatus": record.get("node_status"),
        }
        for record in records
    ]
    attributes = {key: held for key, held in attributes.items() if held is not None}
    return Execution(fields, attributes, set_by, events, steps_of(records, status in OPEN, instant))


def _dotted(members, prefix=""):
    for name, held in members.items():
        if isinstance(held, dict):
            yield from _dotted(held, f"{prefix}{name}.")
        else:
            yield prefix + name, held


def _test_event(event, where):
    return _all(
        event[name] == given
        if name in ("workflowId", "executionId")
        else _compare(event[name], given, {"at": instant, "sequence": int}.get(name, str))
        for name, given in where.items()
    )


def _test_attribute(value, member, given):
    if value is UNPARSEABLE:
        return None
    match member:
        case "bool":
            return _compare(value, {"eq": given}, bool)
        case "exists" | "containsAny":
            return _compare(value, {member: given}, str)
    return _compare(value, given, {"text": str, "int": int, "double": float, "datetime": instant}[member])


def _compare(value, tests, read):
    fold = str.casefold if tests.get("ignoreCase") else lambda same: same

    def outcome(name, given):
        if name == "exists":
            return (value is not None) == given
        if value is None:
            return None
        operand = [fold(read(each)) for each in given] if isinstance(given, list) else fold(read(given))
        return _TESTS[name](fold(value), operand)

    return _all(outcome(name, given) for name, given in tests.items() if name != "ignoreCase")


def _words(text):
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))
    return " ".join(["", *re.findall(r"[^\W_]+", plain), ""])


def _all(outcomes):
    seen = set(outcomes)
    return False if False in seen else None if None in seen else True


def _not(outcome):
    return None if outcome is None else not outcome


def _missing_first(value):
    return (False,) if value is None else (True, value)


def _sorted(executions, *names):
    return sorted(executions, key=lambda each: [_missing_first(each.fields[name]) for name in names])
