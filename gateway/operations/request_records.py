"""Gives each HTTP request an id, and counts, times and logs it."""

import logging
import re
import time
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from http import HTTPMethod
from random import Random

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...core import errors
from ..http.errors import error_response
from .metrics import LATENCY, REFUSALS, REQUESTS

# Operators filter by this name, which docs/monitoring.md shows.
log = logging.getLogger("runglass.gateway.operations.visits")

ID_HEADER = "X-Request-ID"
_ID_HEADER = ID_HEADER.lower().encode()
_HARMLESS_ID = re.compile(rb"[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}")
_METHODS = frozenset(method.value for method in HTTPMethod)
_random = Random()  # the global one is shared with any code that seeds it
_NO_ANSWER = 499  # nginx uses this status for a client that has disconnected
_CODE_OF_STATUS = {404: "NOT_FOUND"} | {
    error.status: error.code
    for error in (
        errors.Unauthenticated,
        errors.Forbidden,
        errors.InvalidRecord,
        errors.ResourceExhausted,
        errors.TooLarge,
        errors.Unavailable,
        errors.DeadlineExceeded,
    )
}
_OUR_FAULTS = frozenset({errors.InternalError.code, errors.Unavailable.code, errors.DeadlineExceeded.code})


@dataclass(slots=True)
class RequestRecord:
    id: str
    method: str
    status: int = _NO_ANSWER
    noted_codes: frozenset[str] = frozenset()
    trace_id: str | None = None

    def codes(self) -> frozenset[str]:
        """Returns the error codes that the route noted, or else the code of the response's status."""
        if self.noted_codes or self.status < 400 or self.status == _NO_ANSWER:
            return self.noted_codes
        general = errors.BadRequest if self.status < 500 else errors.InternalError
        return frozenset({_CODE_OF_STATUS.get(self.status, general.code)})


current_request: ContextVar[RequestRecord | None] = ContextVar("current_request", default=None)


def note_errors(codes: Iterable[str]) -> None:
    """Records the error codes of a response whose status does not show them."""
    if record := current_request.get():
        record.noted_codes = frozenset(codes)


def route_of(scope: Scope) -> str:
    """Returns the route's template, because the path itself holds the caller's text."""
    return getattr(scope.get("route"), "path", "unmatched")


class RecordRequests:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        record = RequestRecord(_id_of(scope), scope["method"] if scope["method"] in _METHODS else "OTHER")
        outer = current_request.set(record)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                record.status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_ID_HEADER, record.id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception:  # uvicorn's own handler would leave the request id out of the response and log
            log.exception("A request failed")
            error = errors.InternalError()
            record.noted_codes = frozenset({error.code})
            if record.status == _NO_ANSWER:
                await error_response(error)(scope, receive, send_with_id)
        finally:
            _count_and_log(record, route_of(scope), time.perf_counter() - began)
            current_request.reset(outer)


def _id_of(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == _ID_HEADER and _HARMLESS_ID.fullmatch(value):
            return value.decode()
    return _random.randbytes(12).hex()


@cache
def _series(route: str, method: str, status: int) -> tuple[Counter, Histogram]:
    return REQUESTS.labels(route, method, status), LATENCY.labels(route)


def _count_and_log(record: RequestRecord, route: str, seconds: float) -> None:
    requests, latency = _series(route, record.method, record.status)
    requests.inc()
    latency.observe(seconds)
    codes = record.codes()
    for code in codes:
        REFUSALS.labels(route, code).inc()
    level = logging.INFO if codes.isdisjoint(_OUR_FAULTS) else logging.WARNING
    if log.isEnabledFor(level):
        fields = {
            "method": record.method,
            "route": route,
            "status": record.status,
            "codes": sorted(codes),
            "duration_ms": round(seconds * 1_000, 2),
        }
        log.log(level, "Request ended", extra={"fields": fields})
