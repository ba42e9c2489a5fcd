"""Authorises a query or a mutation, and takes the permits of every tenant that it reads."""

from ...core.access import Grant, is_namespace_pattern
from ...schema.context import Context
from ...schema.operations import Operation
from ..quotas.admission import BudgetChoice, holders_of
from ..services import Services


async def admit(
    services: Services, grant: Grant, operation: Operation, wanted: BudgetChoice | None
) -> Context:
    """The caller must close the context's `request_budget`."""
    named, known = operation.authorise(grant), list[str]()
    if any(map(is_namespace_pattern, named)):
        with services.quotas.admit(holders_of(grant), wanted) as request_budget:
            known = await services.store.namespaces(grant, request_budget)
        named = grant.expand(named, known)
    return Context(
        services.store,
        grant,
        services.quotas.admit(named or holders_of(grant), wanted),
        known_namespaces=known,
    )
