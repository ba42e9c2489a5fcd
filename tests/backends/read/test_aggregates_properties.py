"""Random aggregates, and random filters written as text, held against the model."""

import json
from random import Random

import pytest

from testkit import model, strategies
from testkit.model_aggregates import AGGREGATE, expected_rows, rows
from testkit.random_aggregates import BUCKETS, GROUPABLE, LISTS, ZONES, close_to, of_type, random_query

SEED = 3
SYMBOLS = {"eq": "=", "ne": "!=", "lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "in": "IN"}
FULL_SYMBOLS = SYMBOLS | {
    "notIn": "NOT IN",
    "containsAny": "IN",
    "contains": "CONTAINS",
    "startsWith": "STARTS_WITH",
    "endsWith": "ENDS_WITH",
}
STRICT_NAMES = {
    "workflowType": "WorkflowType",
    "workflowId": "WorkflowId",
    "executionId": "RunId",
    "taskQueue": "TaskQueue",
    "buildId": "BuildId",
    "startedAt": "StartTime",
    "closedAt": "CloseTime",
} | {key: key for key in strategies.TYPES if key.isalpha()}


@pytest.fixture(scope="module")
def loaded(gateway):
    tenant, records = gateway.tenant(), strategies.records(Random(SEED), 60)
    tenant.register(**strategies.REGISTRATIONS)
    tenant.ingest(*records)
    return tenant, model.Model(records, strategies.TYPES)


def check_groups(loaded, query, page_sizes):
    """After the sizes given, one page holds the rest."""
    tenant, executions = loaded
    try:
        left, after = expected_rows(executions, query), None
    except OverflowError:
        assert tenant.error(AGGREGATE, **query)["message"].startswith("The SUM of measure"), query
        return
    for first in (*page_sizes, 1000):
        page = tenant.query(AGGREGATE, **query, first=first, after=after)["aggregate"]
        assert rows(page) == [tuple(map(close_to, row)) for row in left[:first]], query
        assert page["pageInfo"]["hasNextPage"] == (len(left) > first), query
        left, after = left[first:], page["pageInfo"]["endCursor"]
        if not left:
            break


def test_grouping_by_each_field_and_attribute_gives_the_models_groups(loaded):
    random = Random(SEED)
    for subject in GROUPABLE:
        check_groups(loaded, random_query(random, [subject]), [])


def test_groups_of_several_dimensions_page_as_in_the_model(loaded):
    random = Random(SEED)
    for dimensions in (0, 0, 0, 2, 2, 2, 3, 3, 8):
        subjects = random.choices([*GROUPABLE, *LISTS * 4], k=dimensions)
        check_groups(loaded, random_query(random, subjects), [random.choice((1, 7, 20))])


@pytest.mark.parametrize("bucket", BUCKETS)
def test_filled_gaps_are_the_models(loaded, bucket):
    random = Random(f"{SEED} {bucket}")
    query = random_query(random, random.sample(of_type("bool"), BUCKETS.index(bucket) % 2))
    filled = {"field": "STARTED_AT", "bucket": bucket, "timeZone": random.choice(ZONES), "fillGaps": True}
    until = {"MINUTE": "2026-11-14T12:03:00Z", "HOUR": "2026-11-15T09:00:00Z"}.get(
        bucket, "2027-01-02T00:00Z"
    )
    query["groupBy"].append(filled)
    query["where"] = {"startedAt": {"gte": "2026-11-14T11:58:30Z", "lte": until}}

    check_groups(loaded, query, [3])


def random_test(random, subjects, symbols):
    """A filter with one test that the dialect can write: its subject, the test's name, and its operand."""
    while True:
        subject = random.choice(subjects)
        where = strategies.leaves(random, subject)
        tests = where.get("attribute") or where[subject]
        tests.pop("key", None)
        member, inner = next(iter(tests.items()))
        name, given = next(iter(inner.items())) if isinstance(inner, dict) else (member, inner)
        given = given[:3] if isinstance(given, list) else given
        if (name in symbols or name == "bool") and given != []:
            test = {member: {name: given}} if isinstance(inner, dict) else {name: given}
            where = {"attribute": {"key": subject, **test}} if "attribute" in where else {subject: test}
            return where, subject, "eq" if name == "bool" else name, given


def literal(given, quote):
    if isinstance(given, list):
        return f"({', '.join(literal(each, quote) for each in given)})"
    return quote(given) if isinstance(given, str) else json.dumps(given)


def full_filter(random, depth):
    """A filter, and the same as text."""
    shape = random.choice(("and", "or", "not", "leaf")) if depth else "leaf"
    if shape == "not":
        where, text = full_filter(random, depth - 1)
        return {"not": where}, f"NOT ({text})"
    if shape != "leaf":
        parts, texts = zip(*(full_filter(random, depth - 1) for _ in range(2)), strict=True)
        joined = f" {random.choice((shape, shape.upper()))} ".join(texts)
        return {shape: parts}, f"({joined})" if shape == "or" else joined
    subjects = (*model.FIELDS, *strategies.TYPES, *strategies.UNREGISTERED)
    where, subject, name, given = random_test(random, subjects, [*FULL_SYMBOLS, "exists"])
    spelling = subject.replace("executionId", "ExecutionId") if subject in model.FIELDS else f"`{subject}`"
    if name == "exists":
        return where, f"{spelling} IS {'NOT ' * given}NULL"
    return where, f"{spelling} {FULL_SYMBOLS[name]} {literal(given, json.dumps)}"


def strict_predicate(random):
    where, subject, name, given = random_test(random, list(STRICT_NAMES), [*SYMBOLS, "containsAny"])
    written = literal(given, lambda text: '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"')
    text = f"{STRICT_NAMES[subject]} {FULL_SYMBOLS[name]} {written}"
    return (
        ({"not": where}, f"NOT {text}") if name != "containsAny" and random.random() < 0.3 else (where, text)
    )


def test_the_full_dialect_selects_the_models_executions(loaded):
    tenant, executions = loaded
    random = Random(SEED)
    document = """query ($query: String) {
        executions(query: $query, first: 1000) { nodes { workflowId id: executionId } }
        aggregate(query: $query, measures: [{op: COUNT}]) { nodes { values { number } } }
    }"""

    for _ in range(30):
        where, text = full_filter(random, 2)
        answer = tenant.query(document, query=text)
        wanted = [each.identity for each in executions.select(where)]
        assert [(node["workflowId"], node["id"]) for node in answer["executions"]["nodes"]] == wanted, text
        assert answer["aggregate"]["nodes"] == [{"values": [{"number": len(wanted)}]}], text


def test_the_strict_dialect_selects_the_models_executions(loaded):
    tenant, executions = loaded
    random = Random(SEED)
    headers = {"X-Durable-Workflow-Control-Plane-Version": "2", "X-Namespace": tenant.namespace}

    for _ in range(30):
        branches = [
            [strict_predicate(random) for _ in range(random.randint(1, 2))]
            for _ in range(random.randint(1, 2))
        ]
        where = {"or": [{"and": [where for where, _ in branch]} for branch in branches]}
        text = " OR ".join(" AND ".join(text for _, text in branch) for branch in branches)
        answer = tenant.request(
            "GET", "/api/workflows", headers=headers, params={"query": text, "page_size": 200}
        )
        assert answer.status_code == 200, (text, answer.text)
        found = sorted((row["workflow_id"], row["run_id"]) for row in answer.json()["workflows"])
        assert found == sorted(each.identity for each in executions.select(where)), text
