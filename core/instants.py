"""Instants are whole microseconds since the Unix epoch, so that every database compares them alike."""

import re
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

SECOND = 10**6
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND

# The rest of an instant then fits Python's 30-bit digit, and is a quarter quicker to write.
_SPAN = 10 * MINUTE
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
_YEAR_LAST = re.compile(r"(?P<one>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})" + _TIME, re.ASCII)
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")

_YYYY, _MM, _DD = (
    "(?:(?:19|20)[0-9]{2}|210[0-9]|[29]999)",
    "(?:0[1-9]|1[0-2])",
    "(?:0[1-9]|[12][0-9]|3[01])",
)
_HH, _SIXTY = "(?:[01][0-9]|2[0-3])", "[0-5][0-9]"
_COMPACT_DATE = re.compile(
    f"(?:{_YYYY}{_MM}{_DD}|(?:{_DD}{_MM}|{_MM}{_DD}){_YYYY})(?:{_HH}(?:{_SIXTY}){{0,2}})?"
    f"|2[0-9]{_MM}{_DD}(?:{_HH}(?:{_SIXTY}{_SIXTY})?)?"
    f"|{_YYYY}{_MM}(?:{_DD}{_HH}{_SIXTY}{_SIXTY}[0-9]{{3}})?"
)
_YEAR_OR_ORDINAL_DATE = re.compile(f"{_YYYY}(?:[0-3][0-9][0-9])?")
# The counts start in 1990. As milliseconds, they are in early 1970 or past the year 9999.
_OTHER_UNITS = {
    "a year": (2_011, 2_050),
    "a Julian day": (2_447_892, 2_488_070),
    "a spreadsheet's date number": (32_874, 73_051),
    "epoch seconds": (631_152_000, 10**10),
    "epoch microseconds": (631_152 * 10**9, 10**16),
    "epoch nanoseconds": (631_152 * 10**12, 10**19),
}
_SPREADSHEET_DIGITS = 6
_YEAR_9999_MS = 253_370_764_800_000  # programs write a time in that year for "never"


def now() -> int:
    return time.time_ns() // 1_000


def from_datetime(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_datetime(instant: int) -> datetime:
    return _EPOCH + instant * _MICROSECOND


def milliseconds_between(start: int | None, end: int | None) -> int | None:
    """Rounds down. None without both, or if the end comes first."""
    return None if start is None or end is None or end < start else (end - start) // 1_000


def format_instant(instant: int) -> str:
    """Formats as RFC 3339. A page has a hundred instants, and `isoformat` takes four times as long."""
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


def parse_epoch_ms(number: int | Decimal, text: str | None = None) -> int:
    """Refuses a number that more likely means something else. `text` is its spelling, if it came as text."""
    if text is None and type(number) is int and 10**12 <= number < 10**13:  # the years 2001 to 2286
        return number * 1_000
    if mistake := _likelier_meaning(number, text):
        raise ValueError(f"{mistake}; write it like 2026-11-14T12:00:00Z, or as whole epoch milliseconds")
    return from_epoch_ms(number)


def _likelier_meaning(number: int | Decimal, text: str | None) -> str | None:
    if not -(10**11) < number < 10**19 or number == 0:
        return None
    if text is None and (number < 0 or (number < 10**8 and number == int(number) // 1_000 * 1_000)):
        return None  # programs and their tests make up times such as 60000
    whole = int(number)
    # As a number, the 1st to the 9th of a month lose their leading zero.
    spellings = ((text or "").partition(".")[0], str(whole), f"{whole:08}")
    if any(map(_COMPACT_DATE.fullmatch, spellings)) or _YEAR_OR_ORDINAL_DATE.fullmatch(text or ""):
        return "that could be a date without its separators"
    for unit, (least, most) in _OTHER_UNITS.items():
        if least <= number < most:
            return f"that looks like {unit}"
    if number != whole and number < 10**11:
        return "with a fraction, that looks like a count of days or seconds"
    _, digits, exponent = Decimal(number).as_tuple()
    # A JSON number with many digits is a double, written in full. Text is what a program chose to show.
    if int(exponent) > 0 and (text is not None or len(digits) <= _SPREADSHEET_DIGITS):
        return "scientific notation has dropped its last digits"
    if text is not None and number < 10**11:
        return "as epoch milliseconds that is within about three years of 1970, so it looks like another unit"
    if 10**13 <= number < _YEAR_9999_MS:
        return "as epoch milliseconds that is past the year 2286, so it seems to have too many digits"
    return None


def parse_instant(text: str) -> int:
    """Parses RFC 3339, or any other format that is not ambiguous. No zone means UTC."""
    if _USUAL_SPELLING.fullmatch(text):
        return from_datetime(datetime.fromisoformat(text))
    text = text.strip().lower()
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(text):
            return _assemble(match)
    if match := _YEAR_LAST.fullmatch(text):
        low, high = sorted((int(match["one"]), int(match["other"])))
        if high > 12 or low == high:
            return parse_instant(f"{match['year']}-{low}-{high}{text[match.end('year') :]}")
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
