import pytest

from runglass.backends.saved import monitors as stored_monitors
from testkit.gateways import Tenant, event, wait_until
from testkit.monitors import ALERT, DELETE, FAILURE_RATE, MONITORS, MUTE, SAVE, alerts, closed, in_state, save

TRY = f"""query ($monitor: MonitorInput!, $from: DateTime, $to: DateTime, $points: Int) {{
  tryMonitor(monitor: $monitor, from: $from, to: $to, points: $points) {{
    stepSeconds points {{ firingCount groups {{ value {{ text }} }} }} alerts {{ {ALERT} }}
  }}
}}"""
PAGE = """query ($after: String, $monitor: String) {
  alerts(first: 1, after: $after, monitor: $monitor) {
    nodes { keys { text } } pageInfo { hasNextPage endCursor }
  }
}"""


def test_each_group_fires_and_resolves_by_itself(gateway, tenant):
    tenant.ingest(
        *(closed(f"{type}{n}", type, "failed") for type in ("order", 'o"dd') for n in range(2)),
        closed("fine", "order", "completed"),
        closed("alone", "rare", "failed"),
        closed("old", "order", "failed", seconds_ago=3_600),
    )
    save(tenant, **FAILURE_RATE, minCount=2)

    monitor = in_state(tenant, "failure rate", "FIRING")

    shown = [(each["keys"][0]["text"], each["count"], each["isFiring"]) for each in monitor["groups"]]
    assert shown == [('o"dd', "2", True), ("order", "3", True), ("rare", "1", False)]
    for alert, count in zip(alerts(tenant), "23", strict=True):
        assert "now" not in alert["query"]
        found = tenant.query("query ($q: String) { executions(query: $q) { totalCount } }", q=alert["query"])
        assert found["executions"]["totalCount"] == count
    first = tenant.query(PAGE)["alerts"]["pageInfo"]
    second = tenant.query(PAGE, after=first["endCursor"])["alerts"]
    assert (second["nodes"], second["pageInfo"]["hasNextPage"]) == ([{"keys": [{"text": "order"}]}], False)
    oldest = tenant.query("{ alerts(last: 1) { nodes { keys { text } } pageInfo { hasPreviousPage } } }")[
        "alerts"
    ]
    assert oldest == {"nodes": second["nodes"], "pageInfo": {"hasPreviousPage": True}}
    assert tenant.query(PAGE, monitor="other")["alerts"]["nodes"] == []
    stranger = gateway.tenant()
    assert (stranger.query(MONITORS)["monitors"], alerts(stranger)) == ([], [])
    assert stranger.error(PAGE, after=first["endCursor"])["field"] == "after"

    tenant.ingest(*(closed(f"more{n}", "order", "completed") for n in range(5)))
    (resolved,) = wait_until(lambda: alerts(tenant, "RESOLVED"))

    assert (resolved["keys"], resolved["resolvedValue"]) == ([{"text": "order"}], {"text": "0.25"})
    assert [tenant.query(DELETE, name="failure rate")["deleteMonitor"] for _ in range(2)] == [True, False]
    assert [each["state"] for each in alerts(tenant)] == ["RESOLVED"] * 2


def at(minute):
    return f"2026-03-01T10:{minute:02}:00.000000Z"


def tried(tenant, **monitor):
    span = {"from": at(0), "to": at(50), "points": 6}
    trial = tenant.query(TRY, monitor={"name": "m"} | monitor, **span)["tryMonitor"]
    assert trial["stepSeconds"] == 600
    values = [each["groups"] and (each["groups"][0]["value"] or {}).get("text") for each in trial["points"]]
    return values, [(each["firedAt"], each["resolvedAt"]) for each in trial["alerts"]]


