"""The steps of one execution, worked out by walking its whole history. It shares no code with the product.

It takes event records as JSON, with a follower's `is_repeat` as one more member, and gives dicts by GraphQL
name. `instant` turns a record's time into a datetime.
"""

import re
from datetime import timedelta

OPEN = ("SCHEDULED", "RUNNING")
WORDS = {
    "SCHEDULED": "scheduled queued pending",
    "RUNNING": "started running inprogress",
    "COMPLETED": "completed complete succeeded success successful finished fired",
    "FAILED": "failed failure error errored",
    "TIMED_OUT": "timedout timeout",
    "CANCELLED": "cancelled canceled",
    "SKIPPED": "skipped",
}


def steps_of(records, run_is_open, instant, snapshot=None):
    """`records` are in order. `snapshot` is the newest one's sequence, and its steps by their `node_id`."""
    sequence, shown = snapshot or (None, {})
    by_id, paired = {node_id: [] for node_id in shown}, []
    for record in records:
        word = re.sub(r"[\s_.-]", "", record.get("node_status") or "").lower()
        status = next((status for status, words in WORDS.items() if word in words.split()), None)
        event = record | {"status": status, "at": instant(record.get("at"))}
        if status is None or (status == "RUNNING" and record.get("is_repeat")):
            continue
        if record.get("node_id"):
            by_id.setdefault(record["node_id"], []).append(event)
        elif record.get("node_name"):
            partner = _partner([step for step in paired if step[0]["node_name"] == event["node_name"]], event)
            partner.append(event) if partner else paired.append([event])
    steps = [_step(f"@{events[0]['sequence']}", events, None, None) for events in paired]
    for id, events in by_id.items():
        state = shown.get(id) and {
            name: instant(value) if name.endswith("_at") else value for name, value in shown[id].items()
        }
        steps.append(_step("@" * id.startswith("@") + id, events, sequence, state, id))
    for step in steps:
        step["durationMs"] = _milliseconds(step["startedAt"], step["closedAt"])
        if step["status"] in OPEN and not run_is_open:
            step["status"] = "ABANDONED"
    return sorted(steps, key=lambda step: (step["firstSequence"], step["stepId"]))


def _partner(steps, event):
    """The step that an event with no id goes on with. `steps` are those of its name, oldest first."""

    def having(*statuses):
        return [step for step in steps if step[-1]["status"] in statuses]

    def attempt_of(step):
        return max(_given(step, "attempt"), default=1)

    def retried():
        ended = ("COMPLETED", "CANCELLED", "SKIPPED")
        for group in (having("FAILED", "TIMED_OUT"), having("RUNNING"), having("SCHEDULED"), having(*ended)):
            if lower := [step for step in group if attempt is not None and attempt_of(step) < attempt]:
                return [max(lower, key=attempt_of)]
        return []

    def at_attempt(group):
        return [step for step in group if attempt_of(step) == attempt]

    attempt = event.get("attempt")
    if event["status"] == "SCHEDULED":
        choices = retried()
    elif event["status"] == "RUNNING":
        choices = at_attempt(having("SCHEDULED")) + retried() + having("SCHEDULED")
    else:
        choices = at_attempt(having(*OPEN)) + having(*OPEN)
    return choices[0] if choices else None


def _step(step_id, events, sequence, state, node_id=None):
    state = state or {}
    attempt = max(_given([*events, state], "attempt"), default=None)
    was_scheduled = events and events[0]["status"] == "SCHEDULED"
    step = {
        "stepId": step_id,
        "firstSequence": events[0]["sequence"] if events else sequence,
        "name": next(filter(None, [*_given(events, "node_name"), state.get("name"), node_id])),
        "kind": next(iter([*_given(events, "node_kind"), state.get("kind")])),
        "attempt": attempt,
        "scheduledAt": (events[0]["at"] if was_scheduled else None) or state.get("scheduled_at"),
        **dict.fromkeys(("status", "startedAt", "closedAt", "waitMs", "errorType")),
    }
    current, scheduling, started_attempt = 1 if attempt is None else attempt, None, None
    repeats = _repeated_starts(events, attempt)
    split = sum(event["sequence"] <= sequence for event in events) if state else 0
    for event in [*events[:split], *[state] * bool(state), *events[split:]]:
        if event is state:
            step |= {name: state.get(member) for name, member in _SHOWN.items()}
            step["errorType"], started_attempt = (
                state.get("error_type") or step["errorType"],
                state.get("attempt"),
            )
            continue
        step["status"], step["closedAt"] = event["status"], None if event["status"] in OPEN else event["at"]
        if event["status"] == "SCHEDULED":
            step["startedAt"], step["waitMs"], scheduling = None, None, event
        elif event["status"] == "RUNNING":
            if event is repeats.get("last"):
                scheduling = repeats["scheduling"]
            start = repeats["first"] if event is repeats.get("last") else event
            step["startedAt"], step["waitMs"], started_attempt = start["at"], None, event.get("attempt")
            is_untold = event["event_type"] == "ActivityTaskStarted" and started_attempt is None
            if scheduling and scheduling.get("attempt", 1) == current and not is_untold:
                step["waitMs"] = _milliseconds(scheduling["at"], start["at"])
            scheduling = None
        if event["status"] in ("FAILED", "TIMED_OUT") or event.get("error_type"):
            step["errorType"] = event.get("error_type")
    if started_attempt not in (None, attempt):
        step["startedAt"] = step["waitMs"] = None
    return step


def _repeated_starts(events, attempt):
    """If the last start only repeats an earlier one: both of them, and the scheduling before them."""
    opened = [event for event in events if event["status"] in OPEN]
    if not opened or opened[-1]["status"] != "RUNNING":
        return {}
    last, scheduling, first = opened[-1], None, None
    earlier = events[: events.index(last)]
    is_only_attempt = (attempt or 1) == 1 and all(event["status"] in OPEN for event in earlier)
    for event in earlier:
        if event["status"] == "SCHEDULED":
            if first:
                return {}
            scheduling = event
        elif event["status"] == "RUNNING" and (is_only_attempt or event.get("attempt", -1) == attempt):
            first = first or event
    return {"first": first, "last": last, "scheduling": scheduling} if first else {}


_SHOWN = {"status": "status", "startedAt": "started_at", "closedAt": "closed_at", "waitMs": "wait_ms"}


def _given(events, member):
    return [event[member] for event in events if event.get(member) is not None]


def _milliseconds(start, end):
    return (end - start) // timedelta(milliseconds=1) if start and end and start <= end else None
