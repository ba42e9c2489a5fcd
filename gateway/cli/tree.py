"""`runglass tree`."""

from collections.abc import Iterable, Iterator
from itertools import chain

import click

from ...core.display import Kind
from ...core.errors import quoted
from ...core.fields import Field
from .cells import Cell
from .client import Client, Json
from .connecting import connected
from .events import execution_arguments, find_execution
from .executions import EXECUTION_COLUMNS, EXECUTION_FIELDS, FIELD_COLUMNS
from .family import Family, key_of, root_of
from .output import Column, Output, View, listing, member_column

_DEEPEST_DRAWN = 20  # a deeper run shows its depth as a number
_SHOWN = (Field.WORKFLOW_TYPE, Field.STATUS, Field.ATTEMPT, Field.STARTED_AT, Field.DURATION_MS)
_OPTIONAL = (Field.WORKFLOW_TYPE, Field.STARTED_AT, Field.ID)


def _branch(row: Json) -> Cell:
    return Cell(row["branch"] + row["workflowId"])


_VIEW = View(
    "executions",
    [
        Column("workflowId", "Workflow", _branch),
        *(
            FIELD_COLUMNS[field]._replace(is_optional=field in _OPTIONAL)
            for field in (*_SHOWN, Field.ERROR_TYPE, Field.ID)
        ),
    ],
    [member_column("depth", "Depth", Kind.INT), *EXECUTION_COLUMNS],
)


@click.command()
@execution_arguments
@click.option("--root", is_flag=True, help="Start from the top of its tree of parents.")
@listing(default_limit=1_000)
@connected
def tree(client: Client, output: Output, id: str | None, workflow_id: str | None, root: bool) -> None:
    """Show the execution ID with its retries and continuations, and all that each of them started.

    \b
    Examples:
      runglass tree 6f1c1a52-8d0e-4b7a-9c55-0e2f6a3b7d14
      runglass tree --workflow-id shipment-1001 --root
    """
    asked = find_execution(client, id, workflow_id, EXECUTION_FIELDS)
    top = root_of(client, asked) if root else asked
    family = Family(client, top, output.limit)
    # One row past the limit makes the output say that more follow.
    output.show(_VIEW, chain(_drawn(family.rows(), asked), filter(None, [family.first_left_out])))
    if top["parentWorkflowId"] is not None:
        advice = (
            "That run is not stored, or is shown below it." if root else "Add --root to start from the top."
        )
        client.warnings.add(
            f"The parent of {quoted(top['workflowId'])} is {quoted(top['parentWorkflowId'])}. {advice}"
        )


def _drawn(rows: Iterable[Json], asked: Json) -> Iterator[Json]:
    stems: list[str] = []  # one for each ancestor below the top
    for row in rows:
        depth, branch = row["depth"], ""
        if depth:
            del stems[depth - 1 :]
            branch = "".join(stems[:_DEEPEST_DRAWN]) + f"({depth}) " * (len(stems) > _DEEPEST_DRAWN)
            branch += "└─ " if row["isLast"] else "├─ "
            stems.append("   " if row["isLast"] else "│  ")
        yield row | {"branch": ("> " if key_of(row) == key_of(asked) else "  ") + branch}
