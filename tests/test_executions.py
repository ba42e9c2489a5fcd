from tests.gateways import event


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
            workflowId status durationMs parent { id } children { nodes { id } } events { nodes { type } }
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
