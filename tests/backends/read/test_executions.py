from testkit.gateways import event
from testkit.listing import executions, having


def test_events_become_an_execution_with_typed_attributes(tenant):
    tenant.register(Region="keyword", Tags="keyword_list")
    tenant.ingest(
        event(
            "order-1", at="2026-11-14T12:00:00Z", attributes={"Region": "eu", "Tags": ["vip"], "Total": 1.5}
        ),
        event("order-1", 2, "done", at="2026-11-14T12:00:02Z", status="completed"),
        event("order-2", parent_workflow_id="order-1", attributes={"Region": "us"}),
    )
    tenant.register(Total="double")

    assert tenant.workflow_ids({"attribute": {"key": "Tags", "containsAny": ["vip"]}}) == ["order-1"]
    assert tenant.workflow_ids({"attribute": {"key": "Total", "double": {"gt": 1}}}) == ["order-1"]
    assert tenant.query(
        """{ executions { totalCount nodes {
            workflowId status durationMs parent { id: executionId } children {
                nodes { id: executionId } } events { nodes { type } }
        } } }"""
    )["executions"] == {
        "totalCount": "2",
        "nodes": [
            {
                "workflowId": "order-1",
                "status": "COMPLETED",
                "durationMs": "2000",
                "parent": None,
                "children": {"nodes": [{"id": "order-2"}]},
                "events": {"nodes": [{"type": "started"}, {"type": "done"}]},
            },
            {
                "workflowId": "order-2",
                "status": "RUNNING",
                "durationMs": None,
                "parent": {"id": "order-1"},
                "children": {"nodes": []},
                "events": {"nodes": [{"type": "started"}]},
            },
        ],
    }


def at(minute):
    return f"2026-11-14T10:{minute:02}:00.000000Z"


def test_open_and_closed_runs_are_listed_together_by_start(tenant):
    tenant.ingest(event("a", at=at(0)), event("b", at=at(1), status="completed"), event("c", at=at(2)))

    assert tenant.workflow_ids() == ["c", "b", "a"]


def test_the_oldest_open_run_can_be_found(tenant):
    tenant.ingest(*(event(f"open-{minute}", at=at(minute)) for minute in (5, 1, 3)))
    tenant.ingest(event("closed", at=at(0), status="failed"))

    assert tenant.workflow_ids({"isTerminal": False}, [{"field": "STARTED_AT"}])[0] == "open-1"


def test_a_late_first_event_moves_the_start_and_a_missing_time_stays_missing(tenant):
    tenant.ingest(
        event("timed", 2, at=at(5), status="failed"), event("untimed", 2, at=at(5), status="failed")
    )
    tenant.ingest(event("timed", at=at(1), status="running"), event("untimed"))

    assert executions(tenant, "status startedAt closedAt durationMs") == {
        "timed": {"status": "FAILED", "startedAt": at(1), "closedAt": at(5), "durationMs": "240000"},
        "untimed": {"status": "FAILED", "startedAt": None, "closedAt": at(5), "durationMs": None},
    }


def test_a_run_that_opens_again_has_no_close(tenant):
    tenant.ingest(event("run", at=at(0)), event("run", 2, at=at(1), status="failed"))
    tenant.ingest(event("run", 3, at=at(2), status="waiting"))

    assert executions(tenant, "isTerminal closedAt durationMs") == {
        "run": {"isTerminal": False, "closedAt": None, "durationMs": None}
    }


def test_an_id_that_two_workflows_share_needs_the_workflow_id(tenant):
    tenant.ingest(event("a", execution_id="r1"), event("b", execution_id="r1"))

    refusal = tenant.error('{ execution(id: "r1") { id: executionId } }')
    assert (refusal["code"], refusal["field"]) == ("INVALID_QUERY", "workflowId")
    assert tenant.query(
        """{ found: execution(id: "r1", workflowId: "b") { workflowId }
             otherCase: execution(id: "R1") { id: executionId }
                 padded: workflow(id: "a ") { id: workflowId } }"""
    ) == {"found": {"workflowId": "b"}, "otherCase": None, "padded": None}


def test_a_namespace_that_was_never_written_to_is_empty(tenant):
    assert tenant.query(
        "{ namespaces { name } executions { totalCount } events { "
        "nodes { id: eventId } } attributeJournal { key } }"
    ) == {
        "namespaces": [],
        "executions": {"totalCount": "0"},
        "events": {"nodes": []},
        "attributeJournal": [],
    }


def test_two_namespaces_with_the_same_ids_never_mix(gateway):
    ours, theirs = gateway.tenant(), gateway.tenant()
    ours.register(Tags="keyword_list", Owner="keyword")
    ours.ingest(event("job", at=at(0), attributes={"Tags": ["ours"], "Owner": "us"}))
    ours.ingest(event("step", at=at(1), parent_workflow_id="job", parent_execution_id="later"))
    everything = """{
        namespaces { name } attributeDefinitions { key type valueCount } unregisteredAttributes { key }
        attributeJournal { key } events { nodes { type } } workflows { nodes {
            id: workflowId latestExecution { id: executionId } } }
        executions { totalCount nodes {
            id: executionId eventCount parent { id: executionId } children {
                totalCount nodes { id: executionId } } events { nodes { type } }
            workflow { executions { totalCount } } attributes { raw history { nodes { raw } } }
        } }
    }"""
    before = ours.query(everything)

    theirs.register(Tags="keyword_list", Owner="int")
    for sequence in (1, 2):
        theirs.ingest(event("job", sequence, "secret", attributes={"Tags": ["theirs"], "Owner": 1, "Spy": 1}))
    theirs.ingest(event("job", execution_id="later", at=at(9)), event("other", parent_workflow_id="job"))

    assert ours.query(everything) == before
    assert ours.workflow_ids({"isLatest": True}) == ["step", "job"]
    assert ours.workflow_ids({"hasEvent": {"type": {"eq": "secret"}}}) == []
    assert having(ours, "Tags", containsAny=["theirs"]) == set()
    assert having(ours, "Tags", containsAny=["theirs", "anyone's"]) == set()
    assert having(ours, "Tags", containsAny=["ours"]) == {"job"}
