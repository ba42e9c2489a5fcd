"""Steps, and their connection. `Execution` refers back to this module lazily."""

import strawberry
from msgspec.structs import replace
from strawberry import Parent

from ..core import model
from ..core.ages import StepAtNow
from .context import Info
from .describe import member
from .enums import StepStatus
from .executions import Execution
from .global_ids import GlobalId, Kind
from .nodes import GLOBAL_ID, Node
from .paging import CURSOR, EDGES, NODES, CountedConnection
from .scalars import DateTime, Long


@strawberry.type(description="One unit of work in an execution, with all of its attempts.")
class Step(Node):
    MODEL = model.Step

    step_id: str = member("Unique within its execution.")
    name: str = member("What it does, such as an activity's type or a task's id.")
    kind: str | None = member("Such as activity, child, timer or task. Null where the source does not tell.")
    status: StepStatus = member("That of its last attempt.")
    attempt: int | None = member("The number of its last attempt. Null where the source does not tell.")
    scheduled_at: DateTime | None = member("When its first attempt was scheduled.")
    started_at: DateTime | None = member("When its last attempt started.")
    closed_at: DateTime | None = member("When it ended. Null while it is open.")
    wait_ms: Long | None = member(
        "The last attempt's time in the queue. Null where the source does not tell."
    )
    duration_ms: Long | None = member("Whole milliseconds from `startedAt` to `closedAt`. Null without both.")
    age_ms: Long | None = member(
        "Whole milliseconds since it was scheduled, or else started. Null once it is closed. "
        "Later pages count to the same instant as the first."
    )
    error_type: str | None = member("The class of its latest failed attempt's error, and never the text.")

    @strawberry.field(name="id", description=GLOBAL_ID, graphql_type=strawberry.ID)
    @staticmethod
    def global_id(step: Parent[model.Step]) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return GlobalId(Kind.STEP, step.namespace, step.execution_key, step.step_id).encode()

    @strawberry.field(description="The execution that it belongs to.", graphql_type=Execution | None)
    @staticmethod
    async def execution(step: Parent[StepAtNow], info: Info) -> model.Execution | None:
        execution = await info.context.execution(step.namespace, step.execution_key)
        return execution and replace(execution, now=step.now)


@strawberry.type(description="A step, and its place in a list.")
class StepEdge:
    cursor: str = member(CURSOR)
    node: Step = member("The step.")


@strawberry.type(description="A page of steps.")
class StepConnection(CountedConnection):
    nodes: list[Step] = member(NODES)
    edges: list[StepEdge] = member(EDGES)