def test_a_monitor_is_tried_against_the_runs_as_they_stood_then(tenant):
    step = {"node_id": "1", "node_name": "bill"}
    tenant.ingest(
        event("slow", at=at(5), node_status="started", **step),
        event("slow", 2, at=at(35), node_status="failed", status="failed", **step),
        event("quick", at=at(12)),
        event("quick", 2, at=at(13), status="completed"),
        event("open", at=at(45)),
    )
    recent = "ClosedAt > now - 10m"

    assert tried(tenant, query=recent, measure="ratio where Status = failed", condition="> 5%") == (
        [None, None, "0.0", None, "1.0", None],
        [(at(40), at(50))],
    )
    assert tried(tenant, query="Age > 10m", condition="> 0") == (list("001100"), [(at(20), at(40))])
    assert tried(tenant, query="Age > 10m", condition="> 0", forSeconds=600)[1] == [(at(30), at(40))]
    ages = [None, "300000", "900000", "1500000", None, "300000"]
    assert tried(tenant, measure="max:Age", condition="> 10m") == (ages, [(at(20), at(40))])
    assert tried(tenant, subject="STEPS", measure="min:Age", condition="> 1h")[0] == [*ages[:-1], None]
    assert tried(tenant, query="Status = running", condition="> 5") == (list("011101"), [])
    assert tried(tenant, query="NOT HAS STEP (Status = failed)", condition="> 5")[0] == list("012212")
    assert tried(tenant, query="StartedAt > now - 15m", condition="= 0")[1] == [
        (at(30), at(50)),
        (at(0), at(10)),
    ]
    steps = {"subject": "STEPS", "groupBy": ["Name", "Execution.WorkflowId", "15m"]}
    assert tried(tenant, **steps, measure="p95:Duration", condition="> 5m") == (
        [[], None, None, None, "1800000", "1800000"],
        [(at(40), None)],
    )
    assert (tenant.query(MONITORS)["monitors"], alerts(tenant)) == ([], [])


