"""Plans are made with no database: a probe's result is given by hand."""

import pytest

from runglass.backends.dialects import dialect_for
from runglass.backends.plan.aggregates import AggregatePlan, plan_buckets
from runglass.backends.plan.lists import plan_list
from runglass.backends.plan.plans import Form, Probe, Scan, Several, Target
from runglass.backends.sharding.stored_shard import StoredShard
from runglass.backends.tables import POOL
from runglass.core.aggregates.buckets import ERA, ORIGIN
from runglass.core.aggregates.check import check_aggregate
from runglass.core.aggregates.tree import AggregateQuery, Dimension, Measure, MeasureOp, TimeBucket
from runglass.core.attributes import Definition, Registry
from runglass.core.budget import Budget
from runglass.core.check import Checker, check_list
from runglass.core.entities import EVENTS, EXECUTIONS, Relation
from runglass.core.errors import InvalidCursor, InvalidQuery
from runglass.core.fields import EventField, Field
from runglass.core.identity import execution_key
from runglass.core.paging import Paging, encode_cursor
from runglass.core.query import (
    LATEST_FIRST,
    Compare,
    Flag,
    Key,
    ListQuery,
    Operator,
    Order,
    Related,
    Truncated,
    WritesAttribute,
    all_of,
    equals,
)
from runglass.core.values import AttributeType

SQLITE, POSTGRESQL, MYSQL = map(
    dialect_for, ("sqlite:///never-opened.db", "postgresql://u@127.0.0.1/x", "mysql://u@127.0.0.1/x")
)
REGISTRY = Registry(
    1, {"Tags": Definition("Tags", AttributeType.KEYWORD_LIST, 1, "tester", 0, len(POOL), 1, False)}
)
SHARD = StoredShard("orders", 7, registry=REGISTRY)
FAILED, TAGGED = equals(Field.STATUS, "FAILED"), Compare(Key("Tags"), Operator.CONTAINS_ANY, ("a",))
KEYS = [b"a" * 16, b"b" * 16]


def plan(query, dialect=SQLITE, relation=None, owners=(), single_statement=False):
    target = Target(dialect, SHARD, ("orders",), single_statement)
    return plan_list(
        target, check_list(REGISTRY, query, 0, relation), Paging.of(query.first, query.after), owners
    )


def aggregate(*measures, dimensions=(), shards=1):
    checked = check_aggregate(
        Checker(REGISTRY, EXECUTIONS), AggregateQuery(EXECUTIONS, measures, dimensions), 0
    )
    return plan_buckets(
        AggregatePlan(Target(SQLITE, SHARD, ("orders",)), checked, Budget(), shards, 0, frozenset())
    )


def test_queries_of_one_shape_share_a_statement_but_not_their_cursors():
    one, other = (ListQuery(EXECUTIONS, equals(Field.TASK_QUEUE, name)) for name in "ab")
    cursor = encode_cursor(plan(one).query, 0, (1, KEYS[0]))

    assert plan(one).statement is plan(other).statement
    assert plan(ListQuery(EXECUTIONS, one.where, after=cursor)).values == ["a", 1, KEYS[0]]
    with pytest.raises(InvalidCursor):
        plan(ListQuery(EXECUTIONS, other.where, after=cursor))


@pytest.mark.parametrize("dialect", [SQLITE, POSTGRESQL, MYSQL])
def test_the_sparsest_index_drives(dialect):
    probe = plan(ListQuery(EXECUTIONS, all_of(FAILED, TAGGED)), dialect)

    assert "attribute_values_driving" in probe.choose([[900], [100]]).statement.sql
    assert "attribute_values_driving" not in probe.choose([[None], [100]]).statement.sql


def test_only_a_database_without_statistics_is_helped_to_choose_between_fields():
    query = ListQuery(EXECUTIONS, all_of(FAILED, equals(Field.BUSINESS_KEY, "k")))

    assert [type(plan(query, dialect)) for dialect in (SQLITE, POSTGRESQL)] == [Probe, Scan]


def test_an_id_needs_no_probe():
    assert isinstance(plan(ListQuery(EXECUTIONS, all_of(FAILED, TAGGED, equals(Field.ID, "run")))), Scan)


def test_short_nested_lists_are_ranked_together_and_long_ones_are_read_apart():
    probe = plan(ListQuery(EVENTS), relation=Relation.EXECUTION, owners=KEYS)

    assert probe.choose([[]]).owners == KEYS
    assert [scan.values for scan in probe.choose([[KEYS[0]]]).plans] == [[key] for key in KEYS]


def test_a_few_long_histories_are_read_apart_and_merged():
    probe = plan(ListQuery(EVENTS, Related(EXECUTIONS, equals(Field.WORKFLOW_ID, "flow"))))
    apart, together = probe.choose([KEYS, [5_000, 5_000]]), probe.choose([KEYS, [3, 3]])

    assert (type(apart), apart.merge, type(together)) == (Several, True, Scan)
    assert {scan.query for scan in apart.plans} == {together.query}  # either one continues the other's pages


