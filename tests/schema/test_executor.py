"""The compiled plan gives exactly what graphql-core's own executor gives."""

from random import Random

import msgspec
import pytest
from anyio.from_thread import start_blocking_portal
from graphql import get_named_type, is_abstract_type, is_composite_type

from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.store import Store, open_store
from runglass.core import entities
from runglass.core.access import Grant, Permission
from runglass.core.budget import Budget
from runglass.core.errors import Unavailable
from runglass.core.feed import Change
from runglass.core.fields import Field
from runglass.core.query import ListQuery, equals
from runglass.gateway.settings.deployment import cluster_of
from runglass.schema import operations
from runglass.schema.context import Context
from runglass.schema.documents import SCHEMA
from runglass.schema.subgraph import subgraph_schema
from testkit import stores
from testkit.gateways import event
from testkit.stock_executor import run_unplanned

VARIABLES = [
    "$yes: Boolean!",
    "$no: Boolean = false",
    "$few: Int",
    "$where: Filter",
    "$ids: [ID!]!",
    '$key: String = "Size"',
]
A_PARENT = equals(Field.WORKFLOW_ID, "parent-1")
# Left out: these differ from one run to the next, as cursors hold the time of their first page.
CHANGING = {"cursor", "startCursor", "endCursor", "changesCursor"}
EXECUTIONS = ["first: 3", "first: $few", "last: 2, where: $where", "first: 2, orderBy: {field: EXECUTION_ID}"]
# The last of each list is refused, so that errors and null propagation are compared too.
ARGUMENTS = {
    "executions": [*EXECUTIONS, 'first: 1, where: {attribute: {key: "Size", text: {eq: "x"}}}'],
    "children": [*EXECUTIONS, "first: -1"],
    "events": ["first: 2", "first: $few, direction: DESC", 'first: 1, after: "damaged"'],
    "workflows": ["first: 2", "first: 1001"],
    "workflow": ['id: "parent-1"', 'id: "absent"'],
    "execution": ['id: "child-0-1"', 'id: "absent"', 'id: "\\u0000"'],
    "attribute": ["key: $key", 'key: "Tags"', 'key: "Loose"', 'key: "absent"'],
    "attributes": ['keys: ["Size", "Tags", "Due"]', "keys: [$key]"],
    "nodes": ["ids: $ids"],
    "history": ["first: 2", "first: 9999"],
    "aggregate": [
        "groupBy: [{field: STATUS}, {attribute: $key}], measures: [{op: COUNT}, {op: MAX, field: CLOSED_AT}]",
        "measures: {op: SUM}",
    ],
    "previewAttribute": ['key: $key, op: GT, value: "0"', 'key: "Due", op: GT, value: "soon"'],
    # The same type again changes nothing, so both executors meet the same registry.
    "registerAttribute": ["key: $key, type: INT", 'key: "", type: INT'],
    "reprojectAttribute": ["key: $key", 'key: "absent"'],
}


class Documents:
    def __init__(self, random):
        self._random = random
        self._fragments = []
        self._aliases = 0

    def operation(self, kind):
        if kind == "subscription":
            change = self._selection(SCHEMA.type_map["ExecutionChange"], depth=1)
            body = f"executionChanges {{ matches {change} }}"
        else:
            body = self._selection(getattr(SCHEMA, f"{kind}_type"), depth=0)
        rest = f"{{ {body} }} {' '.join(self._fragments)}"
        used = [variable for variable in VARIABLES if variable.partition(":")[0] in rest]
        return f"{kind} ({', '.join(used)}) {rest}" if used else f"{kind} {rest}"

    def _selection(self, type, depth):
        if is_abstract_type(type):
            chosen = self._random.sample(SCHEMA.get_possible_types(type), 3)
            return "id __typename " + " ".join(
                f"... on {each.name} {{ {self._variant(each, depth)} }}" for each in chosen
            )
        names = [name for name in type.fields if self._can_select(type, name, depth)]
        return " ".join(self._item(type, name, depth) for name in self._random.choices([*names, None], k=3))

    def _variant(self, type, depth):
        """Two types' fields of one name may differ in type, so each gets an alias."""
        self._aliases += 1
        names = [
            name for name in type.fields if name not in ARGUMENTS and self._can_select(type, name, depth)
        ]
        name = self._random.choice(names)
        inner = get_named_type(type.fields[name].type)
        return f"v{self._aliases}: {name}" + (
            f" {{ {self._selection(inner, depth + 2)} }}" if is_composite_type(inner) else ""
        )

    def _can_select(self, type, name, depth):
        field = type.fields[name]
        needs_arguments = any(str(argument.type).endswith("!") for argument in field.args.values())
        is_too_deep = depth > 4 and is_composite_type(get_named_type(field.type))
        return name not in CHANGING and not is_too_deep and (name in ARGUMENTS or not needs_arguments)

    def _item(self, type, name, depth):
        choose = self._random.choice
        directive = choose(["", "", "", "", " @include(if: $yes)", " @skip(if: $yes)", " @include(if: $no)"])
        item = name or "__typename"
        field = type.fields.get(name)
        if field and field.args and name in ARGUMENTS:
            self._aliases += 1
            item = f"a{self._aliases}: {name}({choose(ARGUMENTS[name])})"
        item += directive
        if field and is_composite_type(inner := get_named_type(field.type)):
            item += f" {{ {self._selection(inner, depth + 1)} }}"
        wrapping = choose(["", "", "", "inline", "named"])
        if wrapping == "named":
            self._fragments.append(f"fragment F{len(self._fragments)} on {type.name} {{ {item} }}")
            return f"...F{len(self._fragments) - 1}{directive}"
        return f"... on {type.name} {{ {item} }}" if wrapping else item


