"""Words a notice as plain text."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlencode

from ...core import instants
from ...core.display import Kind, for_people
from ...core.errors import inert, quoted
from ...core.monitors.alerts import joined
from ...core.monitors.model import Alert, Notice, NoticeKind, Unit
from ...core.saved import Subject
from ...core.values import Value

# The first word of the title, and Apprise's type, which chooses a colour or a severity.
_STYLES = {
    NoticeKind.FIRING: ("Firing", "failure"),
    NoticeKind.RESOLVED: ("Resolved", "success"),
    NoticeKind.CHANGED: ("Resolved", "success"),
    NoticeKind.DELETED: ("Resolved", "success"),
    NoticeKind.PROBLEM: ("Cannot be evaluated", "warning"),
    NoticeKind.RECOVERED: ("Evaluated again", "info"),
}
_KINDS = {Unit.RATIO: Kind.RATIO, Unit.MILLISECONDS: Kind.MILLISECONDS}
# The groups listed, those of them that get a link, and whether the description is repeated.
_SIZES = (
    (50, 5, True),
    (50, 1, True),
    (20, 1, True),
    (5, 1, True),
    (1, 1, True),
    (1, 1, False),
    (1, 0, False),
)
_LONGEST_KEY = 200
# Chat services act on a mention even in plain text. The @ of an email address is left as it is.
_MENTION = re.compile(r"(?<!\w)@|@(?=(?:everyone|here|channel|room|all)\b)", re.IGNORECASE)


class Message(NamedTuple):
    title: str
    bodies: Iterable[str]  # the fullest first, and then shorter ones for services that take less
    type: str


def message_of(notice: Notice, namespace: str, address: str) -> Message:
    """`address` is where people open the console."""
    word, type = _STYLES[notice.kind]
    groups = f", {notice.alert_count:,} groups" * (notice.alert_count > 1)
    bodies = (_body(notice, namespace, address, *size) for size in _SIZES)
    return Message(_plain(f"{word}: {notice.monitor} ({namespace}{groups})"), bodies, type)


def _body(notice: Notice, namespace: str, address: str, groups: int, links: int, has_note: bool) -> str:
    when = for_people(instants.format_instant(notice.at), Kind.DATETIME)
    lines, shown = [_summary(notice, f"{when} UTC")], notice.alerts[:groups]
    if notice.description and has_note:
        lines.append(" ".join(notice.description.split()))
    if notice.problem:
        lines.append(notice.problem)
    for number, alert in enumerate(shown):
        lines.append(_group_line(alert, notice.kind))
        if number < links:
            lines.append(_link_to_rows(address, namespace, alert))
    if more := notice.alert_count - len(shown):
        lines.append(f"And {more:,} more.")
    if notice.follows_loss:
        lines.append("This channel was too far behind, so older notices were dropped. Their alerts are kept.")
    if notice.kind is not NoticeKind.DELETED:
        lines.append("Monitor: " + _link(address, page="monitors", ns=namespace, monitor=notice.monitor))
    return "\n".join(map(_plain, lines))


def loss_message(notice: Notice, namespace: str, address: str) -> Message:
    """It has as little as it can of whatever made the channel refuse the notice."""
    when = for_people(instants.format_instant(notice.at), Kind.DATETIME)
    link = _link(address, page="monitors", ns=namespace, monitor=notice.monitor)
    body = f"This channel has refused a notice since {when} UTC, so that one is dropped.\nMonitor: {link}"
    return Message(f"Not delivered: a notice ({namespace})", [body], "warning")


def outage_message(namespace: str, is_down: bool) -> Message:
    word, type = _STYLES[NoticeKind.PROBLEM if is_down else NoticeKind.RECOVERED]
    news = "does not answer, so no monitor can be evaluated" if is_down else "answers again"
    return Message(f"{word}: every monitor ({namespace})", [f"The namespace's database {news}."], type)


def _summary(notice: Notice, when: str) -> str:
    match notice.kind:
        case NoticeKind.FIRING:
            return f"{notice.alerts[0].measure} is {notice.alerts[0].condition}, at {when}."
        case NoticeKind.RESOLVED:
            return f"{notice.alerts[0].measure} is no longer {notice.alerts[0].condition}, at {when}."
        case NoticeKind.CHANGED:
            return f"The monitor was changed, which ended these alerts at {when}."
        case NoticeKind.DELETED:
            return f"The monitor was deleted at {when}."
        case NoticeKind.PROBLEM:
            return f"The monitor cannot be evaluated in full, at {when}. It may miss what it watches for."
        case NoticeKind.RECOVERED:
            return f"The monitor is working again, at {when}."


def _group_line(alert: Alert, kind: NoticeKind) -> str:
    keys = ("none" if key is None else quoted(key.text, _LONGEST_KEY) for key in alert.keys)
    group = ", ".join(f"{name} = {key}" for name, key in zip(alert.group_by, keys, strict=True)) or "Value"
    value = _shown(alert.value, alert.unit)
    if kind in (NoticeKind.CHANGED, NoticeKind.DELETED):
        value = f"it fired at {value}"
    elif kind is NoticeKind.RESOLVED:
        value = f"{_shown(alert.resolved_value, alert.unit)} (it fired at {value})"
    return f"{group}: {value}"


def _shown(value: Value | None, unit: Unit) -> str:
    return "no value" if value is None else for_people(value.text, _KINDS.get(unit, Kind[value.type.name]))


def _link_to_rows(address: str, namespace: str, alert: Alert) -> str:
    page = {"page": "steps", "show": "list"} if alert.subject is Subject.STEPS else {"page": "executions"}
    # When there are too many failures, the reader wants those. When there are too few successes, all runs.
    selection = alert.selection if alert.condition.lstrip().startswith(">") else None
    return _link(address, **page, ns=namespace, q=joined(alert.query, selection), range="all")


def _link(address: str, **view: str) -> str:
    return f"{address.rstrip('/')}/#{urlencode({name: value for name, value in view.items() if value})}"


def _plain(line: str) -> str:
    return _MENTION.sub("@\N{ZERO WIDTH SPACE}", inert(line))
