"""What a name means in the full dialect."""

from lark import Token

from ..attributes import Registry, key_fault
from ..errors import did_you_mean, quoted
from ..query import Field, Flag, Key
from .syntax import mistake

_CAMEL_CASE: dict[str, Field | Flag] = {
    **{field.label: field for field in Field},
    "isTerminal": Flag.IS_TERMINAL,
    "isLatest": Flag.IS_LATEST,
    "isRoot": Flag.IS_ROOT,
}
CANONICAL_NAMES = {name[0].upper() + name[1:]: meaning for name, meaning in _CAMEL_CASE.items()}
_TEMPORAL_NAMES = {
    "WorkflowId": Field.WORKFLOW_ID,
    "WorkflowType": Field.WORKFLOW_TYPE,
    "RunId": Field.ID,
    "TaskQueue": Field.TASK_QUEUE,
    "ExecutionStatus": Field.STATUS,
    "StartTime": Field.STARTED_AT,
    "ExecutionTime": Field.STARTED_AT,
    "CloseTime": Field.CLOSED_AT,
    "ExecutionDuration": Field.DURATION_MS,
    "HistoryLength": Field.EVENT_COUNT,
    "ParentWorkflowId": Field.PARENT_WORKFLOW_ID,
    "ParentRunId": Field.PARENT_EXECUTION_ID,
    "BuildIds": Field.BUILD_ID,
}
_TEMPORAL_NAMES_NOT_KEPT = ("RootWorkflowId", "RootRunId", "StateTransitionCount", "HistorySizeBytes")
_ALIASES = {**_CAMEL_CASE, **_TEMPORAL_NAMES, "ExecutionId": Field.ID, "Duration": Field.DURATION_MS}


def spelling(name: Token) -> str:
    return name[1:-1].replace("``", "`") if name.type == "QUOTED_KEY" else str(name)


def resolve(name: Token, registry: Registry) -> Field | Flag | Key:
    label, in_backticks = spelling(name), name.type == "QUOTED_KEY"
    if label in CANONICAL_NAMES and not in_backticks:
        return CANONICAL_NAMES[label]
    if label in registry.definitions:
        return Key(label)
    if label in _TEMPORAL_NAMES_NOT_KEPT:
        raise mistake(name, f"Runglass does not keep Temporal's {label}.")
    # Temporal's UI puts backticks round its own field names too.
    if built_in := (_TEMPORAL_NAMES if in_backticks else _ALIASES).get(label):
        return built_in
    if not in_backticks:
        hint = did_you_mean(label, [*_ALIASES, *CANONICAL_NAMES, *registry.definitions])
        advice = hint or " To test the raw text of an unregistered attribute, put its key in backticks."
        raise mistake(name, f"{quoted(label)} is neither a field nor a registered attribute.{advice}")
    if fault := key_fault(label):
        raise mistake(name, f"The attribute key {fault}.")
    return Key(label)
