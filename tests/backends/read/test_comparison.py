import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runglass.core.comparison.evidence import Counts, evidence, threshold
from runglass.core.comparison.ranges import edges_between
from runglass.core.values import AttributeType
from testkit import planted
from testkit.gateways import event
from testkit.model_aggregates import with_budget

COMPARE = """query ($selection: String!, $query: String, $namespaces: [String!]) {
  compare(selection: $selection, query: $query, namespaces: $namespaces) {
    selectedCount baselineCount skipped
    differences { field attribute query value { text } selectedCount baselineCount isOutcome }
  }
}"""
COUNT = "query ($query: String) { executions(query: $query) { totalCount } }"


def compare(tenant, selection="Status = failed", **variables):
    return tenant.query(COMPARE, selection=selection, **variables)["compare"]


def queries(comparison):
    return [each["query"] for each in comparison["differences"]]


def stock(tenant, seed, cause=None):
    tenant.register(**planted.TYPES)
    tenant.ingest(*planted.runs(seed, cause))


def test_one_customer_whose_six_runs_failed_comes_first_and_symptoms_last(tenant):
    stock(tenant, 1, next(iter(planted.CAUSES.values())))

    comparison = compare(tenant)

    cause, symptom = comparison["differences"]
    assert cause == {
        "field": None,
        "attribute": "Customer",
        "query": 'Customer = "c7"',
        "value": {"text": "c7"},
        "selectedCount": "6",
        "baselineCount": "0",
        "isOutcome": False,
    }
    assert (symptom["query"], symptom["isOutcome"]) == ("DurationMs < 3s", True)
    assert int(comparison["selectedCount"]) + int(comparison["baselineCount"]) == 1_200


def test_data_with_no_cause_gets_no_claim(sqlite_tenant):
    stock(sqlite_tenant, 2)

    for selection in ("Status = failed", "Duration > 8s", "Region = eu", "StartedAt > 2026-09-22T00:00:00Z"):
        comparison = compare(sqlite_tenant, selection)
        assert int(comparison["selectedCount"]) > 30
        assert comparison["differences"] == []


def test_each_difference_has_a_query_that_finds_exactly_its_runs(tenant):
    types = {"a `b`": "keyword", "Status": "text", "ErrorType": "int", "not": "bool", "Due": "datetime"}
    tenant.register(**types, Tags="keyword_list", Price="double", Size="int", Gone="int")

    def run(number):
        bad = number < 20
        attributes = {
            "a `b`": 'say "hi"\\\n' if bad else "fine",
            "Status": "two words" if bad else "two",
            "ErrorType": 7 if bad else number % 5,
            "not": bad,
            "Due": f"2027-01-{20 if bad else number % 9 + 1:02}T10:00:00Z",
            "Tags": ["x", "y"] if bad else ["y"],
            "Price": -0.35 + number / 1_000 if bad else number / 7,
            "Size": 2**62 + number if bad else number,
        } | ({} if bad else {"Gone": 1})
        return event(f"w{number}", status="failed" if bad else "completed", attributes=attributes)

    tenant.ingest(*map(run, range(60)))

    differences = compare(tenant)["differences"]

    assert {each["attribute"] for each in differences} == {*types, "Tags", "Price", "Size", "Gone"}
    for each in differences:
        assert (each["selectedCount"], each["baselineCount"]) == ("20", "0")
        assert tenant.query(COUNT, query=each["query"])["executions"]["totalCount"] == "20", each["query"]
    assert {"Gone IS NULL", "ErrorType = 7"} <= {each["query"] for each in differences}


def test_a_selection_by_steps_gives_what_the_same_selection_by_status_does(tenant):
    tenant.register(Region="keyword", Size="int")

    def run(number):
        status = "failed" if number % 8 == 0 or number > 60 else "completed"
        attributes = {"Region": "eu" if number % 8 else "us", "Size": number}
        return event(f"w{number}", status=status, node_name="bill", node_status=status, attributes=attributes)

    tenant.ingest(*map(run, range(80)))

    by_steps = compare(tenant, "HAS STEP (Status = failed)", query="Size > 3 OR Size = 0 ORDER BY Size")

    assert by_steps == compare(tenant, query="Size > 3 OR Size = 0")
    assert queries(by_steps) == ["Size >= 60", 'Region = "us"']


