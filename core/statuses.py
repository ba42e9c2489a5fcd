"""The names that people and engines give to statuses."""

import re

from .model import Status

_OTHER_NAMES = {
    Status.PENDING: ("queued", "scheduled"),
    Status.RUNNING: ("in progress", "started"),
    Status.WAITING: ("paused", "suspended"),
    Status.COMPLETED: ("complete", "success", "successful", "succeeded"),
    Status.CONTINUED: ("continued as new",),
    Status.FAILED: ("failure", "error", "errored"),
    Status.TIMED_OUT: ("timeout",),
    Status.CANCELLED: ("canceled",),
    Status.TERMINATED: (),
}
_SEPARATORS = re.compile(r"[\s_.-]")


def letters(name: str) -> str:
    return _SEPARATORS.sub("", name).lower().removeprefix("workflowexecutionstatus")


# The usual spellings are keys too, so that most look-ups need no regular expression.
_STATUSES = {
    spelling: status
    for status, others in _OTHER_NAMES.items()
    for name in (status.value, *others)
    for spelling in (name, name.lower(), letters(name))
}


def status_named(name: str) -> Status | None:
    """Letter case, separators and the prefix of Temporal's enum make no difference."""
    return _STATUSES.get(name) or _STATUSES.get(letters(name))
