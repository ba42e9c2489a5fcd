"""The calls to Temporal. All are rate-limited reads, and their error messages are safe to show."""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from datetime import timedelta
from typing import TypeVar

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResourceExhaustedCause
from temporalio.api.errordetails.v1 import ResourceExhaustedFailure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest, ListSearchAttributesResponse
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.service import RetryConfig, RPCError, RPCStatusCode, TLSConfig

from ...following import SourceFailure
from .limits import Limits, Throttle
from .settings import TemporalSettings

Answer = TypeVar("Answer")

_TIMEOUT = timedelta(seconds=30)
_CONNECT_SECONDS = 10
# Long enough to ride out throttling, and short enough that an outage soon shows.
_RETRIES = RetryConfig(max_elapsed_time_millis=3_000)
_EVENTS_IN_A_PAGE = 256  # Temporal's own default
_NAMESPACES_IN_A_PAGE = 100
_PAGES_BEFORE_GROWING = 100
_TOO_LARGE = re.compile("larger than max|too large|size limit", re.IGNORECASE)
_RATE_LIMITS = (
    ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_RPS_LIMIT,
    ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_APS_LIMIT,
    ResourceExhaustedCause.RESOURCE_EXHAUSTED_CAUSE_OPS_LIMIT,
)
_EXPLANATIONS = {
    RPCStatusCode.UNAVAILABLE: "Temporal cannot be reached",
    RPCStatusCode.DEADLINE_EXCEEDED: "Temporal did not answer in time",
    RPCStatusCode.RESOURCE_EXHAUSTED: "Temporal is limiting the follower's calls",
    RPCStatusCode.UNAUTHENTICATED: "Temporal refused the follower's credentials",
    RPCStatusCode.PERMISSION_DENIED: "Temporal does not let the follower read the namespace",
    RPCStatusCode.NOT_FOUND: "Temporal does not have the source's namespace",
}


class CallFailed(SourceFailure):
    def __init__(self, error: RPCError) -> None:
        code = self.rpc_code = error.status
        is_exhausted = code is RPCStatusCode.RESOURCE_EXHAUSTED
        # The client gives the first code for a plain message. A compressed one, or a proxy, gives the second.
        self.is_too_large = code is RPCStatusCode.OUT_OF_RANGE or bool(
            is_exhausted and _TOO_LARGE.search(error.message)
        )
        self.affects_all_runs = code is RPCStatusCode.UNAUTHENTICATED or (
            is_exhausted and _is_rate_limit(error)
        )
        explanation = _EXPLANATIONS.get(code, "A call to Temporal failed")
        super().__init__(
            f"{'An answer from Temporal is too large' if self.is_too_large else explanation} ({code.name})."
        )


def _is_rate_limit(error: RPCError) -> bool:
    """A run that is locked by its own traffic gives the same code, with another cause."""
    failure = ResourceExhaustedFailure()
    details = error.grpc_status.details if error.raw_grpc_status else ()
    return any(detail.Unpack(failure) and failure.cause in _RATE_LIMITS for detail in details)


