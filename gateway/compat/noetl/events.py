"""Lists events by id. Ids can repeat and the cursor is only an id, so a page never splits equal ids."""

from collections.abc import Sequence
from dataclasses import replace

from ....core.entities import EVENTS, EXECUTIONS
from ....core.fields import EventField, Field
from ....core.limits import MAX_PAGE_SIZE
from ....core.model import Event
from ....core.query import EVERYTHING, Compare, Filter, ListQuery, Operator, Related, all_of, equals
from ....core.slices import in_slices
from ..calls import Call
from .executions import find_execution, timestamp
from .parameters import integer, page_limit
from .shapes import EventRow, EventScan, ExecutionEvents


async def scan_events(call: Call) -> EventScan:
    limit = page_limit(call.request, 100)
    events, cursor = await _page(call, _after_cursor(call), limit)
    keys = list({event.execution_key for event in events})
    ids: dict[bytes, str] = {}
    for some in in_slices(keys, MAX_PAGE_SIZE):
        found = await call.reader.executions_by_key(some)
        ids |= {execution.key: execution.id for execution in found if execution}
    # An execution that is not found was purged since its events were read.
    rows = [_row(event, ids[event.execution_key]) for event in events if event.execution_key in ids]
    return EventScan(limit=limit, returned=len(rows), next_cursor=cursor, events=rows)


async def execution_events(call: Call) -> ExecutionEvents:
    asked: str = call.request.path_params["execution_id"]
    limit, later = page_limit(call.request, 100), _after_cursor(call)
    rows: list[EventRow] = []
    cursor = None
    if execution := await find_execution(call, asked):
        own = all_of(equals(Field.WORKFLOW_ID, execution.workflow_id), equals(Field.ID, execution.id))
        events, cursor = await _page(call, all_of(Related(EXECUTIONS, own), later), limit)
        rows = [_row(event, execution.id) for event in events]
    return ExecutionEvents(
        execution_id=asked,
        exists=bool(rows),
        limit=limit,
        returned=len(rows),
        next_cursor=cursor,
        events=rows,
    )


def _after_cursor(call: Call) -> Filter:
    after = integer(call.request, "after", 64)
    return EVERYTHING if after is None else Compare(EventField.ID, Operator.GT, (after,))


async def _page(call: Call, where: Filter, limit: int) -> tuple[Sequence[Event], str | None]:
    """Stops short of a tie that the limit would cut. A tie that opens the page is given whole."""
    query = ListQuery(EVENTS, where, first=min(limit + 1, MAX_PAGE_SIZE))
    events: list[Event] = []
    while len(events) <= limit or events[0].id == events[-1].id:
        page = await call.whole_page(query)
        events += page.nodes
        if not page.has_next_page:
            break
        call.require_room_for(len(events))
        is_one_tie = events[0].id == events[-1].id
        query = replace(query, first=MAX_PAGE_SIZE if is_one_tie else 1, after=page.end_cursor)
    if len(events) < limit:
        return events, None
    if len(events) > limit:
        cut = events[limit].id
        events = [each for each in events if each.id < cut] or [each for each in events if each.id == cut]
    return events, str(events[-1].id)


def _row(event: Event, execution_id: str) -> EventRow:
    return EventRow(
        str(event.id), execution_id, event.type, event.node_name, event.node_status, timestamp(event.at)
    )
