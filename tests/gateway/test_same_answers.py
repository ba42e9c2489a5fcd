"""One question, put through GraphQL and through each shim that can ask it, finds the same executions."""

from testkit.durable_api import call
from testkit.gateways import event
from testkit.hopskip_api import result, where
from testkit.noetl_api import ids

MARCH_3 = 1_804_032_000_000
RUNS = {
    "r1": ("ferry", "sea.cross", "continued", {"Port": "oban", "Cars": 40}),
    "r2": ("ferry", "sea.cross", "completed", {"Port": "Oban", "Cars": 12}),
    "r3": ("barge", "canal.tow", "timed_out", {"Port": "oban ", "Cars": "none"}),
    "r4": ("tug", "canal.tow", "waiting", {"Port": "wick", "Cars": 41}),
    "r5": ("yacht", "sea.cross", "running", {}),
}


def by_graphql(tenant, filter):
    document = "query ($where: Filter) { executions(where: $where) { nodes { id: executionId } } }"
    return [node["id"] for node in tenant.query(document, where=filter)["executions"]["nodes"]]


def by_durable(tenant, query):
    return [row["run_id"] for row in call(tenant, query=query).json()["workflows"]]


def by_hopskip(tenant, filters):
    return [row["execution_id"] for row in result(tenant, filters=filters)["rows"]]


def by_noetl(tenant, parameters):
    return ids(tenant, **parameters)


def attribute(key, **test):
    return {"attribute": {"key": key, **test}}


SURFACES = (by_graphql, by_durable, by_hopskip, by_noetl)
# The runs that are found, and the question for each surface: None where it has no way to ask.
QUESTIONS = [
    ("54321", {}, "", [], {}),
    (
        "21",
        {"workflowId": {"eq": "ferry"}},
        "WorkflowId = ferry",
        [where("workflow", "=", "ferry")],
        {"catalog_id": "ferry"},
    ),
    (
        "54",
        {"isTerminal": False},
        "Status = running",
        [where("event_type", "in", ["waiting", "running"])],
        {"status": "RUNNING"},
    ),
    (
        "21",
        {"status": {"in": ["COMPLETED", "CONTINUED"]}},
        "Status = completed",
        None,
        {"status": "COMPLETED"},
    ),
    ("43", {"workflowType": {"eq": "canal.tow"}}, "WorkflowType = canal.tow", None, {"path": "canal.tow"}),
    ("1", attribute("Port", text={"eq": "oban"}), "Port = oban", [where("Port", "=", "oban")], None),
    ("432", attribute("Port", text={"ne": "oban"}), "Port != oban", [where("Port", "!=", "oban")], None),
    ("41", attribute("Cars", int={"gte": 40}), "Cars >= 40", [where("Cars", ">=", 40)], None),
    ("2", {"not": attribute("Cars", int={"gte": 40})}, "NOT Cars >= 40", [where("Cars", "<", 40)], None),
    (
        "543",
        {"startedAt": {"gte": "2027-03-03T00:00:00Z"}},
        'StartTime >= "2027-03-03"',
        [where("physical_ms", ">=", MARCH_3)],
        None,
    ),
]


def test_every_surface_finds_the_same_runs_in_the_same_order(tenant):
    tenant.register(Port="keyword", Cars="int")
    tenant.ingest(
        *(
            event(
                workflow,
                event_type=status,
                execution_id=id,
                at=f"2027-03-0{id[1]}T00:00:00Z",
                workflow_type=type,
                catalog_id=workflow,
                status=status,
                attributes=attributes,
            )
            for id, (workflow, type, status, attributes) in RUNS.items()
        )
    )

    for expected, *questions in QUESTIONS:
        for ask, question in zip(SURFACES, questions, strict=True):
            if question is not None:
                assert ask(tenant, question) == [f"r{digit}" for digit in expected], question