def test_an_alert_of_steps_has_a_query_that_finds_them(sqlite_tenant):
    sqlite_tenant.register(**{"a b": "keyword"})
    for id, minute in (("early", 5), ("late", 20)):
        sqlite_tenant.ingest(event(id, at=at(minute), node_name="bill", node_status="started"))
    monitor = {"name": "m", "subject": "STEPS", "query": "IsOpen OR Wait > 1s", "condition": "> 0"}
    monitor["groupBy"] = ["Execution.`a b`", "Status", "15m"]

    found = sqlite_tenant.query(TRY, monitor=monitor, points=1)["tryMonitor"]["alerts"]

    listing = "query ($q: String) { steps(query: $q) { nodes { execution { workflowId } } } }"
    pages = [sqlite_tenant.query(listing, q=alert["query"])["steps"]["nodes"] for alert in found]
    assert pages == [[{"execution": {"workflowId": id}}] for id in ("early", "late")]


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"name": "a\nb"}, "name", "one line"),
        ({"query": "Stats = failed"}, "query", 'Did you mean "Status"'),
        ({"query": "IsTerminal ORDER BY StartedAt"}, "query", "ORDER BY"),
        ({"query": "x" * 4_097}, "query", "the limit is 4,096"),
        ({"groupBy": ["Nothing"]}, "groupBy", "neither a field nor"),
        ({"groupBy": ["Status"] * 2}, "groupBy", "once"),
        ({"measure": "median:Duration"}, "measure", "is not a measure"),
        ({"measure": "count where Status ="}, "measure", "needs a value"),
        ({"measure": "max:WorkflowType"}, "measure", "a number or a time"),
        ({"condition": "high"}, "condition", "Write it like"),
        ({"condition": "> 5"}, "condition", "from 0 to 1"),
        ({"measure": "p95:Duration"}, "condition", "not a duration"),
        ({"measure": "count", "condition": "= 0"}, "condition", "would never fire"),
        ({"measure": "count", "condition": "< 5", "minCount": 5}, "condition", "minCount"),
        ({"condition": "> 100%"}, "condition", "never has such a value"),
        ({"everySeconds": 0}, "everySeconds", "give 1 to"),
        ({"forSeconds": -1}, "forSeconds", "give 0 to"),
        ({"minCount": -1}, "minCount", "0 or more"),
        ({"channels": ["json://127.0.0.1/"]}, "channels", "no channel"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_monitor_is_refused_and_the_fault_named(sqlite_tenant, change, field, words):
    for document in (SAVE, TRY):
        error = sqlite_tenant.error(document, monitor=FAILURE_RATE | change)

        assert (error["code"], error["field"]) == ("INVALID_QUERY", field)
        assert words in error["message"]


def test_the_alert_of_runs_with_nothing_in_a_list_finds_the_empty_and_the_missing(sqlite_tenant):
    sqlite_tenant.register(Tags="keyword_list")
    held = {"empty": {"Tags": []}, "missing": {}, "tagged": {"Tags": ["a", 'b "c"']}}
    sqlite_tenant.ingest(*(event(name, attributes=attributes) for name, attributes in held.items()))
    monitor = {"name": "tags", "groupBy": ["Tags"], "condition": "= 2"}

    (alert,) = sqlite_tenant.query(TRY, monitor=monitor, points=1)["tryMonitor"]["alerts"]

    listed = "query ($query: String) { executions(query: $query) { nodes { workflowId } } }"
    found = sqlite_tenant.query(listed, query=alert["query"])["executions"]["nodes"]
    assert {each["workflowId"] for each in found} == {"empty", "missing"}


def test_a_sorted_query_and_a_misspelt_name_are_explained(sqlite_tenant):
    sorted_query = FAILURE_RATE | {"query": "IsRoot ORDER BY StartedAt"}
    assert "Leave out its ORDER BY" in sqlite_tenant.error(SAVE, monitor=sorted_query)["message"]
    sqlite_tenant.query(SAVE, monitor=FAILURE_RATE)
    assert 'Did you mean "failure rate"' in sqlite_tenant.error(MUTE, name="Failure rate")["message"]


def test_saving_again_keeps_the_mute_and_respects_the_cap(sqlite_tenant, monkeypatch):
    monkeypatch.setattr(stored_monitors, "MAX_MONITORS", 1)
    saved_at = save(sqlite_tenant, **FAILURE_RATE)["savedAt"]
    sqlite_tenant.query(MUTE, name="failure rate", until="2100-01-01T00:00:00Z")

    assert save(sqlite_tenant, **FAILURE_RATE)["savedAt"] == saved_at
    assert save(sqlite_tenant, **FAILURE_RATE, minCount=3)["savedAt"] > saved_at
    assert sqlite_tenant.query(MONITORS)["monitors"][0]["mutedUntil"].startswith("2100")
    assert "its limit" in sqlite_tenant.error(SAVE, monitor=FAILURE_RATE | {"name": "another"})["message"]
    assert "no monitor" in sqlite_tenant.error(MUTE, name="another")["message"]
    sqlite_tenant.query(DELETE, name="failure rate")


def test_edit_changes_monitors_but_shows_no_values(sqlite_gateway):
    reader, editor = (
        Tenant(sqlite_gateway, "m", sqlite_gateway.token("m", scopes=[s])) for s in ("read", "edit")
    )

    for document in (SAVE, MUTE, DELETE):
        assert reader.error(document, monitor=FAILURE_RATE, name="failure rate")["scope"] == "edit"
    assert editor.error(SAVE, monitor=FAILURE_RATE)["scope"] == "read"
    Tenant(sqlite_gateway, "m", sqlite_gateway.token("m", scopes=["read", "edit"])).query(
        SAVE, monitor=FAILURE_RATE
    )
    assert (
        editor.error('mutation { muteMonitor(name: "failure rate") { groups { count } } }')["scope"] == "read"
    )
    assert editor.error(TRY, monitor=FAILURE_RATE)["scope"] == "read"
    assert editor.query(DELETE, name="failure rate") == {"deleteMonitor": True}
