"""Random queries of steps and of ages, held against the model."""

from datetime import datetime
from random import Random

import pytest

from runglass.core import instants
from testkit import model, model_step_queries, strategies
from testkit.model_aggregates import AGGREGATE, AGGREGATE_STEPS, expected_rows, rows
from testkit.model_step_queries import AGES, FIELDS, as_enum
from testkit.random_aggregates import STEP_DIMENSIONS, random_step_query

SEED = 14
ARGUMENTS = "where: $where, orderBy: $orderBy, first: $first"
PAGE = f"""query ($where: StepFilter, $orderBy: [StepOrder!], $first: Int, $after: String) {{
    list: steps({ARGUMENTS}, after: $after) {{
        totalCount nodes {{ stepId execution {{ workflowId executionId }}
            }} pageInfo {{ hasNextPage endCursor }}
    }}
}}"""
EXECUTIONS = f"""query ($where: Filter, $orderBy: [Order!], $first: Int, $after: String) {{
    list: executions({ARGUMENTS}, after: $after) {{
        totalCount nodes {{ workflowId executionId ageMs }} pageInfo {{ hasNextPage endCursor }}
    }}
}}"""


@pytest.fixture(scope="module")
def loaded(gateway):
    random, tenant = Random(SEED), gateway.tenant()
    records = strategies.with_steps(random, strategies.records(random, 40))
    tenant.register(**strategies.REGISTRATIONS)
    tenant.ingest(*records)
    return tenant, model_step_queries.Steps(model_step_queries.Executions(records, strategies.TYPES))


@pytest.fixture(autouse=True)
def stopped_clock(loaded, monkeypatch):
    monkeypatch.setattr(instants, "now", lambda: instants.from_datetime(model_step_queries.NOW))


def shown(name, value):
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds").replace("+00:00", "Z")
    return str(value) if type(value) is int and name != "attempt" else value


def check_pages(tenant, document, left, where, order_by, page_sizes):
    """After the sizes given, one page holds the rest."""
    total, after = str(len(left)), None
    for first in (*page_sizes, 1000):
        page = tenant.query(document, where=where, orderBy=order_by, first=first, after=after)["list"]
        answer = page["nodes"], page["pageInfo"]["hasNextPage"], page["totalCount"]
        assert answer == (left[:first], len(left) > first, total), (where, order_by, first)
        left, after = left[first:], page["pageInfo"]["endCursor"]
        if not left:
            break


def check_steps(loaded, where, order_by=None, page_sizes=()):
    tenant, steps = loaded
    nodes = [
        {"stepId": step["stepId"], "execution": picked(step["execution"].fields, "workflowId", "executionId")}
        for step in steps.select(where, order_by)
    ]
    check_pages(tenant, PAGE, nodes, where, order_by, page_sizes)


def check_executions(loaded, where, order_by=None, page_sizes=()):
    tenant, steps = loaded
    chosen = steps.executions.select(where, order_by)
    nodes = [picked(each.fields, "workflowId", "executionId", "ageMs") for each in chosen]
    check_pages(tenant, EXECUTIONS, nodes, where, order_by, page_sizes)


def picked(fields, *names):
    return {name: shown(name, fields[name]) for name in names}


def test_every_field_is_the_models(loaded):
    tenant, steps = loaded
    wanted = [picked(step, *FIELDS) for step in steps.select()]

    assert tenant.query(f"{{ steps(first: 1000) {{ nodes {{ {' '.join(FIELDS)} }} }} }}")["steps"] == {
        "nodes": wanted
    }
    assert all(any(step[name] for step in wanted) for name in FIELDS)


def test_each_field_filters_and_sorts_as_in_the_model(loaded):
    random = Random(SEED)
    for name in FIELDS:
        for direction in ("ASC", "DESC"):
            where = model_step_queries.leaves(random, name)
            order = {"field": as_enum(name), "direction": direction}
            check_steps(loaded, where if direction == "ASC" else {"not": where})
            check_steps(loaded, None, [order], [random.choice((3, 60))])


def test_random_filters_and_orders_give_the_models_pages(loaded):
    random = Random(SEED)
    for _ in range(25):
        check_steps(
            loaded,
            model_step_queries.filters(random),
            model_step_queries.orders(random),
            [random.choice((1, 20))],
        )


