"""Odd monitors, views and comparisons are answered or refused, and the queries that they write are right."""

import io
from random import Random

import pytest
from hypothesis import strategies as st

from runglass.gateway.cli.failures import Mistake
from runglass.gateway.cli.monitor_files import as_toml, read_monitors
from testkit import monitors, odd_inputs, odd_requests
from testkit.fuzzing import TYPES, fuzzed, graphql, outcome_of
from testkit.gateways import event
from testkit.strategies import DOUBLES, INTEGERS, NAMES, TEXTS, TIMES

TRY = """query ($monitor: MonitorInput!, $from: DateTime, $to: DateTime) {
  tryMonitor(monitor: $monitor, from: $from, to: $to, points: 2) {
    threshold { text number } points { at groups { keys { text } value { text } } } alerts { subject query }
  }
}"""
COMPARE = """query ($query: String, $selection: String!) {
  compare(query: $query, selection: $selection) { differences { query selectedCount baselineCount } }
}"""


@pytest.fixture(scope="module")
def varied(gateway):
    """Its runs come in two kinds that differ in everything, so that a comparison has much to tell."""
    tenant, random = gateway.tenant(), Random(1)
    tenant.register(**TYPES)
    values = {"size": INTEGERS[:6], "price": DOUBLES[:8], "due": TIMES, "depot": TEXTS, "loose": TEXTS}

    def run(number):
        own = Random(number % 2 if number < 50 else random.random())
        attributes = {key: own.choice(choices) for key, choices in values.items()}
        return event(
            f"run-{number}",
            at=own.choice(TIMES[:6]),
            workflow_type=own.choice(NAMES),
            status=own.choice(("failed", "running")) if number >= 50 else ("failed", "running")[number % 2],
            node_name=own.choice(NAMES),
            node_status="started",
            attributes=attributes | {"tags": own.sample(TEXTS, 2)},
        )

    tenant.ingest(*map(run, range(70)))
    return tenant


def counts_of(tenant, subject, queries):
    declared = " ".join(f"$q{at}: String" for at in range(len(queries)))
    fields = " ".join(f"q{at}: {subject}(query: $q{at}) {{ totalCount }}" for at in range(len(queries)))
    given = {f"q{at}": query for at, query in enumerate(queries)}
    answer = tenant.query(f"query ({declared}) {{ {fields} }}", **given) if queries else {}
    return [int(each["totalCount"]) for each in answer.values()]


@fuzzed(odd_requests.monitors, odd_inputs.mostly(st.none(), odd_inputs.times), st.booleans(), times=0.6)
def test_a_monitor_is_refused_or_its_alerts_lead_to_their_rows(varied, outcomes, monitor, time, is_start):
    response = graphql(varied, TRY, monitor=monitor, **{"from" if is_start else "to": time})

    outcomes[outcome := outcome_of(response)] += 1
    if outcome == "answered" and (alerts := response.json()["data"]["tryMonitor"]["alerts"][::10]):
        counts = counts_of(varied, alerts[0]["subject"].lower(), [each["query"] for each in alerts])
        assert all(counts) or not monitor["groupBy"] or "query" in monitor, alerts


@fuzzed(odd_requests.monitors, odd_inputs.times, times=0.4)
def test_a_monitor_is_refused_or_saved_and_can_then_be_muted_and_deleted(varied, outcomes, monitor, until):
    outcomes[outcome := outcome_of(graphql(varied, monitors.SAVE, monitor=monitor))] += 1

    outcome_of(graphql(varied, monitors.MUTE, name=monitor["name"], until=until))
    assert len(varied.query(monitors.MONITORS)["monitors"]) == (outcome == "answered")
    outcome_of(graphql(varied, monitors.DELETE, name=monitor["name"]))


@fuzzed(odd_requests.views, times=0.4)
def test_a_view_is_refused_or_comes_back_as_it_was_saved(varied, outcomes, view):
    saving = "mutation ($view: ViewInput!) { saveView(view: $view) { name } }"

    outcomes[outcome := outcome_of(graphql(varied, saving, view=view))] += 1

    saved = varied.query(f"{{ views {{ {' '.join(view)} }} }}")["views"]
    assert saved == [view] * (outcome == "answered")
    outcome_of(graphql(varied, "mutation ($name: String!) { deleteView(name: $name) }", name=view["name"]))


@fuzzed(odd_requests.filters, odd_inputs.mostly(st.none(), odd_requests.filters, 2), times=0.4)
def test_a_comparison_is_refused_or_its_queries_find_what_it_counted(varied, outcomes, selection, query):
    response = graphql(varied, COMPARE, selection=selection, query=query)

    outcomes[outcome := outcome_of(response)] += 1
    if outcome == "answered" and query is None:
        found = response.json()["data"]["compare"]["differences"]
        counted = [int(each["selectedCount"]) + int(each["baselineCount"]) for each in found]
        assert counts_of(varied, "executions", [each["query"] for each in found]) == counted, found


@fuzzed(odd_requests.monitor_files(), times=3)
def test_a_file_gives_a_printable_refusal_or_monitors_that_survive_an_export(outcomes, named):
    def read(name, content):
        file = io.BytesIO(content)
        file.name = name
        return read_monitors(file).monitors

    try:
        found = read(*named)
    except Mistake as error:
        message = error.message
    else:
        outcomes["answered"] += 1
        assert read("exported.toml", as_toml(found).encode()) == found
        return
    outcomes["refused"] += 1
    assert message.isprintable()
