"""Random records and queries, held against the model."""

from datetime import datetime
from random import Random

import pytest

from testkit import model, strategies
from testkit.listing import pages_of

SEEDS = (1, 2)
ARGUMENTS = "$where: Filter, $orderBy: [Order!], $first: Int"
PAGE = f"""query ({ARGUMENTS}, $after: String) {{
    executions(where: $where, orderBy: $orderBy, first: $first, after: $after) {{
        totalCount nodes {{ workflowId id: executionId }} pageInfo {{ hasNextPage endCursor }}
    }}
}}"""


@pytest.fixture(scope="module", params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture(scope="module")
def loaded(gateway, seed):
    """A tenant and its model. The attributes are registered part of the way through a disorderly ingest."""
    random, tenant = Random(seed), gateway.tenant()
    records = strategies.records(random, 60)
    batches = list(strategies.deliveries(random, records))
    for number, batch in enumerate(batches):
        if number == len(batches) // 2:
            tenant.register(**strategies.REGISTRATIONS)
        tenant.ingest(*batch)
    return tenant, model.Model(records, strategies.TYPES)


def shown(value):
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return str(value) if type(value) is int else value


def identities(connection):
    return [(node["workflowId"], node["id"]) for node in connection["nodes"]]


def check_pages(loaded, where, order_by, page_sizes):
    """After the sizes given, one page holds the rest."""
    tenant, expected = loaded
    left = [execution.identity for execution in expected.select(where, order_by)]
    total, after = str(len(left)), None
    for first in (*page_sizes, 1000):
        page = tenant.query(PAGE, where=where, orderBy=order_by, first=first, after=after)["executions"]
        answer = identities(page), page["pageInfo"]["hasNextPage"], page["totalCount"]
        assert answer == (left[:first], len(left) > first, total), (where, order_by, first)
        left, after = left[first:], page["pageInfo"]["endCursor"]
        if not left:
            break


def test_shuffled_and_repeated_batches_give_the_models_fields(loaded):
    tenant, expected = loaded
    nodes = tenant.query(f"{{ executions(first: 1000) {{ nodes {{ {' '.join(model.FIELDS)} }} }} }}")

    assert nodes["executions"]["nodes"] == [
        {name: value if name == "attempt" else shown(value) for name, value in execution.fields.items()}
        for execution in expected.select()
    ]


def test_shuffled_and_repeated_batches_give_the_models_attributes(loaded):
    tenant, expected = loaded
    nodes = tenant.query(
        """{ executions(first: 1000) { nodes {
            attributes { key raw state sequence value { text number bool list } }
        } } }"""
    )["executions"]["nodes"]

    for node, execution in zip(nodes, expected.select(), strict=True):
        assert [attribute["key"] for attribute in node["attributes"]] == sorted(execution.attributes)
        for attribute in node["attributes"]:
            key = attribute["key"]
            value = expected.attribute(execution, key)
            assert attribute["raw"] == model.raw_text(execution.attributes[key])
            assert attribute["sequence"] == str(execution.set_by[key])
            if key not in expected.types:
                assert (attribute["state"], attribute["value"]) == ("UNREGISTERED", None)
            elif value is model.UNPARSEABLE:
                assert (attribute["state"], attribute["value"]) == ("UNPARSEABLE", None)
            else:
                member = {float: "number", bool: "bool", list: "list"}.get(type(value), "text")
                assert (attribute["state"], attribute["value"][member]) == ("VALID", shown(value))


def test_the_registrys_counts_are_the_models(loaded):
    tenant, expected = loaded
    document = "{ attributeDefinitions { key valueCount unparseableCount staleCount } }"

    for definition in tenant.query(document)["attributeDefinitions"]:
        values = [expected.attribute(execution, definition["key"]) for execution in expected.executions]
        assert definition == {
            "key": definition["key"],
            "valueCount": str(len(values) - values.count(None)),
            "unparseableCount": str(values.count(model.UNPARSEABLE)),
            "staleCount": "0",
        }


def test_each_test_and_its_negation_match_what_the_model_matches(loaded, seed):
    tenant, expected = loaded
    random = Random(seed)
    document = """query ($where: Filter!) {
        matching: executions(where: $where, first: 1000) { nodes { workflowId id: executionId } }
        others: executions(where: {not: $where}, first: 1000) { nodes { workflowId id: executionId } }
    }"""

    for subject in strategies.SUBJECTS:
        where = strategies.leaves(random, subject)
        answer = tenant.query(document, where=where)
        for name, asked in (("matching", where), ("others", {"not": where})):
            assert identities(answer[name]) == [each.identity for each in expected.select(asked)], asked


def test_each_order_pages_as_the_model_sorts(loaded, seed):
    random = Random(seed)
    for number, subject in enumerate(strategies.SORTABLE):
        direction = ("ASC", "DESC")[(seed + number) % 2]
        check_pages(loaded, None, [subject | {"direction": direction}], [random.randint(1, 50)])


def test_nested_filters_with_several_orders_page_as_in_the_model(loaded, seed):
    random = Random(seed)
    for _ in range(15):
        page_sizes = random.choices((1, 2, 7, 20), k=2)
        check_pages(loaded, strategies.filters(random), strategies.orders(random), page_sizes)


def test_children_and_a_workflows_runs_are_the_models(loaded, seed):
    tenant, expected = loaded
    random = Random(seed)
    related = (
        "(where: $where, orderBy: $orderBy, first: $first) { "
        "totalCount nodes { workflowId id: executionId } }"
    )
    document = f"""query ({ARGUMENTS}) {{ executions(first: 100) {{ nodes {{
        children{related} workflow {{ executions{related} }}
    }} }} }}"""

    for _ in range(3):
        where, order_by, first = (
            strategies.filters(random, 1),
            strategies.orders(random),
            random.randint(1, 4),
        )
        matching = expected.select(where, order_by)
        nodes = tenant.query(document, where=where, orderBy=order_by, first=first)["executions"]["nodes"]
        for node, owner in zip(nodes, expected.select(), strict=True):
            children = [each.identity for each in matching if each.parent_identity == owner.identity]
            runs = [each.identity for each in matching if each.identity[0] == owner.identity[0]]
            for page, wanted in ((node["children"], children), (node["workflow"]["executions"], runs)):
                answer = identities(page), int(page["totalCount"])
                assert answer == (wanted[:first], len(wanted)), (where, order_by)


def test_workflows_and_their_latest_executions_are_the_models(loaded):
    tenant, expected = loaded
    pages = pages_of(tenant, "workflows", "id: workflowId latestExecution { id: executionId }", first=11)

    assert [(node["id"], node["latestExecution"]["id"]) for page in pages for node in page] == sorted(
        execution.identity for execution in expected.latest.values()
    )


def test_a_namespaces_events_page_as_in_the_model(loaded, seed):
    tenant, expected = loaded
    random = Random(seed)
    names = ("id", "sequence", "type", "at", "nodeName", "nodeStatus")

    for where in ({}, *(strategies.event_filters(random) for _ in range(6))):
        direction, step = random.choice((("ASC", 1), ("DESC", -1)))
        pages = pages_of(
            tenant, "events", "id: eventId " + " ".join(names[1:]), where=where, direction=direction, first=60
        )
        assert [node for page in pages for node in page] == [
            {name: shown(event[name]) for name in names} for event in expected.events(where)[::step]
        ], where