@pytest.fixture(scope="module")
def both_answers(sqlite_gateway):
    tenant = sqlite_gateway.tenant()
    tenant.register(Size="int", Tags="keyword_list", Due="datetime")
    for number in range(3):
        parent = f"parent-{number}"
        attributes = {"Size": [1, "big", None][number], "Tags": ["a", "b"], "Due": "2026-11-14", "Loose": 1.5}
        tenant.ingest(
            event(parent, at=1_000 * number, attributes=attributes),
            event(
                parent, 2, "ended", at=9_000, status="failed", node_name="step", attributes={"Size": number}
            ),
            *(event(f"child-{number}-{child}", parent_workflow_id=parent) for child in range(number + 2)),
        )
    with stores.opened(sqlite_gateway.settings, tenant.namespace) as store:
        # Too large for an Int, so that completing the field fails.
        store.project(stores.snapshot("child-0-1", 5, pending_attempt=2**40))
    tenant.ingest(event("parent-0", 3, node_name="pay", node_status="started"))
    listed = tenant.query(
        "{ executions { nodes { id } } workflows { nodes { id } } "
        "events { nodes { id } } steps { nodes { id } } }"
    )
    ids = ["absent", *(node["id"] for page in listed.values() for node in page["nodes"])]
    Random(7).shuffle(ids)
    grant = Grant("tester", frozenset([tenant.namespace]), frozenset(Permission))

    async def answer(store, operation, run):
        with RequestBudget(Budget()) as request_budget:
            context = Context(store, grant, request_budget)
            (changed,) = (await context.reader(None).page(ListQuery(entities.EXECUTIONS, A_PARENT))).nodes
            change = Change("cursor", changed, changed, matches=True)
            answered = msgspec.to_builtins(await run(operation, context, change))
        return answered["data"], sorted(answered.get("errors", []), key=repr)

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(open_store(cluster_of(sqlite_gateway.settings))) as store,
    ):

        def both_answers(document, variables=None, schema=SCHEMA):
            operation = operations.prepare(document, None, {"ids": ids, **(variables or {})}, schema)
            runs = (operations.Operation.run, run_unplanned)
            return [portal.call(answer, store, operation, run) for run in runs]

        yield both_answers


@pytest.mark.parametrize(("kind", "count"), [("query", 60), ("mutation", 10), ("subscription", 40)])
def test_random_operations_get_the_same_answer_from_both_executors(both_answers, kind, count):
    random, failures = Random(7), 0
    for _ in range(count):
        document = Documents(random).operation(kind)
        for yes in (True, False):
            where = random.choice([None, {"isRoot": yes}, {"not": {"status": {"in": ["FAILED"]}}}])
            key = random.choice(["Size", "Size", None])  # a default lets null through to a required argument
            variables = {"yes": yes, "few": random.randrange(3), "where": where, "key": key}

            planned, stock = both_answers(document, variables)

            assert msgspec.json.encode(planned) == msgspec.json.encode(stock), document  # order counts too
            failures += bool(stock[1])
    assert 0 < failures < 2 * count


def test_a_leaf_that_cannot_be_serialised_spoils_only_itself(both_answers):
    planned, stock = both_answers("{ executions { nodes { id: executionId pendingAttempt } } }")

    assert planned == stock
    assert [error["path"][-1] for error in planned[1]] == ["pendingAttempt"]


def test_a_failure_beneath_an_interface_has_the_same_path(both_answers):
    planned, stock = both_answers(
        """query ($ids: [ID!]!) { nodes(ids: $ids) {
            ... on Node { id } ... on Execution { pendingAttempt }
                ... on Step { name execution { id } } } }"""
    )

    assert planned == stock
    assert [error["path"][-1] for error in planned[1]] == ["pendingAttempt"]


def test_a_union_is_completed_alike(both_answers):
    nodes = both_answers("query ($ids: [ID!]!) { nodes(ids: $ids) { __typename id } }")[0][0]["nodes"]
    named = [node | {"__typename": f"Runglass{node['__typename']}"} for node in nodes if node]

    planned, stock = both_answers(
        """query ($named: [_Any!]!) { _entities(representations: $named) {
            __typename ... on RunglassNode { id } ... on RunglassExecution { pendingAttempt } } }""",
        {"named": named},
        subgraph_schema(),
    )

    assert planned == stock
    assert [each["id"] for each in planned[0]["_entities"]] == [each["id"] for each in named]


def test_the_failure_of_a_required_field_takes_its_parent_with_it(both_answers, monkeypatch):
    async def fail(*_):
        raise Unavailable("Down.")

    monkeypatch.setattr(Store, "namespaces", fail)

    planned, stock = both_answers("{ executions { totalCount } namespaces { name } }")

    assert planned == stock
    assert planned[0] is None
