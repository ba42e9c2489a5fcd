"""The queries and filters that several parts share."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from .gateways import Json
from .realistic import Run

PAGE_SIZE = 50
FIELDS = (
    "id: executionId workflowId workflowType status taskQueue "
    "businessKey startedAt closedAt durationMs eventCount"
)
PAGE = f"""query($where: Filter, $first: Int = {PAGE_SIZE}, $after: String) {{
    executions(where: $where, first: $first, after: $after) {{
        nodes {{ {FIELDS} }} pageInfo {{ endCursor }} }} }}"""
AGGREGATE = """query($where: Filter, $groupBy: [Dimension!], $measures: [Measure!]!) {
    aggregate(where: $where, groupBy: $groupBy, measures: $measures, first: 1000) {
        nodes { keys { text } values { number } } } }"""
COUNT = {"op": "COUNT"}
P95 = {"op": "PERCENTILE", "field": "DURATION_MS", "percentile": 95}


class Condition(NamedTuple):
    """One filter: as ours, in Temporal's language, and as a test of a generated run."""

    where: Json | None
    text: str
    holds: Callable[[Run], bool]

    def first_of(self, runs: Sequence[Run], count: int = PAGE_SIZE) -> list[str]:
        return [run.id for run in islice(filter(self.holds, runs), count)]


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
    return Condition({"workflowType": {"eq": name}}, text, lambda run: run.type == name)


def workflow_is(id: str) -> Condition:
    return Condition({"workflowId": {"eq": id}}, f"WorkflowId = '{id}'", lambda run: run.workflow_id == id)


def attribute_is(key: str, value: str | int) -> Condition:
    where = {"attribute": {"key": key, "text" if isinstance(value, str) else "int": {"eq": value}}}
    return Condition(where, f"{key} = {value!r}", lambda run: run.attributes[key] == value)


def labelled(label: str) -> Condition:
    where = {"attribute": {"key": "Labels", "containsAny": [label]}}
    return Condition(where, f"Labels = '{label}'", lambda run: label in run.attributes["Labels"])


def ids_of(page: Json) -> list[str]:
    return [node["id"] for node in page["nodes"]]
