"""Serves `POST /ingest/{namespace}`, which stores a file of records and reports on every line."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import Response

from ..backends.connections.activity import Activity
from ..core.errors import BadRequest, InvalidRecord, ResourceExhausted
from ..sources.files.cells import DECIMAL_MARKS
from ..sources.files.columns import TableOptions
from ..sources.files.entries import MAX_RECORD_BYTES, Entry
from ..sources.files.formats import Format, read_entries
from ..sources.files.report import Problem, Report
from ..sources.ingest import Ingest
from .http.bodies import UnsupportedMediaType, body_chunks, json_response
from .http.errors import error_response, public_error
from .operations.metrics import count_ingest
from .operations.request_records import note_errors
from .quotas.admission import IngestPermit
from .services import services_of

MAX_BODY_BYTES = 256 * 1024 * 1024
MOST_PROBLEMS_LISTED = 1_000
# Any other type is JSON Lines, as curl sends a form's type unless it is told otherwise.
_FORMATS = {
    "application/json": Format.JSON,
    "text/csv": Format.CSV,
    "application/csv": Format.CSV,
    "application/vnd.ms-excel": Format.CSV,  # what Windows calls a .csv file
    "text/tab-separated-values": Format.TSV,
}
_UNREAD_ENCODINGS = frozenset(("br", "compress", "deflate", "zstd"))


async def ingest_endpoint(request: Request) -> Response:
    services = services_of(request)
    problems: list[Problem] = []

    def note(problem: Problem) -> None:
        if len(problems) < MOST_PROBLEMS_LISTED:
            problems.append(problem)

    def report_of(ingest: Ingest) -> dict[str, object]:
        return {
            **{name: getattr(ingest.report, name) for name in Report.__slots__},
            "problems": [problem._asdict() for problem in problems],
        }

    ingest = None
    try:
        grant = await services.authenticate(request)
        ingest = Ingest(services.store, grant, request.path_params["namespace"], note)
        with services.quotas.admit_ingest(request.path_params["namespace"]) as permit:
            held = _Accounting(ingest, permit, services.store.cluster.activity)
            chunks = held.chunks(_while_authorised(request, body_chunks(request, MAX_BODY_BYTES)))
            entries = read_entries(chunks, _format_of(request), _table_options(request), MAX_BODY_BYTES)
            await ingest.run(held.entries(entries))
        if not ingest.report.is_clean:
            raise InvalidRecord("Some lines were not stored; see problems. The others were.")
        return json_response(report_of(ingest))
    except Exception as failure:  # the caller must still learn what was stored
        error = public_error(failure)
        note_errors([error.code])
        if isinstance(error, ResourceExhausted):
            await asyncio.sleep(services.quotas.delay_of_refusal())
        return error_response(error, **(report_of(ingest) if ingest else {}))
    finally:
        if ingest:
            count_ingest(ingest.report)


def _format_of(request: Request) -> Format:
    """Gzip is detected by its first bytes, whether or not Content-Encoding names it."""
    for encoding in request.headers.get("content-encoding", "").lower().split(","):
        if encoding.strip() in _UNREAD_ENCODINGS:
            raise UnsupportedMediaType(f"Content-Encoding is {encoding.strip()}. Send gzip, or no encoding.")
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return _FORMATS.get(media_type, Format.JSONL)


def _table_options(request: Request) -> TableOptions:
    if not request.scope["query_string"]:  # even an empty one is slow to parse
        return TableOptions()
    decimal_mark = request.query_params.get("decimal_mark")
    if decimal_mark not in (None, *DECIMAL_MARKS):
        raise BadRequest("decimal_mark is a point or a comma.")
    return TableOptions(request.query_params.getlist("attribute"), decimal_mark)


async def _while_authorised(request: Request, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A body that is kept open must not outlast its token, or that token's key."""
    async for chunk in chunks:
        if chunk:
            await services_of(request).authenticate(request)
        yield chunk


@dataclass(slots=True)
class _Accounting:
    """Counts against the quota the records that await their commit, and the start of the next one.

    It also keeps the tenant active for as long as its body goes on.
    """

    ingest: Ingest
    permit: IngestPermit
    activity: Activity
    unparsed: int = 0

    async def chunks(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            self.unparsed = min(self.unparsed + len(chunk), MAX_RECORD_BYTES)  # a longer one is dropped
            self.permit.hold(self.ingest.bytes_held + self.unparsed)
            yield chunk

    async def entries(self, batches: AsyncIterator[list[Entry]]) -> AsyncIterator[list[Entry]]:
        async for entries in batches:
            if entries:  # gzip may have expanded them
                self.activity.note(self.permit.tenant)
                self.unparsed, size = 0, sum(len(text) for *_, text in entries if isinstance(text, bytes))
                self.permit.hold(self.ingest.bytes_held + size)
            yield entries
