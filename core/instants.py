"""Instants are whole microseconds since the Unix epoch, so that every database compares them alike."""

import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND

# Ten minutes. The rest of an instant then fits Python's 30-bit digit, and is a quarter quicker to write.
_SPAN = 600_000_000
_SECOND_TEXTS = [f"{second // 60}:{second % 60:02}." for second in range(600)]
_THREE_DIGITS = [f"{number:03}" for number in range(1_000)]
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3])
}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    _WEEKDAY + r"(?P<day>\d\d?)[ -](?P<month>[a-z]{3,9})[ -](?P<year>\d{4})",
    _WEEKDAY + r"(?P<month>[a-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=t)",
)
_TIME = (
    r"(?:(?:t|,? )(?P<hour>\d\d|\d(?=:)):?(?P<minute>\d\d)"
    r"(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,18}))?)?(?: ?(?P<half>[ap])m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hours>[01]\d|2[0-3])(?::?(?P<zone_minutes>[0-5]\d))?(?: utc)?)?)?"
)
_SPELLINGS = [re.compile(date + _TIME, re.ASCII) for date in _DATES]
_USUAL_SPELLING = re.compile(r"20\d\d-\d\d-\d\dT\d\d:\d\d:[0-5]\d(?:\.\d{1,6})?Z", re.ASCII)
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")


def now() -> int:
    return time.time_ns() // 1_000


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MICROSECOND


def format_instant(instant: int) -> str:
    """A page has a hundred of these to write, and `isoformat` takes four times as long."""
    rest = instant % _SPAN
    second, fraction = rest // 1_000_000, rest % 1_000_000
    return (
        f"{_span_text(instant // _SPAN)}{_SECOND_TEXTS[second]}"
        f"{_THREE_DIGITS[fraction // 1_000]}{_THREE_DIGITS[fraction % 1_000]}Z"
    )


@lru_cache(maxsize=16_384)
def _span_text(span: int) -> str:
    return to_datetime(span * _SPAN).isoformat()[:15]


def from_epoch_ms(milliseconds: int | Decimal) -> int:
    if not EARLIEST // 1_000 <= milliseconds <= LATEST // 1_000:
        raise ValueError("as epoch milliseconds it is outside the years 1 to 9999")
    return int(milliseconds * 1_000)


def parse_instant(text: str) -> int:
    """RFC 3339, or another spelling that has only one reading. No zone means UTC."""
    if _USUAL_SPELLING.fullmatch(text):
        return from_datetime(datetime.fromisoformat(text))
    text = text.strip().lower()
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            return _assemble(match)
    if _DAY_OR_MONTH_FIRST.match(text):
        raise ValueError("day and month could be either way round; put the year first, as in 2026-11-14")
    raise ValueError("write it like 2026-11-14T12:00:00Z")


def _assemble(parts: re.Match[str]) -> int:
    def number(name: str) -> int:
        return int(parts[name] or 0)

    month = number("month") if parts["month"].isdigit() else _MONTHS.get(parts["month"], 0)
    hour, second = number("hour"), number("second")
    microsecond = int((parts["fraction"] or "").ljust(6, "0")[:6])
    if parts["half"] and 1 <= hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    if second == 60:  # a leap second
        second, microsecond = 59, 999_999
    local = datetime(number("year"), month, number("day"), hour, number("minute"), second, microsecond, UTC)
    offset = (number("zone_hours") * 60 + number("zone_minutes")) * 60_000_000
    instant = from_datetime(local) + (offset if parts["sign"] == "-" else -offset)
    if not EARLIEST <= instant <= LATEST:
        raise ValueError("it is outside the years 1 to 9999")
    return instant
