"""The gateway that checks a store after a kill. It runs in this process, and needs no socket."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import pytest
from msgspec.structs import replace
from starlette.testclient import TestClient

from runglass.backends.connections.request_budget import RequestBudget
from runglass.backends.dialects import dialect_for
from runglass.backends.replica import Replica, fill
from runglass.backends.replica.engine import connect
from runglass.backends.replica.folder import finished, new_draft
from runglass.backends.replica.shard_file import ShardFile
from runglass.backends.sharding.backend import Backend
from runglass.backends.sharding.cluster import get_stored
from runglass.gateway.app import create_app
from runglass.gateway.settings import MonitorSettings
from testkit.deployments import ORDERS, Deployment
from testkit.gateways import Gateway, Tenant
from testkit.replicas import EagerReplica, keep_up_quickly

from .answers import check, check_replica
from .ledger import Ledger

WITH_REPLICA = {"RUNGLASS_REPLICA": "true", "RUNGLASS_REPLICA_MIN_RECORDS": "1"}

_dialect_for = lru_cache(8)(dialect_for)  # a dialect holds compiled SQL, and no connection or data


@contextmanager
def serving(deployment: Deployment) -> Iterator[Tenant]:
    """It is new but for its compiled SQL. It migrates nothing, and evaluates no monitor."""
    settings = replace(deployment.settings, monitors=MonitorSettings(enabled=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("runglass.backends.sharding.backend.dialect_for", _dialect_for)
        with TestClient(create_app(settings), backend_options={"use_uvloop": True}) as http:
            yield Gateway(str(http.base_url), settings, http).tenant(ORDERS)


def check_store_and_replica(deployment: Deployment, ledger: Ledger, fills: bool) -> None:
    """The replica reopens the files that were left. Unless it `fills`, a missing one starts empty."""

    async def never(*_: object) -> bool:
        return False

    with pytest.MonkeyPatch.context() as patch:
        keep_up_quickly(patch)
        patch.setattr(deployment, "variables", deployment.variables | WITH_REPLICA)
        patch.setattr(Replica, "is_quicker", never)
        if not fills:
            patch.setattr(fill, "run", _start_empty)
        with serving(deployment) as tenant:
            expected = check(tenant, ledger)
            patch.setattr(Replica, "is_quicker", EagerReplica.is_quicker)
            check_replica(tenant, expected)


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
