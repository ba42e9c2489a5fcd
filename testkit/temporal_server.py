"""A real Temporal development server with a worker, and what it says of its runs."""

import asyncio
import json
import secrets
import subprocess
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from anyio.from_thread import BlockingPortal, start_blocking_portal
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, RegisterNamespaceRequest
from temporalio.client import Client
from temporalio.common import SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from testkit import tools
from testkit.gateways import wait_until
from testkit.servers import free_port
from testkit.temporal_workflows import KEYS, PLANTED, Scripted, charge, mail, ship

_STATUSES = {"CONTINUED_AS_NEW": "CONTINUED", "CANCELED": "CANCELLED"}
_QUICKER = {
    "system.forceSearchAttributesCacheRefreshOnRead": "true",
    "frontend.namespaceRPS.visibility": "1000",  # the tests' own lists would use up the default
    "history.timerProcessorMaxTimeShift": '"10ms"',
    "frontend.historyMaxPageSize": "8",  # so that short histories have several pages
    "history.transferProcessorUpdateAckInterval": '"200ms"',  # a deletion waits for these
    "history.visibilityProcessorUpdateAckInterval": '"200ms"',
    "system.numConsecutiveWorkflowTaskProblemsToTriggerSearchAttribute": "1",
    "limit.maxIDLength": "2000",
}


@contextmanager
def temporal_server():
    """Yields a function that makes a namespace."""
    port = free_port()
    command = [
        tools.require("temporal"),
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "-p",
        str(port),
    ]
    command += [f"--dynamic-config-value={key}={value}" for key, value in _QUICKER.items()]
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        stack.callback(process.kill)
        portal = stack.enter_context(start_blocking_portal())
        yield lambda: portal.wrap_async_context_manager(_namespace(portal, port))


@asynccontextmanager
async def _namespace(portal, port):
    name = f"test-{secrets.token_hex(4)}"
    client = await _when_ready(lambda: Client.connect(f"127.0.0.1:{port}", namespace=name))
    await client.workflow_service.register_namespace(
        RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=timedelta(days=1))
    )
    types = {name: int(key.indexed_value_type) for name, key in KEYS.items()}
    adding = AddSearchAttributesRequest(namespace=name, search_attributes=types)
    await _when_ready(lambda: client.operator_service.add_search_attributes(adding))
    await _when_ready(lambda: client.count_workflows("Region = 'eu'"))
    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        client,
        task_queue="shop",
        workflows=[Scripted],
        activities=[charge, mail, ship],
        workflow_runner=runner,
        build_id="b7",
    ):
        yield Temporal(portal, client, port)


async def _when_ready(call):
    async with asyncio.timeout(60):
        while True:
            with suppress(RuntimeError, RPCError):
                return await call()
            await asyncio.sleep(0.1)


@dataclass
class Temporal:
    portal: BlockingPortal
    client: Client
    port: int

    def source(self, namespace, **keys):
        return {
            "kind": "temporal",
            "address": f"127.0.0.1:{self.port}",
            "source_namespace": self.client.namespace,
            "namespace": namespace,
            "poll_seconds": 0.1,
            "describe_seconds": 0.2,
            "lists_per_second": 100,
            "reads_per_second": 500,
        } | keys

    def do(self, call, *arguments, **options):
        return self.portal.call(lambda: call(*arguments, **options))

    def start(self, id, *steps, attributes=None, task_queue="shop", **options):
        pairs = [SearchAttributePair(KEYS[key], value) for key, value in (attributes or {}).items()]
        return self.do(
            self.client.start_workflow,
            Scripted.run,
            args=[list(steps), PLANTED],
            id=id,
            task_queue=task_queue,
            search_attributes=TypedSearchAttributes(pairs),
            memo={"card": PLANTED},
            static_summary=PLANTED,
            **options,
        )

    def send(self, handle, *step):
        self.do(handle.signal, Scripted.step, args=[list(step), PLANTED])

    def count(self, query=None):
        return self.do(self.client.count_workflows, query).count

    def delete(self, handle):
        run = WorkflowExecution(workflow_id=handle.id, run_id=handle.result_run_id)
        request = DeleteWorkflowExecutionRequest(namespace=self.client.namespace, workflow_execution=run)
        self.do(self.client.workflow_service.delete_workflow_execution, request)
        wait_until(lambda: not self.count(f"RunId = '{run.run_id}'"))

    def described(self):
        """Every run by its id, in the form of `stored`."""

        async def describe_all():
            runs = {run.run_id: run.id async for run in self.client.list_workflows()}
            handles = [self.client.get_workflow_handle(id, run_id=run_id) for run_id, id in runs.items()]
            return dict(zip(runs, await asyncio.gather(*map(_described, handles)), strict=True))

        return self.do(describe_all)


async def _described(handle):
    run, history = await handle.describe(), await handle.fetch_history()
    return {
        "workflowId": run.id,
        "workflowType": run.workflow_type,
        "taskQueue": run.task_queue,
        "status": _STATUSES.get(run.status.name, run.status.name),
        "startedAt": run.start_time,
        "dueAt": run.execution_time,
        "closedAt": run.close_time,
        "rootExecutionId": run.root_run_id,
        "parent": run.parent_run_id,
        "pendingAttempt": max(
            (each.attempt for each in run.raw_description.pending_activities), default=None
        ),
        "historyComplete": True,
        "attributes": {pair.key.name: pair.value for pair in run.typed_search_attributes},
        "events": [
            (
                event.event_id,
                EventType.Name(event.event_type).removeprefix("EVENT_TYPE_").replace("_", ""),
                event.event_time.ToDatetime(run.start_time.tzinfo),
            )
            for event in history.events
        ],
    }


def stored(tenant):
    """Every run by its id, as the API gives it."""
    document = """{ executions(first: 200) { nodes {
        id: executionId workflowId workflowType taskQueue status
            startedAt closedAt parentExecutionId pendingAttempt
        dueAt rootExecutionId historyComplete
        attributes { key raw } events(first: 200) { nodes { sequence type at } }
    } } }"""
    runs = {run.pop("id"): run for run in tenant.query(document)["executions"]["nodes"]}
    for run in runs.values():
        run["parent"] = run.pop("parentExecutionId")
        for name in ("startedAt", "dueAt", "closedAt"):
            run[name] = run[name] and datetime.fromisoformat(run[name])
        run["pendingAttempt"] = run["pendingAttempt"] and int(run["pendingAttempt"])
        run["attributes"] = {
            each["key"]: _READERS.get(each["key"], json.loads)(each["raw"]) for each in run["attributes"]
        }
        run["events"] = [
            (int(event["sequence"]), event["type"].upper(), datetime.fromisoformat(event["at"]))
            for event in run["events"]["nodes"]
        ]
    return runs


_READERS = {"Region": str, "Note": str, "DueAt": datetime.fromisoformat}
