"""The columns of DBOS's system database that the follower reads. Times are epoch milliseconds."""

from typing import Any

import sqlalchemy as sa

# An error's class comes before its text, and fits in this many characters.
_START_OF_ERROR = 256


class Tables:
    def __init__(self, schema: str | None) -> None:
        def table(name: str, texts: str, numbers: str = "") -> sa.TableClause:
            columns = [sa.column(each, sa.Text) for each in texts.split()]
            others = [sa.column(each, sa.BigInteger) for each in numbers.split()]
            return sa.table(name, *columns, *others, schema=schema)

        self.workflows = table(
            "workflow_status",
            "workflow_uuid name status queue_name application_name application_version schedule_name "
            "parent_workflow_id forked_from attributes",
            "created_at updated_at started_at_epoch_ms completed_at delay_until_epoch_ms "
            "workflow_deadline_epoch_ms",
        )
        self.outputs = table("workflow_output", "workflow_uuid error")
        self.steps = table(
            "operation_outputs",
            "workflow_uuid function_name child_workflow_id error",
            "function_id started_at_epoch_ms completed_at_epoch_ms",
        )

    def select_runs(self) -> sa.Select[*tuple[Any, ...]]:
        run, output, parent = self.workflows.c, self.outputs.c, self.workflows.alias("parent").c
        error = sa.select(_start_of(output.error)).where(output.workflow_uuid == run.workflow_uuid)
        parent_start = sa.select(parent.created_at).where(parent.workflow_uuid == run.parent_workflow_id)
        return sa.select(
            *(column for column in run if column.name != "attributes"),
            sa.cast(run.attributes, sa.Text).label("attributes"),
            sa.case((run.status == "ERROR", error.scalar_subquery())).label("error"),
            parent_start.scalar_subquery().label("parent_created_at"),
        )

    def select_steps(self) -> sa.Select[*tuple[Any, ...]]:
        step = self.steps.c
        others = (column for column in step if column.name != "error")
        return sa.select(*others, _start_of(step.error).label("error"))


def _start_of(error: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    return sa.func.substr(error, 1, _START_OF_ERROR)