def test_runs_with_a_step_are_compared_as_the_same_runs_of_one_type_are(tenant):
    """The replica counts such a comparison in one statement, with its lists and ids."""
    tenant.register(Tags="keyword_list", Customer="keyword", Order="keyword", Size="int")

    def run(number):
        status = "failed" if number % 30 == 0 or number % 47 == 1 else "completed"
        tags = ["bulk", "rush"] if number % 30 == 0 else [["bulk"], ["gift", "bulk"], []][number % 3]
        attributes = {"Tags": tags, "Customer": f"c{number % 47}", "Order": f"o{number}", "Size": number % 30}
        name = "bill" if number % 4 else "ship"
        step = {"node_name": name, "node_status": status}
        return event(f"w{number}", status=status, workflow_type=name, attributes=attributes, **step)

    tenant.ingest(*map(run, range(900)))

    by_steps = compare(tenant, "HAS STEP (Name = bill AND Status = failed)", query="HAS STEP (Name = bill)")

    assert by_steps == compare(tenant, query="WorkflowType = bill")
    assert {'Customer = "c1"', 'Tags = "rush"', "Size = 0"} <= {*queries(by_steps)}


def test_an_outlier_hides_no_range_and_an_integer_may_be_an_id(tenant):
    tenant.register(Amount="double", Account="int")

    def run(number):
        bad, is_outlier = 100 <= number < 120, number == 0
        amount = 1e12 if is_outlier else 700.0 + number if bad else number * 7 % 500 + 0.5
        attributes = {"Amount": amount, "Account": 1_107 if bad else 1_000 + number * 37 % 100 * 2}
        at = "1970-01-02T00:00:00Z" if is_outlier else f"2026-03-01T{number // 10:02}:0{number % 10}:00Z"
        return event(f"w{number}", at=at, status="failed" if bad else "completed", attributes=attributes)

    tenant.ingest(*map(run, range(200)))

    assert {
        "Account = 1107",
        "Amount >= 800.0 AND Amount < 1000000.0",
        "StartedAt >= 2026-03-01T10:00:00Z AND StartedAt < 2026-03-01T12:00:00Z",
    } <= set(queries(compare(tenant)))


def test_a_value_seen_once_is_no_finding(tenant):
    tenant.register(Customer="keyword")
    tenant.ingest(
        *(event(f"w{n}", status="completed", attributes={"Customer": "usual"}) for n in range(300)),
        event("x", status="failed", attributes={"Customer": "rare"}),
        event("y", status="failed", attributes={"Customer": "usual"}),
    )

    assert compare(tenant) == {"selectedCount": "2", "baselineCount": "300", "skipped": [], "differences": []}
    assert compare(tenant, query="Customer = nobody")["selectedCount"] == "0"


def test_customers_with_too_few_runs_to_stand_out_do_not_hide_one_who_does(sqlite_tenant):
    sqlite_tenant.register(Customer="keyword")

    def run(number):
        customer = f"c{number % 20}" if number < 120 else f"once-{number}"
        has_failed = customer == "c7" or number % 6 == 0
        return event(
            f"w{number}", status="failed" if has_failed else "completed", attributes={"Customer": customer}
        )

    sqlite_tenant.ingest(*map(run, range(900)))

    assert queries(compare(sqlite_tenant)) == ['Customer = "c7"']


@pytest.mark.parametrize("selection", ["Status = failed", "HAS STEP (Status = failed)"])
def test_an_unparseable_value_does_not_hide_its_run_from_the_other_attributes(sqlite_tenant, selection):
    sqlite_tenant.register(Region="keyword", Size="int")

    def run(number):
        status, attributes = "completed", {"Region": "eu", "Size": number % 3}
        if number < 12:
            status, attributes = "failed", {"Region": "us", "Size": "n/a" if number % 2 else number % 3}
        return event(f"w{number}", status=status, node_name="bill", node_status=status, attributes=attributes)

    sqlite_tenant.ingest(*map(run, range(60)))

    (found,) = compare(sqlite_tenant, selection)["differences"]
    assert (found["query"], found["selectedCount"]) == ('Region = "us"', "12")


