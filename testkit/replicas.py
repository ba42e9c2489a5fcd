"""A replica that answers every read that it can, however small the shard is."""

import asyncio
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from runglass.backends.maintenance import background
from runglass.backends.replica import Replica, replica, upkeep
from runglass.backends.replica.folder import new_draft
from runglass.backends.replica.shard_copy import CannotAnswer, ShardCopy
from runglass.backends.replica.shard_file import ShardFile
from runglass.backends.replica.upkeep import Upkeep
from runglass.gateway import services
from testkit.gateways import running_gateway, wait_until


class EagerReplica(Replica):
    """It starts a shard's copy empty at the first read, which then catches it up. It never falls back."""

    def __init__(self, cluster, root):
        super().__init__(cluster, root, 1_024, 1)
        self._backends = {backend.runner.dialect: backend for backend in cluster.backends.values()}
        self._one_at_a_time = asyncio.Lock()

    async def maintain(self, backend):
        return False

    def covers(self, transaction, shard):
        return bool(shard.id)

    async def is_quicker(self, transaction, target, scanned):
        return True

    async def read(self, transaction, shard, with_steps, read):
        async with self._one_at_a_time:
            if (key := (transaction.dialect, shard.name)) not in self._shards:
                if len(self._shards) == 8:
                    await self._shards.pop(next(iter(self._shards))).drop()
                space = self._workspace
                held = self._shards[key] = Upkeep(space, self._backends[transaction.dialect], shard.name)
                file = ShardFile.create(space.engine, new_draft(space.folder.path, held.prefix), shard, True)
                held.copy = ShardCopy(file, space.sql)
        try:
            return await super().read(transaction, shard, with_steps, read)
        except CannotAnswer as refusal:
            if refusal.__context__:
                raise AssertionError("the replica failed") from refusal.__context__
            raise


@contextmanager
def gateway_with_eager_replica(settings):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as running:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(services, "replica_of", lambda _, cluster: EagerReplica(cluster, Path(folder)))
            gateway = running.enter_context(running_gateway(settings))
        yield gateway


def answered(tenant, document, **variables):
    """Returns the data, and whether the replica alone gave it."""
    answer = tenant.graphql(document, **variables)
    assert "errors" not in answer, answer["errors"]
    return answer["data"], answer["extensions"]["cost"]["answered_by"] == ["replica"]


def from_replica(tenant, document, **variables):
    """Waits until the replica answers."""
    return wait_until(lambda: (both := answered(tenant, document, **variables))[1] and both[0], seconds=60)


def keep_up_quickly(monkeypatch):
    monkeypatch.setattr(background, "_REPLICA_SECONDS", 0.05)
    for name in ("RETRY_SECONDS", "SAVE_SECONDS", "REWRITE_SECONDS"):
        monkeypatch.setattr(upkeep, name, 0.2)
    monkeypatch.setattr(replica, "SWEEP_SECONDS", 0.2)