def test_steps_are_found_by_their_executions_ids_and_indexed_fields(loaded):
    execution = max(loaded[1].executions.executions, key=lambda each: len(each.steps))
    for name in ("executionId", "workflowId", "status"):
        where = {"execution": {name: {"eq": execution.fields[name]}}}
        check_steps(loaded, where, page_sizes=[2])
        check_steps(loaded, {"not": where})
        check_steps(loaded, where | {"name": {"eq": execution.steps[0]["name"]}})


def test_has_step_selects_the_models_executions(loaded):
    random = Random(SEED)
    for _ in range(10):
        where = {"hasStep": model_step_queries.filters(random)}
        check_executions(loaded, where)
        check_executions(loaded, {"not": where})


@pytest.mark.parametrize("test", ["eq", "lt", "lte", "gt", "gte", "exists"])
def test_a_test_of_age_and_its_negation_are_exact_at_their_bounds(loaded, test):
    tenant, steps = loaded
    tests = [{"ageMs": {test: operand}} for operand in ((True,) if test == "exists" else AGES)]
    measures = [{"op": "COUNT", "where": where} for each in tests for where in (each, {"not": each})]
    for document, held in ((AGGREGATE_STEPS, steps), (AGGREGATE, steps.executions)):
        for some in filter(None, (measures[:16], measures[16:])):
            check_groups(tenant, document, held, {"groupBy": [], "measures": some})


def test_executions_sort_and_group_by_age(loaded):
    tenant, steps = loaded
    age = {"field": "AGE_MS"}
    measures = [age | {"op": op} for op in ("MAX", "SUM", "COUNT_DISTINCT")]
    measures.append(age | {"op": "PERCENTILE", "percentile": 50})

    for direction in ("ASC", "DESC"):
        check_executions(loaded, None, [age | {"direction": direction}], [2, 30])
    for dimension in (age, {"field": "STATUS"}):
        check_groups(tenant, AGGREGATE, steps.executions, {"groupBy": [dimension], "measures": measures})


def test_each_execution_has_the_models_page_of_steps(loaded):
    tenant, steps = loaded
    random = Random(SEED)
    document = f"""query ($where: StepFilter, $orderBy: [StepOrder!], $first: Int) {{
        executions {{ nodes {{ steps({ARGUMENTS}) {{ totalCount nodes {{ stepId }} }} }} }}
    }}"""
    asked = [(model_step_queries.filters(random, 1), model_step_queries.orders(random), 3) for _ in range(6)]

    for where, order_by, first in [(None, None, 100), *asked]:
        nodes = tenant.query(document, where=where, orderBy=order_by, first=first)["executions"]["nodes"]
        lists = [steps.select(where, order_by, of=each) for each in steps.executions.select()]
        assert [node["steps"] for node in nodes] == [
            {"totalCount": str(len(own)), "nodes": [picked(step, "stepId") for step in own[:first]]}
            for own in lists
        ], (where, order_by)


def check_groups(tenant, document, held, query):
    query = {"where": {}, "having": [], "orderBy": []} | query
    assert rows(tenant.query(document, **query)["aggregate"]) == expected_rows(held, query), query


def test_groups_by_the_steps_and_the_executions_values_are_the_models(loaded):
    tenant, steps = loaded
    random = Random(SEED)

    for subject in STEP_DIMENSIONS:
        check_groups(tenant, AGGREGATE_STEPS, steps, random_step_query(random, subject))


def test_gaps_are_filled_between_the_bounds_on_the_steps_time_or_the_executions(loaded):
    tenant, steps = loaded
    bounds = {"startedAt": {"gte": "2026-11-14T11:48:00Z", "lte": "2026-11-14T12:07:00Z"}}
    starts = [model.instant(f"2026-11-14T{time}Z") for time in ("11:45", "11:50", "11:55", "12:00", "12:05")]

    for member, where in (("field", bounds), ("executionField", {"execution": bounds})):
        by = {member: "STARTED_AT", "bucket": "FIVE_MINUTES", "fillGaps": True}
        answer = tenant.query(AGGREGATE_STEPS, where=where, groupBy=[by], measures=[{"op": "COUNT"}])
        counts = [0, 0, 0, len(steps.select(where)), 0]
        assert rows(answer["aggregate"]) == list(zip(starts, counts, strict=True))