def test_the_answer_does_not_depend_on_which_fields_are_counted_together(sqlite_tenant):
    stock(sqlite_tenant, 3, planted.CAUSES["One build, with 5% of the runs, fails 40% of them"])
    variables = {"selection": "Status = failed"}

    with_few_groups = with_budget(sqlite_tenant, {"max_groups": 210}, COMPARE, **variables)["data"]["compare"]

    assert with_few_groups == compare(sqlite_tenant)
    assert queries(with_few_groups)[0] == 'BuildId = "b2"'


@pytest.mark.parametrize(("runs", "percent"), [(6, 11), (8, 20), (11, 30), (19, 50)])
def test_the_fewest_failed_runs_that_single_out_one_customer_of_200_are_as_documented(runs, percent):
    def passes(own):
        others = 199 * own
        failed = others * percent // 100
        return evidence((own, 0), Counts(failed + own, others - failed), 200) >= threshold(18)

    assert (passes(runs - 1), passes(runs)) == (False, True)


def test_a_list_is_null_only_where_it_is_missing(sqlite_tenant):
    sqlite_tenant.register(Tags="keyword_list")
    failed = [{}] * 15 + [{"Tags": []}] * 5
    sqlite_tenant.ingest(
        *(event(f"f{n}", status="failed", attributes=each) for n, each in enumerate(failed)),
        *(event(f"c{n}", status="completed", attributes={"Tags": ["a"] * (n > 3)}) for n in range(40)),
    )

    (found,) = compare(sqlite_tenant)["differences"]

    assert (found["query"], found["selectedCount"], found["baselineCount"]) == ("Tags IS NULL", "15", "0")
    assert sqlite_tenant.query(COUNT, query=found["query"])["executions"]["totalCount"] == "15"


def test_namespaces_are_compared_too_but_only_those_granted(gateway):
    one, other = gateway.tenant(), gateway.tenant()
    one.register(Size="int")
    other.register(Size="keyword")
    one.ingest(*(event(f"w{n}", status="failed") for n in range(12)))
    other.ingest(*(event(f"w{n}", status="completed") for n in range(12)))
    names = [one.namespace, other.namespace]
    assert one.error(COMPARE, selection="IsTerminal", namespaces=names)["code"] == "FORBIDDEN"

    one.token = gateway.token(*names)

    assert queries(compare(one, namespaces=names)) == [f'Namespace = "{one.namespace}"']


def test_an_attribute_with_too_many_values_is_named_as_skipped(sqlite_tenant):
    sqlite_tenant.register(Customer="keyword")
    statuses = ["failed"] * 100 + ["completed"] * 900
    sqlite_tenant.ingest(
        *(
            event(f"w{n}", status=each, attributes={"Customer": f"c{n % 20}"})
            for n, each in enumerate(statuses)
        )
    )
    body = {"query": COMPARE, "variables": {"selection": "Status = failed"}}

    answer = sqlite_tenant.request(
        "POST", "/graphql", json=body | {"extensions": {"budget": {"max_groups": 15}}}
    )

    assert answer.json()["data"]["compare"]["skipped"] == ["Customer"]


@pytest.mark.parametrize("selection", ["", "Status = nonsense", "Nope = 1", "IsTerminal ORDER BY StartedAt"])
def test_a_bad_selection_is_named_as_the_fault(sqlite_tenant, selection):
    error = sqlite_tenant.error(COMPARE, selection=selection)

    assert (error["code"], error["field"]) == ("INVALID_QUERY", "selection")


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4))
def test_the_evidence_never_overstates_fishers_exact_test(cells):
    a, b, c, d = cells
    ways = sum(math.comb(a + c, a + more) * math.comb(b + d, b - more) for more in range(min(b, c) + 1))
    exact = -math.log(Fraction(ways, math.comb(a + b + c + d, a + b)))

    found = evidence(Counts(a, b), Counts(a + c, b + d), 1)

    assert found <= exact + 1e-9
    assert exact < 5 or a < 2 or found > exact - 0.2


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_any_span_of_doubles_is_cut_into_few_ranges(ends):
    least, most = sorted(ends)

    edges = edges_between(least, most, AttributeType.DOUBLE)

    assert len(edges) <= 110
    assert all(least < edge <= most for edge in edges)