def test_both_ids_give_the_key_of_a_history():
    run = all_of(equals(Field.WORKFLOW_ID, "flow"), equals(Field.ID, "run"))

    assert plan(ListQuery(EVENTS, Related(EXECUTIONS, run))).values[-1] == execution_key("flow", "run")


def test_a_partly_sorted_page_stops_at_its_edge_where_the_database_would_sort_everything():
    query = ListQuery(EXECUTIONS, order=LATEST_FIRST)

    assert plan(query, MYSQL).choose([[123]]).values == [123]
    assert isinstance(plan(query, POSTGRESQL), Scan)


@pytest.mark.parametrize(
    ("query", "relation", "kinds"),
    [
        (ListQuery(EXECUTIONS), None, [int, bytes]),
        (ListQuery(EXECUTIONS, order=(Order(Field.TASK_QUEUE),)), None, [str, int, bytes]),
        (ListQuery(EVENTS), None, [int, bytes, int]),
        (ListQuery(EVENTS, order=(Order(EventField.TYPE),)), None, [str, int, bytes, int]),
        (ListQuery(EVENTS), Relation.EXECUTION, [int]),
    ],
)
def test_ties_are_broken_only_until_the_order_is_total(query, relation, kinds):
    assert [
        rule.kind for rule in plan(query, relation=relation, owners=KEYS[:1] if relation else ()).rules
    ] == kinds


def test_only_a_search_that_no_index_serves_gives_a_row_when_it_finds_none():
    indexed, searched = (
        plan(ListQuery(EXECUTIONS, where), single_statement=True) for where in (FAILED, Flag.IS_ROOT)
    )

    assert (indexed.form, searched.form) == (Form.ROWS, Form.PADDED_ROWS)


def test_the_latest_run_is_found_by_a_forced_index_only_on_mysql():
    statements = [plan(ListQuery(EXECUTIONS, Flag.IS_LATEST), each).statement for each in (MYSQL, SQLITE)]

    assert ["FORCE INDEX (executions_by_workflow_id)" in each.sql for each in statements] == [True, False]


@pytest.mark.parametrize(
    "query",
    [
        ListQuery(EVENTS, FAILED),
        ListQuery(EVENTS, TAGGED),
        ListQuery(EVENTS, Flag.IS_ROOT),
        ListQuery(EVENTS, order=(Order(Field.ID),)),
        ListQuery(EVENTS, Related(EVENTS, equals(EventField.TYPE, "x"))),
        ListQuery(EXECUTIONS, WritesAttribute()),
        ListQuery(EXECUTIONS, Related(EVENTS, FAILED)),
        ListQuery(EXECUTIONS, all_of(Related(EVENTS, WritesAttribute()), equals(EventField.TYPE, "x"))),
        ListQuery(EXECUTIONS, order=(Order(Truncated(Field.RUN_NUMBER, 1_000)),)),
    ],
)
def test_the_checker_refuses_what_the_entity_lacks(query):
    with pytest.raises(InvalidQuery, match=r"not a field of|cannot test|not a time"):
        plan(query)


def test_a_percentile_comes_with_the_groups_only_on_one_shard():
    measures = Measure(MeasureOp.COUNT), Measure(MeasureOp.PERCENTILE, Field.DURATION_MS, 95)

    assert [list(aggregate(*measures, shards=shards).groups()[2]) for shards in (1, 2)] == [[0, 1], [0]]


def test_buckets_in_a_zone_are_cut_only_for_the_eras_that_hold_data():
    utc, paris = (
        aggregate(dimensions=(Dimension(Field.STARTED_AT, TimeBucket.DAY, zone),))
        for zone in (None, "Europe/Paris")
    )
    era = (1_800_000_000_000_000 - ORIGIN) // ERA
    (pieces,) = paris.choose([[era * ERA, None]]).pieces

    assert len(utc.pieces[0]) == 1 < len(pieces)
    assert {(piece.start - ORIGIN) // ERA for piece in pieces} == {era}


def test_postgresql_keeps_one_plan_for_the_later_pages_of_a_repeated_filter():
    first = plan(ListQuery(EXECUTIONS, TAGGED), POSTGRESQL)
    cursors = [encode_cursor(first.query, 0, (start, KEYS[0])) for start in range(5)]
    scans = [plan(ListQuery(EXECUTIONS, TAGGED, after=cursor), POSTGRESQL) for cursor in cursors]

    unproven, *_, fourth, fifth = (scan.statement.for_best_plan(scan.values) for scan in scans)

    assert ("a" in unproven[1], unproven[2]) == (True, False)
    assert fifth == (fourth[0], [4, KEYS[0]], True)
