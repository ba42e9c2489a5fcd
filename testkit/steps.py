"""Reads steps through GraphQL in the form that the model gives them, and writes step events."""

from testkit.gateways import event
from testkit.model import instant

START = 1_800_000_000_000
_READERS = {
    **dict.fromkeys(("stepId", "name", "kind", "status", "errorType"), str),
    **dict.fromkeys(("attempt", "waitMs", "durationMs"), int),
    **dict.fromkeys(("scheduledAt", "startedAt", "closedAt"), instant),
}
_DOCUMENT = f"""query ($after: String) {{ executions(first: 50, after: $after) {{
  nodes {{ id: executionId workflowId steps(first: 1000) {{ nodes {{ {" ".join(_READERS)} }} }} }}
  pageInfo {{ hasNextPage endCursor }}
}} }}"""


def step_event(run, sequence, node_status, node_name="charge", **members):
    """Each event comes a second after the one before it."""
    at = START + 1_000 * sequence
    return event(run, sequence, "step", node_name=node_name, node_status=node_status, **{"at": at} | members)


def stored_steps(tenant):
    """Each execution's steps, by its workflow id and its id."""
    found, page = {}, {"pageInfo": {"hasNextPage": True, "endCursor": None}}
    while page["pageInfo"]["hasNextPage"]:
        page = tenant.query(_DOCUMENT, after=page["pageInfo"]["endCursor"])["executions"]
        for run in page["nodes"]:
            found[run["workflowId"], run["id"]] = [
                {name: None if value is None else _READERS[name](value) for name, value in step.items()}
                for step in run["steps"]["nodes"]
            ]
    return found


def as_served(steps):
    return [{name: step[name] for name in _READERS} for step in steps]


def modelled_steps(model):
    return {execution.identity: as_served(execution.steps) for execution in model.executions}
