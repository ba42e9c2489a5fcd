"""Every kind of list with a sealed cursor. They need three children of `a`, each with two steps."""

from collections.abc import Callable
from typing import NamedTuple

from runglass.gateway.compat.durable_workflow.control_plane import VERSION, VERSION_HEADER
from testkit.subscribers import CHANGES, EVENTS, changes_cursor, subscribed


class Listed(NamedTuple):
    first_cursor: Callable  # given a tenant
    goes_on: Callable  # given a tenant and a cursor: false if that is refused as the caller's mistake


def _at_path(answer, path):
    for step in path.split():
        answer = answer[step]
    return answer


def _graphql(path, selection):
    document = f"query ($after: String) {{ {selection} }}".replace("(PAGE", "(first: 1, after: $after")
    document = document.replace("END", "{ pageInfo { endCursor } }")

    def goes_on(tenant, cursor):
        codes = [
            error["extensions"]["code"] for error in tenant.graphql(document, after=cursor).get("errors", ())
        ]
        assert codes in ([], ["INVALID_QUERY"])
        return not codes

    return Listed(lambda tenant: _at_path(tenant.query(document), f"{path} pageInfo endCursor"), goes_on)


def _subscription(document):
    def goes_on(tenant, cursor):
        with subscribed(tenant, document, after=cursor) as socket:
            if not socket.early or socket.early[0]["type"] == "next":
                return True
            assert socket.error()["code"] in ("INVALID_QUERY", "CURSOR_EXPIRED")
            return False

    return Listed(changes_cursor, goes_on)


def _hopskip(send, path="next_cursor"):
    def goes_on(tenant, cursor):
        response = send(tenant, {"limit": 1, "cursor": cursor})
        assert response.status_code in (200, 400), response.text
        return response.is_success

    return Listed(lambda tenant: _at_path(send(tenant, {"limit": 1}).json(), path), goes_on)


def _hopskip_get(path):
    return _hopskip(
        lambda tenant, paging: tenant.request("GET", path.format(tenant.namespace), params=paging)
    )


def _hopskip_query(**query):
    def send(tenant, paging):
        body = {"namespace": tenant.namespace, "query": query | paging}
        return tenant.request("POST", "/api/workflows/query", json=body)

    return _hopskip(send, "result next_cursor")


def _durable_page(tenant, **parameters):
    headers = {VERSION_HEADER: VERSION, "X-Namespace": tenant.namespace}
    response = tenant.request("GET", "/api/workflows", params={"page_size": 1, **parameters}, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()


LISTS = {
    "executions": _graphql("executions", 'executions(PAGE, query: "StartTime > now - 9000w") END'),
    "sorted": _graphql("executions", 'executions(PAGE, query: "ORDER BY price, depot DESC, due") END'),
    "by start": _graphql("executions", 'executions(PAGE, query: "ORDER BY StartTime, size") END'),
    "children": _graphql("execution children", 'execution(id: "a") { children(PAGE) END }'),
    "history": _graphql("execution events", 'execution(id: "a") { events(PAGE) END }'),
    "events": _graphql("events", "events(PAGE) END"),
    "steps": _graphql("steps", 'steps(PAGE, query: "ORDER BY Age, Name") END'),
    "own steps": _graphql("execution steps", 'execution(id: "a") { steps(PAGE) END }'),
    "workflows": _graphql("workflows", "workflows(PAGE) END"),
    "groups": _graphql(
        "aggregate",
        "aggregate(PAGE, measures: {op: COUNT}, groupBy: [{field: EXECUTION_ID} "
        "{field: STARTED_AT, bucket: DAY}]) END",
    ),
    "changes": _subscription(CHANGES),
    "new events": _subscription(EVENTS),
    "Hopskip rows": _hopskip_query(orders=[{"column": "due"}, {"column": "workflow"}]),
    "Hopskip groups": _hopskip_query(breakdowns=["workflow", "price"], calculations=[{"op": "COUNT"}]),
    "Hopskip workflows": _hopskip_get("/api/workflows"),
    "Hopskip provenance": _hopskip_get("/api/workflows/{}/a/provenance"),
    # Durable Workflow starts again at a bad token.
    "Durable Workflow": Listed(
        lambda tenant: _durable_page(tenant)["next_page_token"],
        lambda tenant, cursor: (
            _durable_page(tenant, next_page_token=cursor)["workflows"] != _durable_page(tenant)["workflows"]
        ),
    ),
}
