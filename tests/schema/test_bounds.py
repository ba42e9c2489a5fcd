import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runglass.gateway.graphql.route import MAX_BODY_BYTES
from runglass.schema import bounds, translate
from testkit.gateways import event

FILTERED = "query ($where: Filter) { executions(where: $where) { totalCount } }"


def each(count, template):
    return " ".join(template.replace("#", str(number)) for number in range(count))


def tokens(count):
    keys = '"a" ' * (count - 36)
    selection = "{ executions(first: 0) { nodes { attributes(keys: $a) { key } } } }"
    return f"query ($a: [String!] = [{keys}]) {selection}"


def nesting(depth):
    negations = depth - 2
    return "{ executions(where: " + "{not: " * negations + "{}" + "}" * negations + ") { totalCount } }"


def depth(levels):
    return '{ execution(id: "a") {' + "parent {" * (levels - 2) + "id" + "}" * levels


def fragment_chain(length):
    links = "".join(f"fragment F{n} on Query {{ ...F{n + 1} }}" for n in range(1, length))
    return f"{{ ...F1 }} {links} fragment F{length} on Query {{ __typename }}"


def fields(count):
    whole, rest = divmod(count, 50)
    return "{" + each(whole, 'a#: workflow(id: "a") {' + " id" * 49 + "}") + " __typename" * rest + "}"


def definitions(count):
    return "{" + each(count - 1, "...F#") + "}" + each(count - 1, "fragment F# on Query { a#: __typename }")


@pytest.mark.parametrize(
    ("document", "limit", "complaint"),
    [
        (tokens, bounds.MAX_TOKENS, "tokens"),
        (definitions, bounds.MAX_DEFINITIONS, "operations and fragments"),
        (nesting, bounds.MAX_NESTING, "nests brackets"),
        (depth, bounds.MAX_DEPTH, "levels deep"),
        (fragment_chain, bounds.MAX_DEPTH, "levels deep"),
        (fields, bounds.MAX_FIELDS, "fields"),
        (lambda n: "{" + each(n, "a#: __typename") + "}", bounds.MAX_ALIASES, "aliases"),
        (
            lambda n: "{ __schema {" + each(n, "a#: types { name }") + "} }",
            bounds.MAX_INTROSPECTION_ALIASES,
            "introspection",
        ),
        (lambda n: f"{{ {'a' * n}: __typename }}", bounds.MAX_ALIAS_CHARACTERS, "an alias"),
        (lambda n: "{" + "__typename " * n + "}", bounds.MAX_REPEATS, "times"),
        (
            lambda n: (
                f"{{ executions(first: 1000) {{ nodes {{ events(first: {n}) "
                f"{{ nodes {{ id: eventId }} }} }} }} }}"
            ),
            bounds.MAX_OBJECTS // 1_000 - 1,
            "lower `first`",
        ),
        (
            lambda n: (
                "{ executions(first: 1000) { nodes { events { nodes {" + each(n, "a#: id") + "} } } } }"
            ),
            bounds.MAX_VALUES // 100_000 - 1,
            "lower `first`",
        ),
    ],
)
def test_a_document_works_at_a_bound_and_is_refused_past_it(sqlite_tenant, document, limit, complaint):
    sqlite_tenant.query(document(limit))

    refusal = sqlite_tenant.graphql(document(limit + 1))

    assert "data" not in refusal
    assert refusal["errors"][0]["extensions"]["code"] == "INVALID_QUERY"
    assert complaint in refusal["errors"][0]["message"]


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_body_works_at_its_bound_and_is_refused_past_it(sqlite_tenant, in_chunks):
    def send(size):
        body = json.dumps({"query": "{ __typename }"}).ljust(size).encode()
        content = iter([body]) if in_chunks else body
        return sqlite_tenant.request(
            "POST", "/graphql", content=content, headers={"Content-Type": "application/json"}
        )

    assert send(MAX_BODY_BYTES).status_code == 200
    assert send(MAX_BODY_BYTES + 1).status_code == 413


def test_variables_work_at_the_bound_of_nesting_and_are_refused_past_it(sqlite_tenant):
    where = {}
    for _ in range(bounds.MAX_NESTING):
        where = {"not": where}

    sqlite_tenant.query(FILTERED, where=where)
    assert "variables that nest" in sqlite_tenant.error(FILTERED, where={"not": where})["message"]


