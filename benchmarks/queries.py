"""The queries and filters that several parts share."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from .dataset import END, Run
from .gateways import Client, Json

PAGE_SIZE = 50
FIELDS = "id: executionId workflowId workflowType status taskQueue businessKey startedAt closedAt durationMs eventCount"
PAGE = f"""query($where: Filter, $first: Int = {PAGE_SIZE}, $after: String) {{
    executions(where: $where, first: $first, after: $after) {{
        nodes {{ {FIELDS} }} pageInfo {{ endCursor }} }} }}"""
AGGREGATE = """query($where: Filter, $groupBy: [Dimension!], $measures: [Measure!]!) {
    aggregate(where: $where, groupBy: $groupBy, measures: $measures, first: 1000) {
        nodes { keys { text } values { number } } } }"""
COUNT = {"op": "COUNT"}
P95 = {"op": "PERCENTILE", "field": "DURATION_MS", "percentile": 95}
# Days that start at different hours, all inside the small set.
DAY_STARTS = [END - timedelta(hours=hours) for hours in range(24, 120, 19)]

Dashboard = dict[tuple[int, str], tuple[int, float | None]]  # (epoch hour, type): (count, p95)


class Condition(NamedTuple):
    """One filter: as ours, in Temporal's language, and as a test of a generated run."""

    where: Json | None
    text: str
    holds: Callable[[Run], bool]

    def first_of(self, runs: Sequence[Run], count: int = PAGE_SIZE) -> list[str]:
        return [run.execution_id for run in islice(filter(self.holds, runs), count)]


ANY = Condition(None, "", lambda _: True)


def all_of(*conditions: Condition) -> Condition:
    return Condition(
        {"and": [each.where for each in conditions]},
        " AND ".join(each.text for each in conditions),
        lambda run: all(each.holds(run) for each in conditions),
    )


def status_is(status: str) -> Condition:
    text = f"ExecutionStatus = '{status.title().replace('_', '')}'"
    return Condition({"status": {"eq": status.upper()}}, text, lambda run: run.status == status)


def type_is(name: str) -> Condition:
    text = f"WorkflowType = '{name}'"
    return Condition({"workflowType": {"eq": name}}, text, lambda run: run.workflow_type == name)


def workflow_is(id: str) -> Condition:
    return Condition({"workflowId": {"eq": id}}, f"WorkflowId = '{id}'", lambda run: run.workflow_id == id)


def attribute_is(key: str, value: str | int) -> Condition:
    where = {"attribute": {"key": key, "text" if isinstance(value, str) else "int": {"eq": value}}}
    return Condition(where, f"{key} = {value!r}", lambda run: run.attributes[key] == value)


def tagged(tag: str) -> Condition:
    where = {"attribute": {"key": "Tags", "containsAny": [tag]}}
    return Condition(where, f"Tags = '{tag}'", lambda run: tag in run.attributes["Tags"])


def ids_of(page: Json) -> list[str]:
    return [node["id"] for node in page["nodes"]]


def ask_dashboard(client: Client, start: datetime) -> Json:
    where = {"startedAt": {"gte": start, "lt": start + timedelta(days=1)}}
    by = [{"field": "STARTED_AT", "bucket": "HOUR"}, {"field": "WORKFLOW_TYPE"}]
    return client.query(AGGREGATE, {"where": where, "groupBy": by, "measures": [COUNT, P95]})


def read_dashboard(answer: Json) -> Dashboard:
    groups: Dashboard = {}
    for node in answer["nodes"]:
        (hour, type), (count, p95) = node["keys"], node["values"]
        epoch_hour = int(datetime.fromisoformat(hour["text"]).timestamp()) // 3_600
        groups[epoch_hour, type["text"]] = count["number"], p95 and p95["number"]
    return groups
