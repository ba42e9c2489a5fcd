"""Compares a gateway's answers with the ledger of writes, and with the tests' model."""

from collections.abc import Iterable
from datetime import datetime

from testkit import model
from testkit.figures import WrongAnswer, check_equal
from testkit.gateways import Tenant
from testkit.listing import pages_of
from testkit.model_aggregates import AGGREGATE, AGGREGATE_STEPS, COUNT, expected_rows, rows
from testkit.model_step_queries import Executions, Steps
from testkit.replicas import from_replica

from .ledger import Ledger, Record

TOTAL = "{ executions { totalCount } }"
SMALL_SCAN = "{ aggregateSteps(groupBy: {field: NAME}, measures: {op: COUNT}) { nodes { values { text } } } }"
_FIELDS = ("workflowId", "workflowType", "status", "startedAt", "closedAt", "eventCount", "lastEventType")
_COUNTED = """query ($where: Filter) { executions(where: $where) { totalCount } }"""
_KEYS = """{
  attributeDefinitions { key type valueCount unparseableCount staleCount }
  unregisteredAttributes { key valueCount }
}"""
# Between them, they read the typed columns, the table of list members and the events.
_FILTERS = (
    {},
    {"attribute": {"key": "Total", "exists": True}},
    {"attribute": {"key": "Tags", "containsAny": ["rush"]}},
    {"hasEvent": {"type": {"eq": "ended"}}},
)
_GROUPING: Record = {
    "where": {},
    "groupBy": [{"field": "STATUS"}, {"attribute": "Region"}],
    "measures": [COUNT, {"op": "SUM", "field": "DURATION_MS"}],
    "having": [],
    "orderBy": [],
}
_EACH_EXECUTION = _GROUPING | {
    "groupBy": [{"field": "WORKFLOW_ID"}, {"attribute": "Tags"}, *_GROUPING["groupBy"]],
    "measures": [
        *_GROUPING["measures"],
        {"op": "MAX", "field": "EVENT_COUNT"},
        {"op": "MAX", "attribute": "Total"},
    ],
}
_EACH_STEP = _GROUPING | {
    "groupBy": [{"executionField": "WORKFLOW_ID"}, {"field": "NAME"}, {"field": "STATUS"}],
    "measures": [*_GROUPING["measures"], {"op": "SUM", "field": "WAIT_MS"}],
}
_STEP_TEXTS, _STEP_TIMES = ("stepId", "name", "status"), ("scheduledAt", "startedAt", "closedAt")


def is_complete(tenant: Tenant) -> bool:
    """Whether every shard answers."""
    return "errors" not in tenant.graphql(TOTAL)


def check(tenant: Tenant, ledger: Ledger) -> Executions:
    """Raises `WrongAnswer`. The events show which unacknowledged records were kept. The rest must agree."""
    expected = Executions(_stored_records(tenant, ledger), ledger.types)
    _check_executions(tenant, expected)
    _check_steps(tenant, expected)
    for where in _FILTERS:
        count = tenant.query(_COUNTED, where=where)["executions"]["totalCount"]
        check_equal(f"The count of {where}", int(count), len(expected.select(where)))
    _check_keys(tenant, expected)
    groups = rows(tenant.query(AGGREGATE, **_GROUPING)["aggregate"])
    check_equal("The aggregate", groups, expected_rows(expected, _GROUPING))
    return expected


def check_replica(tenant: Tenant, expected: Executions) -> None:
    """Waits until the replica alone answers. It is asked for a group for each execution and each step."""
    from_replica(tenant, SMALL_SCAN)  # so that the wait is cheap
    for document, held, query in (
        (AGGREGATE, expected, _EACH_EXECUTION),
        (AGGREGATE_STEPS, Steps(expected), _EACH_STEP),
    ):
        groups, after = list[object](), None
        while True:
            page = from_replica(tenant, document, **query, after=after)["aggregate"]
            groups += rows(page)
            if not page["pageInfo"]["hasNextPage"]:
                break
            after = page["pageInfo"]["endCursor"]
        _check_lists("The replica's groups", groups, expected_rows(held, query))


def check_delivery(what: str, ids: list[int], ledger: Ledger) -> None:
    for fault, found in (
        ("doubled", len(ids) - len(set(ids))),
        ("acknowledged, and lost", len(ledger.acknowledged.keys() - ids)),
        ("never sent, or purged", len(set(ids) - ledger.acknowledged.keys() - ledger.in_doubt.keys())),
    ):
        if found:
            raise WrongAnswer(f"{what}: {found} {fault}")


def _all_of(tenant: Tenant, field: str, selection: str) -> list[Record]:
    return [node for page in pages_of(tenant, field, selection, first=1_000) for node in page]


def _stored_records(tenant: Tenant, ledger: Ledger) -> list[Record]:
    events = _all_of(tenant, "events", "id: eventId sequence type at")
    check_delivery("Events", [int(each["id"]) for each in events], ledger)
    sent = ledger.acknowledged | ledger.in_doubt
    held = [sent[int(each["id"])] for each in events]
    _check_lists(
        "Events",
        ((int(each["sequence"]), each["type"], model.instant(each["at"])) for each in events),
        ((each["sequence"], each["event_type"], model.instant(each["at"])) for each in held),
    )
    return held


def _check_executions(tenant: Tenant, expected: model.Model) -> None:
    def read(name: str, shown: str | None) -> datetime | int | str | None:
        if name in model.TIME_FIELDS:
            return model.instant(shown)
        return int(shown or 0) if name in model.LONG_FIELDS else shown

    nodes = _all_of(tenant, "executions", f"{' '.join(_FIELDS)} attributes {{ key raw }}")
    _check_lists(
        "Executions",
        (
            ([read(name, node[name]) for name in _FIELDS], {a["key"]: a["raw"] for a in node["attributes"]})
            for node in nodes
        ),
        (
            (
                [each.fields[name] for name in _FIELDS],
                {key: model.raw_text(held) for key, held in each.attributes.items()},
            )
            for each in expected.select()
        ),
    )


def _check_steps(tenant: Tenant, expected: Executions) -> None:
    nodes = _all_of(tenant, "steps", " ".join((*_STEP_TEXTS, *_STEP_TIMES)))
    _check_lists(
        "Steps",
        (node | {name: model.instant(node[name]) for name in _STEP_TIMES} for node in nodes),
        ({name: step[name] for name in (*_STEP_TEXTS, *_STEP_TIMES)} for step in Steps(expected).select()),
    )


def _check_keys(tenant: Tenant, expected: model.Model) -> None:
    def values(key: str) -> list[object]:
        return [expected.attribute(each, key) for each in expected.executions if key in each.attributes]

    answer = tenant.query(_KEYS)
    check_equal(
        "The registered keys",
        [tuple(each.values()) for each in answer["attributeDefinitions"]],
        [
            (key, type.upper(), str(len(values(key))), str(values(key).count(model.UNPARSEABLE)), "0")
            for key, type in sorted(expected.types.items())
        ],
    )
    unregistered = {key for each in expected.executions for key in each.attributes} - expected.types.keys()
    check_equal(
        "The unregistered keys",
        {each["key"]: int(each["valueCount"]) for each in answer["unregisteredAttributes"]},
        {key: len(values(key)) for key in unregistered},
    )


def _check_lists(what: str, answers: Iterable[object], expected: Iterable[object]) -> None:
    answers, expected = list(answers), list(expected)
    check_equal(f"{what}, in number", len(answers), len(expected))
    for answer, wanted in zip(answers, expected, strict=True):
        check_equal(what, answer, wanted)
