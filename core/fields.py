"""The built-in fields. Columns, filters, record members and names in the text language follow from these."""

from enum import Enum, auto

from .values import AttributeType


class Origin(Enum):
    RECORD = auto()  # records set it, and the one with the highest sequence wins
    DERIVED = auto()  # Runglass works it out
    CLOCK = auto()  # it changes with the time, so no row holds it


class BuiltIn(Enum):
    """A field of our own. Attributes are another kind of name, so the two never clash."""

    def __init__(self, label: str, type: AttributeType, origin: Origin = Origin.RECORD) -> None:
        self.label = label  # its name in messages and the text language
        self.column = self.name.lower()  # its name in tables, rows and records
        self.type = type
        self.origin = origin

    @property
    def enum_name(self) -> str:
        """Its value in GraphQL's enums of fields. A plain `id` there is the global one."""
        return "EXECUTION_ID" if self is Field.ID else self.name

    @property
    def graphql_name(self) -> str:
        return "executionId" if self is Field.ID else self.label


class Field(BuiltIn):
    NAMESPACE = "namespace", AttributeType.KEYWORD, Origin.DERIVED
    ID = "id", AttributeType.KEYWORD, Origin.DERIVED
    WORKFLOW_ID = "workflowId", AttributeType.KEYWORD, Origin.DERIVED
    WORKFLOW_TYPE = "workflowType", AttributeType.KEYWORD
    STATUS = "status", AttributeType.KEYWORD
    TASK_QUEUE = "taskQueue", AttributeType.KEYWORD
    BUSINESS_KEY = "businessKey", AttributeType.KEYWORD
    BUILD_ID = "buildId", AttributeType.KEYWORD
    CATALOG_ID = "catalogId", AttributeType.KEYWORD
    RUN_NUMBER = "runNumber", AttributeType.INT
    STARTED_AT = "startedAt", AttributeType.DATETIME
    CLOSED_AT = "closedAt", AttributeType.DATETIME
    DURATION_MS = "durationMs", AttributeType.INT, Origin.DERIVED
    LAST_EVENT_TYPE = "lastEventType", AttributeType.KEYWORD, Origin.DERIVED
    LAST_EVENT_AT = "lastEventAt", AttributeType.DATETIME, Origin.DERIVED
    CURRENT_NODE = "currentNode", AttributeType.KEYWORD
    PENDING_ATTEMPT = "pendingAttempt", AttributeType.INT, Origin.DERIVED
    EVENT_COUNT = "eventCount", AttributeType.INT, Origin.DERIVED
    PARENT_WORKFLOW_ID = "parentWorkflowId", AttributeType.KEYWORD
    PARENT_EXECUTION_ID = "parentExecutionId", AttributeType.KEYWORD
    DUE_AT = "dueAt", AttributeType.DATETIME
    ROOT_WORKFLOW_ID = "rootWorkflowId", AttributeType.KEYWORD
    ROOT_EXECUTION_ID = "rootExecutionId", AttributeType.KEYWORD
    HISTORY_SIZE_BYTES = "historySizeBytes", AttributeType.INT
    STATE_TRANSITION_COUNT = "stateTransitionCount", AttributeType.INT
    ATTEMPT = "attempt", AttributeType.INT
    ERROR_TYPE = "errorType", AttributeType.KEYWORD
    FIRST_EXECUTION_ID = "firstExecutionId", AttributeType.KEYWORD
    AGE_MS = "ageMs", AttributeType.INT, Origin.CLOCK


# The namespace is known from the shard, so no row holds it.
STORED_FIELDS = tuple(
    field for field in Field if field is not Field.NAMESPACE and field.origin is not Origin.CLOCK
)
RECORD_FIELDS = tuple(field for field in Field if field.origin is Origin.RECORD)


class EventField(BuiltIn):
    ID = "id", AttributeType.INT
    SEQUENCE = "sequence", AttributeType.INT
    TYPE = "type", AttributeType.KEYWORD
    AT = "at", AttributeType.DATETIME
    NODE_NAME = "nodeName", AttributeType.KEYWORD
    NODE_STATUS = "nodeStatus", AttributeType.KEYWORD


class StepField(BuiltIn):
    NAME = "name", AttributeType.KEYWORD
    KIND = "kind", AttributeType.KEYWORD
    STATUS = "status", AttributeType.KEYWORD
    ATTEMPT = "attempt", AttributeType.INT
    SCHEDULED_AT = "scheduledAt", AttributeType.DATETIME
    STARTED_AT = "startedAt", AttributeType.DATETIME
    CLOSED_AT = "closedAt", AttributeType.DATETIME
    WAIT_MS = "waitMs", AttributeType.INT
    DURATION_MS = "durationMs", AttributeType.INT
    AGE_MS = "ageMs", AttributeType.INT, Origin.CLOCK
    ERROR_TYPE = "errorType", AttributeType.KEYWORD


def capitalised(label: str) -> str:
    """Spells a field as the text language and the command line do."""
    return label[0].upper() + label[1:]
