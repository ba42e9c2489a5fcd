"""Filters and orders that must be refused, and those at the very limits, which must not."""

import pytest

from runglass.core import limits
from testkit.gateways import event
from testkit.listing import having, pages_of
from testkit.stores import statements_on_runs

SORTABLE = [f"Text{number}" for number in range(limits.MAX_ORDERS)]
LONGEST = "v" * (limits.MAX_VALUE_BYTES - 1)
PLACES = {
    "root": "executions(where: $where, orderBy: $orderBy) { totalCount nodes { id: executionId } }",
    "children": """executions(where: {isRoot: true}) { nodes {
        children(where: $where, orderBy: $orderBy) { totalCount nodes { id: executionId } } } }""",
}


@pytest.fixture(scope="module")
def family(gateway):
    """Two parents and two children, which differ in the last byte of their last attribute."""
    tenant = gateway.tenant()
    tenant.register(Tags="keyword_list", Amount="int", **dict.fromkeys(SORTABLE, "keyword"))
    tenant.ingest(event("parent"), event("childless"))
    for name, last in (("hit", "a"), ("miss", "b")):
        attributes = dict.fromkeys(SORTABLE, LONGEST + "a") | {SORTABLE[-1]: LONGEST + last}
        attributes |= {"Tags": [name], "Amount": 1, "Loose": name}
        tenant.ingest(event(name, event_type=name, parent_workflow_id="parent", attributes=attributes))
    return tenant


def document_for(place):
    return f"query ($where: Filter, $orderBy: [Order!]) {{ {PLACES[place]} }}"


def found(tenant, place, **variables):
    answer = tenant.query(document_for(place), **variables)["executions"]
    pages = [answer] if place == "root" else [node["children"] for node in answer["nodes"]]
    ids = [node["id"] for page in pages for node in page["nodes"]]
    assert sum(int(page["totalCount"]) for page in pages) == len(ids)
    return ids


def names(count):
    return ["hit", *(f"other-{number}" for number in range(count - 1))]


def nested(leaf, levels):
    """The deepest part comes last, where a parser has the most to remember."""
    for level in range(levels):
        leaf = (
            {"and": [{"isRoot": False}, leaf]}
            if level % 2
            else {"or": [{"executionId": {"eq": "none"}}, leaf]}
        )
    return leaf


def tagged(*members):
    return {"attribute": {"key": "Tags", "containsAny": members}}


def lists_of(values):
    whole, rest = divmod(values, limits.MAX_LIST_VALUES)
    lists = [names(limits.MAX_LIST_VALUES)] * whole + [names(rest)] * bool(rest)
    return {"or": [{"executionId": {"in": each, "ignoreCase": True}} for each in lists]}


