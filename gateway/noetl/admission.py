"""Lets a request into one namespace, reads its numbers, and words refusals as upstream does."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from ...backends.reading.reader import Reader
from ...backends.running.allowance import Allowance
from ...core.access import Scope
from ...core.errors import BadRequest, InternalError, RunglassError, quoted
from ...core.limits import MAX_PAGE_SIZE
from ..http import error_headers, json_response
from ..services import services_of
from .shapes import Failure

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Call:
    request: Request
    scope: Scope
    allowance: Allowance

    @property
    def reader(self) -> Reader:
        return services_of(self.request).store.reader(self.scope, self.allowance)

    def integer(self, name: str, bits: int) -> int | None:
        if (text := self.request.query_params.get(name)) is None:
            return None
        bound = 2 ** (bits - 1)
        if not re.fullmatch(r"[+-]?[0-9]{1,64}", text) or not -bound <= int(text) < bound:
            raise BadRequest(f"{name} is {quoted(text)}; give a whole number that fits in {bits} bits.")
        return int(text)

    def limit(self, default: int) -> int:
        asked = self.integer("limit", 32)
        return default if asked is None else max(1, min(asked, MAX_PAGE_SIZE))


def _failure(_: Request, error: RunglassError) -> Response:
    if error.status == 400:
        return PlainTextResponse(error.message, 400, {"X-Content-Type-Options": "nosniff"})
    return json_response(Failure(error.message, error.status), error.status, error_headers(error))


def responding(
    work: Callable[[Call], Awaitable[object]],
    refuse: Callable[[Request, RunglassError], Response] = _failure,
) -> Callable[[Request], Awaitable[Response]]:
    """`work` gives a whole response, or the body of a 200."""

    async def respond(request: Request) -> Response:
        services = services_of(request)
        try:
            scope = (await services.authenticate(request)).scope(request.headers.get("x-namespace"))
            with services.quotas.admit([scope.namespace]) as allowance:
                answer = await work(Call(request, scope, allowance))
            return answer if isinstance(answer, Response) else json_response(answer)
        except RunglassError as error:
            return refuse(request, error)
        except Exception:  # upstream's 500 is JSON too
            log.exception("A NoETL request failed")
            return refuse(request, InternalError())

    return respond
