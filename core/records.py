"""What sources give the projector. There is no place here for a payload."""

import re
from hashlib import blake2b
from typing import Any

import msgspec

from .attributes import Write
from .model import TERMINAL_STATUSES, StepStatus

Fields = dict[str, Any]  # values of `fields.RECORD_FIELDS` by their column names, and the `url`

MAX_ERROR_TYPE_CHARACTERS = 200
MAX_URL_BYTES = 8_192
# This allows for Go's *fmt.wrapError, PHP's App\Declined, Ruby's Net::ReadTimeout and Java's Outer$Inner.
# Other scripts write whole sentences with no spaces, and a long number is more likely an account's.
_CLASS_NAME = re.compile(r"(?!.*[0-9]{7})[*\\]?[\w$]+(?:(?:[-.+\\]|::)[\w$]+)*", re.ASCII)
_WEB_URL = re.compile(r"https?://[^\s/?#@\\]+(?:[/?#]\S*)?", re.IGNORECASE | re.ASCII)

# An event's digest is part of the stored format, so it covers only the fields of the first release.
_IN_DIGEST = {
    *("status", "workflow_type", "task_queue", "business_key", "build_id", "catalog_id", "run_number"),
    *("started_at", "closed_at", "current_node", "parent_workflow_id", "parent_execution_id"),
}


def class_name(text: object) -> str | None:
    """Returns the text if it can be an error's type. Anything else may be a message, and is never stored."""
    fits = isinstance(text, str) and len(text) <= MAX_ERROR_TYPE_CHARACTERS and _CLASS_NAME.fullmatch(text)
    return fits[0] if fits else None


def web_url(text: object) -> str | None:
    """Returns the text if it is an http or https URL with no user name or password in it."""
    is_text = isinstance(text, str) and text.isprintable() and len(text.encode()) <= MAX_URL_BYTES
    return str(text) if is_text and _WEB_URL.fullmatch(str(text)) else None


class StepChange(msgspec.Struct, frozen=True, array_like=True):
    """What an event does to a step, where its own node name and status do not say so."""

    status: StepStatus | None = None  # None if it changes no step
    name: str | None = None  # None for the event's own node name


def storable(fields: Fields) -> Fields:
    """Leaves out a `url` or an `error_type` that must not be stored, whichever source gave it."""
    if "url" not in fields and "error_type" not in fields:
        return fields
    has_error = fields.get("status") in TERMINAL_STATUSES and class_name(fields.get("error_type"))
    allowed = {"url": web_url(fields.get("url")), "error_type": has_error}
    return {name: value for name, value in fields.items() if allowed.get(name, True)}


class EventRecord(msgspec.Struct, frozen=True, gc=False):
    workflow_id: str
    execution_id: str
    sequence: int
    type: str
    at: int | None = None
    event_id: int | None = None
    node_status: str | None = None
    fields: Fields = msgspec.field(default_factory=Fields)
    attributes: tuple[Write, ...] = ()
    # These describe the step, whose name is `fields["current_node"]`. The run's own are in `fields`.
    node_id: str | None = None
    node_kind: str | None = None
    attempt: int | None = None
    error_type: str | None = None
    is_repeat: bool = False  # the follower knows this start to be a repeated report
    step_change: StepChange | None = None

    @property
    def date(self) -> int | None:
        return self.fields.get("started_at", self.fields.get("closed_at")) if self.at is None else self.at

    def extra_fields(self) -> dict[str, object]:
        """Those that the digest leaves out. An earlier release may have stored this event without them."""
        extra: dict[str, object] = {}
        if not self.fields.keys() <= _IN_DIGEST:
            extra = {name: value for name, value in storable(self.fields).items() if name not in _IN_DIGEST}
        if self.node_id:
            extra["node_id"] = self.node_id
        if self.node_kind:
            extra["node_kind"] = self.node_kind
        if self.attempt is not None:
            extra["node_attempt"] = self.attempt
        if self.error_type and (error_type := class_name(self.error_type)):
            extra["node_error_type"] = error_type
        if self.is_repeat:
            extra["is_repeat"] = True
        if self.step_change:
            extra["step_change"] = [self.step_change.status, self.step_change.name]
        return extra

    def digest(self) -> int:
        """Tells a repeat of this event from a different event with the same identity."""
        fields = sorted(self.fields.items())
        if not self.fields.keys() <= _IN_DIGEST:
            fields = [item for item in fields if item[0] in _IN_DIGEST]
        writes = (
            sorted([(each.key, _one_spelling(each)) for each in self.attributes]) if self.attributes else []
        )
        content = self.type, self.at, self.event_id, self.node_status, fields, writes
        return int.from_bytes(blake2b(msgspec.json.encode(content), digest_size=8).digest(), signed=True)


def _one_spelling(write: Write) -> str | None:
    """JSON has one kind of number, and tools that rewrite a file turn 7.0 into 7, or 7 into 7.0."""
    return write.text.removesuffix(".0") if write.text and write.is_json else write.text


class StepSnapshot(msgspec.Struct, frozen=True, omit_defaults=True):
    """A step as its engine shows it now. Events with the same `node_id` are of the same step."""

    node_id: str
    name: str
    kind: str | None = None
    status: StepStatus = StepStatus.RUNNING
    attempt: int | None = None
    scheduled_at: int | None = None
    started_at: int | None = None
    closed_at: int | None = None
    wait_ms: int | None = None
    error_type: str | None = None
    sequence: int | None = None  # orders the steps that have no events, in place of the snapshot's


class Snapshot(msgspec.Struct, frozen=True):
    """The whole state of an execution, as its engine showed it after the event `sequence`."""

    workflow_id: str
    execution_id: str
    sequence: int
    observed_at: int
    fields: Fields = msgspec.field(default_factory=Fields)
    attributes: tuple[Write, ...] = ()
    pending_attempt: int | None = None
    history_complete: bool = True
    steps: tuple[StepSnapshot, ...] = ()

    @property
    def date(self) -> int | None:
        return self.fields.get("started_at")

    def stored_steps(self) -> list[StepSnapshot]:
        """Leaves out the error types that may be messages, and any step that has no id."""
        steps = (step for step in self.steps if step.node_id)
        return [msgspec.structs.replace(step, error_type=class_name(step.error_type)) for step in steps]


Record = EventRecord | Snapshot