def test_a_variable_counts_each_time_that_it_is_used(sqlite_tenant):
    def document(uses):
        selections = each(uses, "a#: attributes(keys: $keys) { key }")
        return f"query ($keys: [String!]) {{ executions(first: 0) {{ nodes {{ {selections} }} }} }}"

    keys = ["a"] * (bounds.MAX_ARGUMENT_VALUES // 10 - 2)

    sqlite_tenant.query(document(9), keys=keys)
    assert "variables and arguments" in sqlite_tenant.error(document(10), keys=keys)["message"]


@pytest.mark.parametrize(("declaration", "variables"), [("Int", {"n": 1000}), ("Int = 1000", {})])
def test_page_sizes_in_variables_and_fragments_count_towards_the_cost(sqlite_tenant, declaration, variables):
    document = f"""query ($n: {declaration}) {{ executions(first: $n) {{ edges {{ node {{ ...F }} }} }} }}
        fragment F on Execution {{ children(first: $n) {{ nodes {{ id: executionId }} }} }}"""

    sqlite_tenant.query(document, n=10)
    assert "lower `first`" in sqlite_tenant.error(document, **variables)["message"]


@pytest.mark.parametrize("operation", ["{ ...F0 }", "{ __typename }"], ids=["used", "unused"])
def test_fragments_that_multiply_are_refused(sqlite_tenant, operation):
    levels = "".join(f"fragment F{n} on Query {{ {f'...F{n + 1} ' * 10} }}" for n in range(15))

    assert "The operation selects" in sqlite_tenant.error(operation + levels)["message"]


def test_fragments_that_form_a_cycle_are_refused(sqlite_tenant):
    document = """{ execution(id: "a") { ...A } }
        fragment A on Execution { parent { ...B } } fragment B on Execution { ...A }"""

    assert "within itself" in sqlite_tenant.error(document)["message"]


@pytest.mark.parametrize(("start", "bracket"), [("", "{ a "), ("{ a(b: ", "["), ("query ($a: ", "[")])
def test_brackets_that_would_exhaust_the_stack_are_refused(sqlite_tenant, start, bracket):
    assert sqlite_tenant.error(start + bracket * 5_000)["code"] == "INVALID_QUERY"


@pytest.mark.parametrize("padding", ["\n" * 2_000, " " * 40_000], ids=["lines", "length"])
def test_errors_in_a_long_document_are_not_placed_as_each_would_scan_it(sqlite_tenant, padding):
    for document in ("{ nothing }", "{ executions(first: -1) { totalCount } }"):
        assert "locations" in sqlite_tenant.graphql(document)["errors"][0]
        assert "locations" not in sqlite_tenant.graphql(padding + document)["errors"][0]


@pytest.mark.parametrize("number", [2**63, -(2**63) - 1, str(2**63), "9" * 100, 1e300, 1.5, True])
def test_a_long_must_be_a_whole_number_of_64_bits(sqlite_tenant, number):
    assert sqlite_tenant.error(FILTERED, where={"runNumber": {"eq": number}})["code"] == "INVALID_QUERY"


def test_the_greatest_long_is_exact(sqlite_tenant):
    sqlite_tenant.ingest(event("greatest", run_number=2**63 - 1), event("next", run_number=2**63 - 2))

    for spelling in (2**63 - 1, str(2**63 - 1)):
        assert sqlite_tenant.workflow_ids({"runNumber": {"eq": spelling}}) == ["greatest"]


@pytest.mark.parametrize("number", ["9" * 5_000, "1e999"], ids=["digits", "exponent"])
@pytest.mark.parametrize(
    "arguments",
    ["first: N", "where: {durationMs: {eq: N}}", 'where: {attribute: {key: "Total", double: {lt: N}}}'],
)
def test_a_huge_literal_is_refused(sqlite_tenant, arguments, number):
    sqlite_tenant.register(Total="double")
    document = f"{{ executions({arguments.replace('N', number)}) {{ totalCount }} }}"

    assert sqlite_tenant.error(document)["code"] == "INVALID_QUERY"


def test_introspection_beside_data_is_answered_in_order(sqlite_tenant):
    document = """query ($name: String!, $no: Boolean!) { a: executions { totalCount } ...F __typename }
        fragment F on Query { __type(name: $name) { ...T } b: namespaces @include(if: $no) { name } }
        fragment T on __Type { kind }"""

    assert list(sqlite_tenant.query(document, name="Long", no=False).items()) == [
        ("a", {"totalCount": "0"}),
        ("__type", {"kind": "SCALAR"}),
        ("__typename", "Query"),
    ]


def test_others_are_answered_while_a_large_operation_is_read(sqlite_tenant, monkeypatch):
    begun, answered = threading.Event(), threading.Event()
    check_document = bounds.check_document

    def check_once_another_is_answered(document):
        if not begun.is_set():
            begun.set()
            assert answered.wait(20)
        return check_document(document)

    monkeypatch.setattr(bounds, "check_document", check_once_another_is_answered)
    with ThreadPoolExecutor() as threads:
        large = threads.submit(sqlite_tenant.query, "{ __typename }".ljust(10_000))
        assert begun.wait(20)
        sqlite_tenant.query("{ __typename }")
        answered.set()

    assert large.result() == {"__typename": "Query"}


def test_a_nested_filter_is_translated_once_for_all_parents(sqlite_tenant, monkeypatch):
    sqlite_tenant.ingest(*(event(f"run-{number}") for number in range(5)))
    comparisons, seen = translate.comparisons, []
    monkeypatch.setattr(translate, "comparisons", lambda *given: seen.append(given) or comparisons(*given))

    sqlite_tenant.query(
        """{ executions { nodes {
            children(where: {executionId: {eq: "a"}}) { totalCount }
                events(where: {type: {eq: "a"}}) { nodes { id: eventId } }
        } } }"""
    )

    assert len(seen) == 2
