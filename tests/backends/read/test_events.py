from testkit.gateways import event
from testkit.listing import pages_of


def test_an_executions_events_page_by_sequence_in_either_direction(tenant):
    tenant.ingest(*(event("run", sequence, event_id=-sequence) for sequence in (10, 2, 0, 2**63 - 1)))
    document = """query ($direction: Direction, $after: String) { execution(id: "run") {
        events(direction: $direction, first: 3, after: $after) { nodes { sequence } pageInfo { endCursor } }
    } }"""

    for direction, step in (("ASC", 1), ("DESC", -1)):
        first = tenant.query(document, direction=direction)["execution"]["events"]
        rest = tenant.query(document, direction=direction, after=first["pageInfo"]["endCursor"])
        nodes = first["nodes"] + rest["execution"]["events"]["nodes"]
        assert [int(node["sequence"]) for node in nodes] == [0, 2, 10, 2**63 - 1][::step]


def test_minted_ids_rise_with_arrival_and_survive_a_repeat(tenant):
    document = "{ events { nodes { id: eventId sequence } } }"
    tenant.ingest(event("run", 3), event("run", 1))
    tenant.ingest(event("run", 2))
    before = tenant.query(document)

    tenant.ingest(event("run", 1))

    assert [node["sequence"] for node in before["events"]["nodes"]] == ["3", "1", "2"]
    assert tenant.query(document) == before


def test_events_that_share_an_id_are_each_listed_once(tenant):
    written = [(workflow_id, sequence) for workflow_id in "abc" for sequence in (1, 2)]
    tenant.ingest(*(event(*each, event_id=7) for each in written))

    pages = pages_of(tenant, "events", "sequence execution { id: executionId }", first=1)

    assert sorted((node["execution"]["id"], int(node["sequence"])) for (node,) in pages) == written


def test_runs_without_a_recent_signal_can_be_found(tenant):
    tenant.ingest(
        event("quiet", 1, "signalled", at="2026-11-14T10:00:00Z"),
        event("quiet", 2, "timer", at="2026-11-14T11:59:00Z"),
        event("busy", 1, "signalled", at="2026-11-14T11:55:00Z"),
    )
    recent_signal = {"type": {"eq": "signalled"}, "at": {"gte": "2026-11-14T11:00:00Z"}}

    assert tenant.workflow_ids({"isTerminal": False, "not": {"hasEvent": recent_signal}}) == ["quiet"]


def test_an_event_shows_the_attributes_that_it_wrote(tenant):
    tenant.ingest(event("run", attributes={"order": {"total": 5}, "Gone": None}), event("run", 2))

    first, second = tenant.query("{ events { nodes { attributeWrites { key raw } } } }")["events"]["nodes"]

    assert {write["key"]: write["raw"] for write in first["attributeWrites"]} == {
        "order.total": "5",
        "Gone": None,
    }
    assert second["attributeWrites"] == []