class _PageSize:
    """Shrinks until the pages fit in a message, and grows back while they do."""

    def __init__(self, largest: int) -> None:
        self.size = self._largest = largest
        self._successes = 0

    async def fetch(self, page_of: Callable[[int], Awaitable[Answer]]) -> Answer:
        while True:
            size = self.size
            try:
                page = await page_of(size)
            except CallFailed as failure:
                if not failure.is_too_large or size == 1:
                    raise
                self.size, self._successes = max(1, size // 4), 0
                continue
            self._successes += 1
            if self._successes % _PAGES_BEFORE_GROWING == 0:
                self.size = min(2 * size, self._largest)
            return page


class Service:
    def __init__(self, client: Client, settings: TemporalSettings, limits: Limits) -> None:
        self._workflows = client.workflow_service
        self._operator = client.operator_service
        self._namespace = settings.source_namespace
        self._list_pages = _PageSize(settings.page_size)
        self._history_pages = _PageSize(_EVENTS_IN_A_PAGE)
        self._lists, self._reads = limits.lists, limits.reads

    @classmethod
    async def connect(cls, settings: TemporalSettings, limits: Limits) -> "Service":
        ca, cert, key = (
            pem.encode() if pem else None for pem in (settings.tls_ca, settings.tls_cert, settings.tls_key)
        )
        tls = TLSConfig(
            server_root_ca_cert=ca, client_cert=cert, client_private_key=key, domain=settings.tls_server_name
        )
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                client = await Client.connect(
                    settings.address,
                    namespace=settings.source_namespace,
                    api_key=settings.api_key,
                    tls=settings.uses_tls and tls,
                    retry_config=_RETRIES,
                )
        except (RuntimeError, ValueError, TimeoutError):
            raise SourceFailure(
                f"Cannot connect to Temporal {'with' if settings.uses_tls else 'without'} TLS. It is down, "
                "or the source's address, TLS settings or credentials are wrong."
            ) from None
        return cls(client, settings, limits)

    async def namespaces(self) -> list[str]:
        request, names = api.ListNamespacesRequest(page_size=_NAMESPACES_IN_A_PAGE), list[str]()
        while True:
            try:
                page = await self._call(self._reads, self._workflows.list_namespaces, request)
            except CallFailed as failure:
                if failure.rpc_code not in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED):
                    raise
                raise SourceFailure(
                    "Temporal does not let the follower list its namespaces. Give each a source of its own."
                ) from None
            names += (each.namespace_info.name for each in page.namespaces)
            if not page.next_page_token:
                return names
            request.next_page_token = page.next_page_token

    async def namespace(self) -> api.DescribeNamespaceResponse:
        request = api.DescribeNamespaceRequest(namespace=self._namespace)
        return await self._call(self._reads, self._workflows.describe_namespace, request)

    async def definitions(self) -> ListSearchAttributesResponse:
        """Returns no definitions if we may not call the operator service."""
        request = ListSearchAttributesRequest(namespace=self._namespace)
        try:
            return await self._call(self._reads, self._operator.list_search_attributes, request)
        except CallFailed as failure:
            if failure.rpc_code not in (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED):
                raise
            return ListSearchAttributesResponse()

    async def count(self) -> int:
        request = api.CountWorkflowExecutionsRequest(namespace=self._namespace)
        return (await self._call(self._lists, self._workflows.count_workflow_executions, request)).count

    async def pages(self, query: str) -> AsyncGenerator[tuple[Sequence[WorkflowExecutionInfo], bool]]:
        """Yields each page, and whether another follows. Closed runs come newest first, by close time."""
        request = api.ListWorkflowExecutionsRequest(namespace=self._namespace, query=query)

        async def page_of(size: int) -> api.ListWorkflowExecutionsResponse:
            request.page_size = size
            return await self._call(self._lists, self._workflows.list_workflow_executions, request)

        while True:
            page = await self._list_pages.fetch(page_of)
            yield page.executions, bool(page.next_page_token)
            if not page.next_page_token:
                return
            request.next_page_token = page.next_page_token

    async def describe(self, run: WorkflowExecution) -> api.DescribeWorkflowExecutionResponse:
        request = api.DescribeWorkflowExecutionRequest(namespace=self._namespace, execution=run)
        return await self._call(self._reads, self._workflows.describe_workflow_execution, request)

    async def history(
        self, run: WorkflowExecution, token: bytes, *, backwards: bool
    ) -> tuple[Sequence[HistoryEvent], bytes]:
        """Returns a page of events, and the token of the next."""
        shape, method = api.GetWorkflowExecutionHistoryRequest, self._workflows.get_workflow_execution_history
        if backwards:
            shape = api.GetWorkflowExecutionHistoryReverseRequest
            method = self._workflows.get_workflow_execution_history_reverse

        async def page_of(size: int) -> tuple[Sequence[HistoryEvent], bytes]:
            request = shape(
                namespace=self._namespace, execution=run, next_page_token=token, maximum_page_size=size
            )
            page = await self._call(self._reads, method, request)
            return page.history.events, page.next_page_token

        return await self._history_pages.fetch(page_of)

    async def _call(
        self, throttle: Throttle, method: Callable[..., Awaitable[Answer]], request: object
    ) -> Answer:
        await throttle.wait()
        try:
            return await method(request, retry=True, timeout=_TIMEOUT)
        except RPCError as error:
            raise CallFailed(error) from None
