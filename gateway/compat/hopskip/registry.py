"""The four operations on a namespace's declarations."""

from ....core.access import Permission, Scope
from ....core.attributes import KeyReport
from ....core.errors import InvalidQuery, quoted
from ....core.values import AttributeType
from ....schema.preview import BUILT_INS, preview
from ..calls import Caller
from .requests import KeyRequest, NamespaceRequest, PreviewRequest, QueryBudget, RegisterRequest
from .responses import (
    Declaration,
    Declarations,
    Freshness,
    PredicateMatch,
    PredicatePreview,
    decimal,
    partition_of,
)

# A change waits for the namespace's lock and then reprojects for some seconds, before it reads its counts.
_CHANGE_BUDGET = QueryBudget(max_time_ms=60_000)


async def list_types(caller: Caller, request: NamespaceRequest) -> Declarations:
    with caller.admitted(caller.grant.scope(request.namespace)) as call:
        reports = await call.catalogue.definitions()
    return Declarations([_declaration(report) for report in reports if report.key not in BUILT_INS])


async def register_type(caller: Caller, request: RegisterRequest) -> Declaration:
    with caller.admitted(_scope_for_change(caller, request), _CHANGE_BUDGET.within) as call:
        await call.catalogue.register(request.key, AttributeType(request.type))
        return _declaration(await call.catalogue.reproject(request.key))


async def reproject(caller: Caller, request: KeyRequest) -> Declaration:
    with caller.admitted(_scope_for_change(caller, request), _CHANGE_BUDGET.within) as call:
        return _declaration(await call.catalogue.reproject(request.key))


async def preview_predicate(caller: Caller, request: PreviewRequest) -> PredicatePreview:
    with caller.admitted(caller.grant.scope(request.namespace)) as call:
        found = await preview(
            call.reader, call.catalogue, request.key, request.op, request.value, request.limit
        )
        is_copying = await call.is_copying(found.freshness)
    return PredicatePreview(
        str(found.version),
        str(found.stale_count),
        str(found.unparseable_count),
        found.type,
        [
            PredicateMatch(*partition_of(each.execution), decimal(each.sequence), each.raw)
            for each in found.matches
        ],
        found.truncated,
        Freshness.of(found.freshness, is_copying),
    )


def _scope_for_change(caller: Caller, request: KeyRequest) -> Scope:
    scope = caller.grant.scope(request.namespace, Permission.ADMIN)
    if request.key in BUILT_INS:
        raise InvalidQuery(f"{quoted(request.key)} is a built-in field, and has no declaration.", field="key")
    return scope


def _declaration(report: KeyReport) -> Declaration:
    if (definition := report.definition) is None:
        raise InvalidQuery(f"The attribute {quoted(report.key)} has just been unregistered.", field="key")
    return Declaration(
        definition.key,
        definition.type,
        str(definition.version),
        definition.actor,
        str(report.stale_count),
        str(report.unparseable_count),
    )
