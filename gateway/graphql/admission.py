"""Authorises a query or a mutation, and takes the permits of every tenant that it reads."""

from ...core.access import Grant, is_namespace_pattern
from ...schema.context import Context
from ...schema.operations import Operation
from ..quotas.admission import BudgetChoice
from ..services import Services


async def admit(
    services: Services, grant: Grant, operation: Operation, wanted: BudgetChoice | None
) -> Context:
    """The caller must close the context's `request_budget`."""
    named, known = operation.authorise(grant), list[str]()
    # Work that is in no namespace counts against those who hold the same grants, and nobody else.
    holders = [f"grant of {' '.join(sorted(grant.namespaces))}"]
    if any(map(is_namespace_pattern, named)):
        with services.quotas.admit(holders, wanted) as request_budget:
            known = await services.store.namespaces(grant, request_budget)
        named = grant.expand(named, known)
    return Context(
        services.store, grant, services.quotas.admit(named or holders, wanted), known_namespaces=known
    )
