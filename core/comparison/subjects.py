"""Chooses the fields and attributes to compare by."""

from collections.abc import Sequence

from ..attributes import Registry
from ..fields import Field, StepField
from ..query import Compare, Filter, Flag, Key, base_of, leaves
from ..values import AttributeType

IDS = (Field.WORKFLOW_ID, Field.BUSINESS_KEY, Field.PARENT_WORKFLOW_ID)
# These are known when a run starts, as its attributes usually are, so they may be causes.
_GIVEN = (
    *(Field.NAMESPACE, Field.WORKFLOW_TYPE, Field.TASK_QUEUE, Field.BUILD_ID, Field.CATALOG_ID),
    *IDS,
    *(Field.STARTED_AT, Field.ATTEMPT, Field.RUN_NUMBER),
)
# These tell how it went. Failed runs nearly always differ in them, and that must not bury the cause.
OUTCOMES = (
    *(Field.STATUS, Field.ERROR_TYPE, Field.LAST_EVENT_TYPE, Field.CURRENT_NODE, Field.PENDING_ATTEMPT),
    *(Field.DURATION_MS, Field.EVENT_COUNT, Field.HISTORY_SIZE_BYTES, Field.STATE_TRANSITION_COUNT),
)
_ENDING = (Field.STATUS, Field.ERROR_TYPE, Field.LAST_EVENT_TYPE)
_SIZE = (Field.EVENT_COUNT, Field.HISTORY_SIZE_BYTES, Field.STATE_TRANSITION_COUNT)
# A selection that tests the key decides these fields too.
_RESTATED_BY: dict[object, Sequence[Field]] = {
    **dict.fromkeys((*_ENDING, Flag.IS_TERMINAL, StepField.STATUS, StepField.ERROR_TYPE), _ENDING),
    **dict.fromkeys((Field.DUE_AT, Field.LAST_EVENT_AT), (Field.STARTED_AT,)),
    Field.CLOSED_AT: (Field.STARTED_AT, Field.LAST_EVENT_TYPE),
    Field.DURATION_MS: (Field.LAST_EVENT_TYPE,),  # only a closed run has a duration
    **dict.fromkeys(_SIZE, _SIZE),
    Field.AGE_MS: (Field.STARTED_AT, *_ENDING),
    Flag.IS_ROOT: (Field.PARENT_WORKFLOW_ID,),
    Field.PARENT_EXECUTION_ID: (Field.PARENT_WORKFLOW_ID,),
}


def subjects_to_compare(registry: Registry, selection: Filter) -> dict[Field | Key, AttributeType]:
    """Leaves out what restates the selection, and attributes whose types differ among the namespaces."""
    tested = {base_of(leaf.subject) if isinstance(leaf, Compare) else leaf for leaf, _ in leaves(selection)}
    restated = tested.union(*(_RESTATED_BY.get(each, ()) for each in tested))
    subjects: dict[Field | Key, AttributeType] = {field: field.type for field in (*_GIVEN, *OUTCOMES)}
    subjects |= {
        Key(key): each.type
        for key, each in sorted(registry.definitions.items())
        if key not in registry.conflicts
    }
    return {subject: type for subject, type in subjects.items() if subject not in restated}
