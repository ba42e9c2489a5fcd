"""Namespaces, cluster information and health."""

from importlib.metadata import version

from starlette.requests import Request
from starlette.responses import Response

from ...backends.running.allowance import Allowance
from ...core import instants
from ...core.access import Permission
from ...core.budget import Budget
from ...core.errors import Forbidden, RunglassError
from ..http import json_response
from ..services import services_of
from .admission import Call, admit, default_namespace, forbidden, require_version
from .control_plane import VERSION
from .shapes import ClusterControlPlane, ClusterInfo, Health, NamespaceDescription, NamespaceList
from .workflows import BUCKETS

_RELEASE = version("runglass")
_HEALTH_BUDGET = Budget(max_time_ms=2_000)
_STATUS_FIELD = {
    "canonical_values": BUCKETS,
    "rejected_aliases": {
        "cancelled": "failed",
        "terminated": "failed",
        "pending": "running",
        "waiting": "running",
    },
}
_REQUEST_CONTRACT = {
    "schema": "durable-workflow.v2.control-plane-request.contract",
    "version": 1,
    "operations": {"list": {"fields": {"status": _STATUS_FIELD}}},
}


async def list_namespaces(request: Request) -> NamespaceList:
    services = services_of(request)
    grant = await services.authenticate(request)
    try:
        grant.require(Permission.READ)
    except Forbidden as error:
        raise forbidden(grant, Permission.READ, error) from error
    require_version(request)
    with services.quotas.admit(grant.namespaces) as allowance:
        names = await services.store.namespaces(grant, allowance)
    return NamespaceList([NamespaceDescription(name) for name in names])


async def describe_namespace(request: Request) -> NamespaceDescription:
    scope = await admit(request, Permission.READ, request.path_params["name"])
    with services_of(request).quotas.admit([scope.namespace]) as allowance:
        await Call(request, scope, allowance).require_namespace()
    return NamespaceDescription(scope.namespace)


async def cluster_info(request: Request) -> ClusterInfo:
    grant = await services_of(request).authenticate(request)
    require_version(request, may_be_missing=True)
    return ClusterInfo(_RELEASE, default_namespace(grant), ClusterControlPlane(VERSION, _REQUEST_CONTRACT))


async def health(request: Request) -> Response:
    cluster = services_of(request).store.cluster
    try:
        with Allowance(_HEALTH_BUDGET) as allowance:
            # A backend that is up answers for any name, whether or not it holds that namespace.
            all_answered = len(await cluster.shares("default", allowance)) == len(cluster.backends)
    except RunglassError:
        all_answered = False
    now = instants.format_instant(instants.now())
    if all_answered:
        return json_response(Health("serving", now, {"database": "ok"}))
    return json_response(Health("degraded", now, {"database": "unavailable"}), 503)