# Each makes a filter that only "hit" matches, from how far past the limit it should be.
AT_THE_LIMIT = {
    "depth": lambda past: nested({"executionId": {"startsWith": "hit"}}, limits.MAX_FILTER_DEPTH + past),
    "depth to a list": lambda past: nested({"not": tagged("miss")}, limits.MAX_FILTER_DEPTH + past),
    "depth to a sibling": lambda past: nested(
        {"isLatest": True, "executionId": {"eq": "hit"}}, limits.MAX_FILTER_DEPTH - 1 + past
    ),
    "depth to an event": lambda past: nested(
        {"hasEvent": {"type": {"endsWith": "HIT", "ignoreCase": True}}}, limits.MAX_FILTER_DEPTH - 1 + past
    ),
    "depth to an event's execution": lambda past: nested(
        {"hasEvent": {"workflowId": "hit", "executionId": "hit", "sequence": {"eq": 1}}},
        limits.MAX_FILTER_DEPTH - 4 + past,
    ),
    "conditions": lambda past: {
        "or": [{"executionId": {"startsWith": name}} for name in names(limits.MAX_FILTER_CONDITIONS + past)]
    },
    "conditions on a list": lambda past: {"and": [tagged("hit")] * (limits.MAX_FILTER_CONDITIONS + past)},
    "conditions on events": lambda past: {
        "and": [{"hasEvent": {"type": {"eq": "hit"}}}] * (limits.MAX_FILTER_CONDITIONS + past)
    },
    "raw values": lambda past: {
        "attribute": {"key": "Loose", "text": {"in": names(limits.MAX_FILTER_CONDITIONS + past)}}
    },
    "values in a list": lambda past: tagged(*names(limits.MAX_LIST_VALUES + past)),
    "values for an event": lambda past: {"hasEvent": {"type": {"in": names(limits.MAX_LIST_VALUES + past)}}},
    "values in all": lambda past: lists_of(limits.MAX_FILTER_VALUES + past),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("limit", AT_THE_LIMIT)
def test_a_filter_at_a_limit_works_and_one_past_it_is_refused(family, limit, place):
    assert found(family, place, where=AT_THE_LIMIT[limit](0)) == ["hit"]
    assert family.error(document_for(place), where=AT_THE_LIMIT[limit](1))["code"] == "INVALID_QUERY"


@pytest.mark.parametrize("place", PLACES)
def test_the_most_orders_over_the_longest_values_work_and_one_more_is_refused(family, place):
    for direction, wanted in (("ASC", ["hit", "miss"]), ("DESC", ["miss", "hit"])):
        order_by = [{"attribute": key, "direction": direction} for key in SORTABLE]
        assert found(family, place, where={"isRoot": False}, orderBy=order_by) == wanted

    assert (
        family.error(document_for(place), orderBy=[*order_by, {"field": "EXECUTION_ID"}])["field"]
        == "orderBy"
    )


def test_the_longest_cursor_is_accepted(family):
    order_by = [{"attribute": key, "direction": "DESC"} for key in SORTABLE]
    pages = pages_of(
        family, "executions", "id: executionId", where={"isRoot": False}, orderBy=order_by, first=1
    )

    assert list(pages) == [[{"id": "miss"}], [{"id": "hit"}]]


def test_contains_has_no_wildcards(tenant):
    tenant.ingest(*map(event, ("eu-cloud-1", "cloud", "metal")))

    assert set(tenant.workflow_ids({"workflowId": {"contains": "cloud"}})) == {"eu-cloud-1", "cloud"}
    for wildcard in ("%", "_", "*", "c_oud"):
        assert tenant.workflow_ids({"workflowId": {"contains": wildcard}}) == []


def test_prefixes_and_equality_agree_about_case(tenant):
    tenant.ingest(event("Straße"))

    for test in ("eq", "startsWith", "endsWith", "contains"):
        assert tenant.workflow_ids({"executionId": {test: "straße"}}) == []
        assert tenant.workflow_ids({"executionId": {test: "STRASSE", "ignoreCase": True}}) == ["Straße"]


def test_an_attribute_may_have_the_name_of_a_field(tenant):
    tenant.register(status="keyword")
    tenant.ingest(event("run", attributes={"status": "FAILED"}))

    assert having(tenant, "status", text={"eq": "FAILED"}) == {"run"}
    assert tenant.workflow_ids({"status": {"eq": "FAILED"}}) == []


@pytest.mark.parametrize(
    ("variables", "field"),
    [
        ({"where": {"attribute": {"key": "Amount", "text": {"eq": "abc"}}}}, "Amount"),
        ({"where": {"attribute": {"key": "Amount", "bool": True}}}, "Amount"),
        ({"where": {"attribute": {"key": "Amount", "datetime": {"lt": "2026-11-14"}}}}, "Amount"),
        ({"where": {"attribute": {"key": "Amount", "containsAny": ["1"]}}}, "Amount"),
        ({"where": {"attribute": {"key": "Amount"}}}, "Amount"),
        ({"where": {"attribute": {"key": "Tags", "text": {"eq": "hit"}}}}, "Tags"),
        ({"where": {"attribute": {"key": "Loose", "int": {"eq": 1}}}}, "Loose"),
        ({"where": {"attribute": {"key": "Loose", "text": {"contains": "h"}}}}, "Loose"),
        ({"where": {"attribute": {"key": "Loose", "text": {"eq": "h", "ignoreCase": True}}}}, "Loose"),
        ({"where": {"attribute": {"key": "k" * (limits.MAX_KEY_BYTES + 1), "exists": True}}}, "key"),
        ({"where": {"workflowId": {"eq": "a\0b"}}}, "workflowId"),
        ({"where": {"workflowId": {"eq": None}}}, "workflowId"),
        ({"orderBy": [{"attribute": "Tags"}]}, "Tags"),
        ({"orderBy": [{"attribute": "Loose"}]}, "Loose"),
        ({"orderBy": [{"attribute": "Amount", "field": "EXECUTION_ID"}]}, "orderBy"),
    ],
)
def test_a_test_that_does_not_suit_its_subject_is_an_error_and_not_an_empty_answer(family, variables, field):
    refusal = family.error(document_for("root"), **variables)

    assert (refusal["code"], refusal["field"]) == ("INVALID_QUERY", field)


@pytest.mark.of_stores
def test_tests_of_one_list_mean_together_what_they_mean_apart(tenant):
    tenant.register(Tags="keyword_list", Other="keyword_list")
    held = {"a": ["a"], "b": ["b"], "both": ["a", "b"], "c": ["c"]}
    tenant.ingest(
        *(event(name, attributes={"Tags": tags}) for name, tags in held.items()),
        event("untagged", attributes={"Other": ["a"]}),
    )
    a, b, other = (
        {"attribute": {"key": key, "containsAny": [tag]}}
        for key, tag in (("Tags", "a"), ("Tags", "b"), ("Other", "a"))
    )

    assert set(tenant.workflow_ids({"or": [a, other, b]})) == {"a", "b", "both", "untagged"}
    assert set(tenant.workflow_ids({"and": [a, b]})) == {"both"}
    with statements_on_runs() as statements:
        assert set(tenant.workflow_ids({"not": {"or": [a, b] * 20}})) == {"c"}
    assert max(statement.count("EXISTS") for statement in statements) == 2
    assert set(tenant.workflow_ids({"not": {"and": [a, b]}})) == {"a", "b", "c"}
