"""Gateways whose replica reopens the files that a killed process left."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.replica import Replica, fill
from runglass.backends.replica.engine import connect
from runglass.backends.replica.folder import finished, new_draft
from runglass.backends.replica.shard_file import ShardFile
from runglass.backends.sharding.backend import Backend
from runglass.backends.sharding.cluster import get_stored
from testkit.deployments import Deployment
from testkit.gateways import Tenant
from testkit.replicas import EagerReplica, keep_up_quickly

WITH_REPLICA = {"RUNGLASS_REPLICA": "true", "RUNGLASS_REPLICA_MIN_RECORDS": "1"}


@contextmanager
def serving_from_replica(deployment: Deployment, namespace: str, fills: bool) -> Iterator[Tenant]:
    """Unless it `fills`, a missing copy starts empty and catches up, which saves a process."""
    with pytest.MonkeyPatch.context() as patch:
        keep_up_quickly(patch)
        patch.setattr(Replica, "is_quicker", EagerReplica.is_quicker)
        patch.setattr(deployment, "variables", deployment.variables | WITH_REPLICA)
        if not fills:
            patch.setattr(fill, "run", _start_empty)
        with deployment.serving(namespace) as tenant:
            yield tenant


async def _start_empty(job: fill.Job) -> AsyncGenerator[fill.Report]:
    backend, folder = Backend("", job.url), Path(job.folder)
    try:
        shard = await backend.read(job.namespace, get_stored, RequestBudget(backend.own_budget))
    finally:
        await backend.runner.close()
    draft = new_draft(folder, job.prefix)
    with connect(folder, job.memory_mb, threads=1, spill="fill") as engine:
        ShardFile.create(engine, draft, shard, with_steps=True).close()
    yield fill.Report(path=str(finished(draft)))
