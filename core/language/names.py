"""What a name means in the full dialect."""

from lark import Token

from ..attributes import TEMPORAL_SYSTEM, Registry, key_fault
from ..entities import EVENTS, EXECUTIONS, STEPS, Entity
from ..errors import did_you_mean, quoted
from ..fields import BuiltIn, EventField, Field, StepField, capitalised
from ..query import Flag, Key
from .syntax import mistake

_EXECUTION_PREFIX = "Execution."


_CAMEL_CASE: dict[str, Field | Flag] = {
    **{field.label: field for field in Field},
    "isTerminal": Flag.IS_TERMINAL,
    "isLatest": Flag.IS_LATEST,
    "isRetried": Flag.IS_RETRIED,
    "isRoot": Flag.IS_ROOT,
}
CANONICAL_NAMES = {capitalised(name): meaning for name, meaning in _CAMEL_CASE.items()}
# The names of release 0.1.0. A user may have registered any later name, so an attribute hides those.
_RESERVED = """Namespace Id WorkflowId WorkflowType Status TaskQueue BusinessKey BuildId CatalogId RunNumber
    StartedAt ClosedAt DurationMs LastEventType LastEventAt CurrentNode PendingAttempt EventCount
    ParentWorkflowId ParentExecutionId IsTerminal IsLatest IsRoot"""
RESERVED_NAMES = {name: CANONICAL_NAMES[name] for name in _RESERVED.split()}
# Temporal's runs never have these fields, so a filter from Temporal means its attribute of that name.
_NOT_IN_TEMPORAL = ("BusinessKey", "BuildId", "CatalogId", "RunNumber")
_TEMPORAL_NAMES = {
    "WorkflowId": Field.WORKFLOW_ID,
    "WorkflowType": Field.WORKFLOW_TYPE,
    "RunId": Field.ID,
    "TaskQueue": Field.TASK_QUEUE,
    "ExecutionStatus": Field.STATUS,
    "StartTime": Field.STARTED_AT,
    "ExecutionTime": Field.DUE_AT,
    "CloseTime": Field.CLOSED_AT,
    "ExecutionDuration": Field.DURATION_MS,
    "HistoryLength": Field.EVENT_COUNT,
    "HistorySizeBytes": Field.HISTORY_SIZE_BYTES,
    "StateTransitionCount": Field.STATE_TRANSITION_COUNT,
    "ParentWorkflowId": Field.PARENT_WORKFLOW_ID,
    "ParentRunId": Field.PARENT_EXECUTION_ID,
    "RootWorkflowId": Field.ROOT_WORKFLOW_ID,
    "RootRunId": Field.ROOT_EXECUTION_ID,
    "BuildIds": Field.BUILD_ID,
}
ALIASES = {
    **CANONICAL_NAMES,
    **_CAMEL_CASE,
    **_TEMPORAL_NAMES,
    "ExecutionId": Field.ID,
    "Duration": Field.DURATION_MS,
    "Age": Field.AGE_MS,
}
# Steps and events have no attributes, so nothing hides their names.
_OWN_NAMES: dict[Entity[object], dict[str, BuiltIn | Flag]] = {
    STEPS: {
        **{capitalised(field.label).removesuffix("Ms"): field for field in StepField},
        "IsOpen": Flag.IS_OPEN,
        **{name: field for field in StepField for name in (capitalised(field.label), field.label)},
        "isOpen": Flag.IS_OPEN,
    },
    EVENTS: {name: field for field in EventField for name in (capitalised(field.label), field.label)},
}


def spelling(name: Token) -> str:
    return name[1:-1].replace("``", "`") if name.type == "QUOTED_KEY" else str(name)


def is_always_built_in(name: str) -> bool:
    """Whether it can be resolved with no registry."""
    return name in RESERVED_NAMES and name not in _NOT_IN_TEMPORAL


def of_execution(name: Token, entity: Entity[object]) -> Token | None:
    """In a query of steps or events, returns the `Region` of `Execution.Region`."""
    if entity is EXECUTIONS or not name.startswith(_EXECUTION_PREFIX):
        return None
    type = "QUOTED_KEY" if name.type == "EXECUTION_KEY" else "NAME"
    return Token(type, name.removeprefix(_EXECUTION_PREFIX), start_pos=name.start_pos)


def resolve(name: Token, registry: Registry, entity: Entity[object] = EXECUTIONS) -> BuiltIn | Flag | Key:
    if entity is EXECUTIONS:
        return _resolve_in_executions(name, registry)
    own = _OWN_NAMES[entity]
    if name in own:
        return own[name]
    if name.type == "QUOTED_KEY" or name in ALIASES or name in registry.definitions:
        advice = f" For its execution's, write {_EXECUTION_PREFIX}{name}."
    else:
        usual = ", ".join(each for each in own if each[0].isupper() and not each.endswith("Ms"))
        advice = did_you_mean(name, own) or f" The names are {usual}, and {_EXECUTION_PREFIX}NAME."
    raise mistake(name, f"{quoted(spelling(name))} is not a field of {entity}.{advice}")


def _resolve_in_executions(name: Token, registry: Registry) -> Field | Flag | Key:
    if name.type == "EXECUTION_KEY":
        raise mistake(name, f"This is a query of executions, so leave out {quoted(_EXECUTION_PREFIX)}.")
    label, in_backticks = spelling(name), name.type == "QUOTED_KEY"
    definition = registry.definitions.get(label)
    if label in RESERVED_NAMES and not in_backticks:
        if not (definition and definition.is_from_temporal):
            return RESERVED_NAMES[label]
        if label not in _NOT_IN_TEMPORAL:
            advice = f"Write {label[0].lower()}{label[1:]} for the field, or `{label}` for the attribute."
            raise mistake(name, f"{label} is both a field and an attribute that Temporal defines. {advice}")
    if registry.find(label):
        return Key(label)
    # Temporal's UI puts backticks round its own field names too.
    if built_in := (_TEMPORAL_NAMES if in_backticks else ALIASES).get(label):
        return built_in
    # Temporal takes its own attributes with or without their prefix.
    prefixed = registry.definitions.get(f"Temporal{label}")
    if prefixed and prefixed.declaration == TEMPORAL_SYSTEM:
        return Key(prefixed.key)
    if label == "TemporalNamespaceDivision":
        raise mistake(name, "Temporal's internal runs are not copied. Remove this condition.")
    if not in_backticks:
        hint = did_you_mean(label, [*ALIASES, *CANONICAL_NAMES, *registry.definitions])
        advice = hint or " To test the raw text of an unregistered attribute, put its key in backticks."
        raise mistake(name, f"{quoted(label)} is neither a field nor a registered attribute.{advice}")
    if fault := key_fault(label):
        raise mistake(name, f"The attribute key {fault}.")
    return Key(label)
