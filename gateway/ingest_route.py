"""`POST /ingest/{namespace}`: JSON Lines in, and an account of every line out."""

import logging
import time
from collections.abc import AsyncIterator
from dataclasses import asdict

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from ..core.access import Grant
from ..core.errors import InternalError, InvalidRecord, RunglassError, Unauthenticated
from ..sources.ingest import Ingest, Problem
from .http import body_chunks, error_headers, json_response
from .operations.metrics import count_ingest
from .operations.visits import note_errors
from .services import services_of
from .subscriptions import TOKEN_EXPIRED

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 256 * 1024 * 1024
MOST_PROBLEMS_LISTED = 1_000


async def ingest_endpoint(request: Request) -> Response:
    services = services_of(request)
    problems: list[Problem] = []

    def note(problem: Problem) -> None:
        if len(problems) < MOST_PROBLEMS_LISTED:
            problems.append(problem)

    def account(ingest: Ingest) -> dict[str, object]:
        return {**asdict(ingest.report), "problems": [problem._asdict() for problem in problems]}

    ingest = None
    try:
        grant = await services.authenticate(request)
        ingest = Ingest(services.store, grant, request.path_params["namespace"], note)
        await ingest.run(_until_expiry(grant, body_chunks(request, MAX_BODY_BYTES)))
        if not ingest.report.is_clean:
            raise InvalidRecord("Some lines were not stored; see problems. The others were.")
        return json_response(account(ingest))
    except RunglassError as refusal:
        error = refusal
    except ClientDisconnect:
        raise
    except Exception:  # the caller must still learn what was stored
        log.exception("An ingest failed")
        error = InternalError()
    finally:
        if ingest:
            count_ingest(ingest.report)
    note_errors([error.code])
    failure = {"error": {"code": error.code, "message": error.message}}
    return json_response(failure | (account(ingest) if ingest else {}), error.status, error_headers(error))


async def _until_expiry(grant: Grant, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A body that is kept open must not outlast its token."""
    async for chunk in chunks:
        if chunk and grant.expires_at is not None and time.time() >= grant.expires_at:
            raise Unauthenticated(TOKEN_EXPIRED)
        yield chunk
