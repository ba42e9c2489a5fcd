"""Every error that a caller can see. The codes are stable, and the messages are safe to show."""

import difflib
import json
from collections.abc import Generator, Iterable
from contextlib import contextmanager


class RunglassError(Exception):
    code: str = "INTERNAL"
    status: int = 500

    def __init__(self, message: str, **details: object) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class InternalError(RunglassError):
    def __init__(self) -> None:
        super().__init__("Something went wrong in Runglass. The server's log has the details.")


class BadRequest(RunglassError):
    code, status = "BAD_REQUEST", 400


class InvalidQuery(RunglassError):
    code, status = "INVALID_QUERY", 400


class InvalidCursor(InvalidQuery):
    """A cursor that is damaged, or was issued for another query."""


class CursorExpired(InvalidQuery):
    """The cursor points to a place in a change feed that the stores no longer have."""

    code = "CURSOR_EXPIRED"


class InvalidRecord(RunglassError):
    code, status = "INVALID_RECORD", 422


class Unauthenticated(RunglassError):
    code, status = "UNAUTHENTICATED", 401


class Forbidden(RunglassError):
    code, status = "FORBIDDEN", 403


class ResourceExhausted(RunglassError):
    code, status = "RESOURCE_EXHAUSTED", 429


class TooLarge(ResourceExhausted):
    """The input is past a fixed size limit, so trying again cannot help."""

    status = 413


class Unavailable(RunglassError):
    code, status = "UNAVAILABLE", 503


class DeadlineExceeded(RunglassError):
    code, status = "DEADLINE_EXCEEDED", 504


class Misconfigured(RunglassError):
    """The operator must fix this before Runglass can start."""

    code = "MISCONFIGURED"


@contextmanager
def blaming(field: str) -> Generator[None]:
    """Names the member of the input that a refusal is about."""
    try:
        yield
    except InvalidQuery as error:
        raise InvalidQuery(error.message, **error.details | {"field": field}) from None


def inert(value: object) -> str:
    """Escapes control codes, so that the value is safe to show in a message, log or terminal."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str, most: int = 80) -> str:
    """Truncates, quotes and escapes a caller's text."""
    return inert(json.dumps(text if len(text) <= most else text[:most] + "…", ensure_ascii=False))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message, or nothing when no known name is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    closest = difflib.get_close_matches(name[:100].casefold(), by_folded, n=1, cutoff=0.7)
    return f" Did you mean {quoted(by_folded[closest[0]])}?" if closest else ""
