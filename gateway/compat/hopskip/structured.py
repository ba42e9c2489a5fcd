"""Answers a structured query."""

from typing import Any

import msgspec
from msgspec.structs import replace

from ....backends.read.reader import Reader
from ....core.aggregates.partials import ESTIMATOR, RELATIVE_STANDARD_ERROR
from ....core.aggregates.tree import Group
from ....core.errors import InvalidQuery, quoted
from ....core.model import Execution
from ....core.paging import Page
from ....schema.preview import BUILT_INS, read_columns
from ..calls import Caller
from . import translate
from .requests import MAX_QUERY_BYTES, StructuredQuery, decode
from .responses import (
    Cost,
    Degradation,
    Estimate,
    Freshness,
    GroupsResult,
    QueryResponse,
    ResultGroup,
    ResultRow,
    RowsResult,
    TaggedValue,
    latest_event_of,
    tagged,
)

_ESTIMATE = Estimate(ESTIMATOR, RELATIVE_STANDARD_ERROR)


async def query_workflows(caller: Caller, namespace: str, query_json: bytes | msgspec.Raw) -> QueryResponse:
    scope = caller.grant.scope(namespace)
    if len(query_json) > MAX_QUERY_BYTES:
        raise InvalidQuery(f"The query is longer than {MAX_QUERY_BYTES:,} bytes of JSON.")
    query = decode(query_json, StructuredQuery)
    with caller.admitted(scope, query.budget.within if query.budget else None) as call:
        columns = await read_columns(call.catalogue, query.columns)
        page = await _page(call.reader, query, columns.by_name)
        is_copying = await call.is_copying(page.freshness)
    page = replace(page, freshness=columns.least_complete(page.freshness))
    degradation = {
        column.name: Degradation(str(column.version), str(column.stale_count), str(column.unparseable_count))
        for column in (columns.by_name[name] for name in query.columns)
    }
    shared = (page.next_cursor, degradation, Cost.of(call.request_budget.meter))
    if query.calculations:
        result = GroupsResult(*shared, [_group(group) for group in page.nodes])
    else:
        result = RowsResult(*shared, [_row(execution, page) for execution in page.nodes])
    return QueryResponse(result, Freshness.of(page.freshness, is_copying))


async def _page(reader: Reader, query: StructuredQuery, columns: translate.Columns) -> Page[Any]:
    try:
        if query.calculations:
            return await reader.aggregate(translate.group_query(query, columns))
        return await reader.page(translate.row_query(query, columns))
    except InvalidQuery as error:  # the checker calls the built-in fields by their GraphQL names
        for name, field in BUILT_INS.items():
            if error.message.startswith(f"{field.label} "):
                raise InvalidQuery(error.message.replace(field.label, quoted(name), 1)) from None
        raise


def _row(execution: Execution, page: Page[object]) -> ResultRow:
    values: dict[str, TaggedValue | None] = dict.fromkeys(page.attributes_used)
    if values:
        values |= {attribute.key: tagged(attribute.value) for attribute in execution.attributes(values)}
    return ResultRow(*latest_event_of(execution), values)


def _group(group: Group) -> ResultGroup:
    estimates = {str(index): _ESTIMATE for index in group.estimated}
    return ResultGroup(list(map(tagged, group.keys)), list(map(tagged, group.values)), estimates)
