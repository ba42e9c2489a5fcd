"""It answers as the store does through late events, retyping, purges, moves, restores and restarts."""

import shutil
import time
from contextlib import ExitStack
from random import Random

import msgspec
import pytest

from runglass.gateway.settings.sections import ReplicaSettings
from testkit import strategies
from testkit.backups import backup_of
from testkit.deployments import ORDERS, deployment_on
from testkit.gateways import running_gateway
from testkit.replicas import answered, from_replica, keep_up_quickly

KEYS = ("EarlyInt", "LateKeyword", "EarlyKeyword_List")
SCANS = """query ($key: String) {
  executions(first: 1000, orderBy: {field: EVENT_COUNT}) {
    totalCount nodes { workflowId id: executionId status closedAt errorType attributes { key raw state } }
  }
  longest: executions(first: 5, orderBy: {field: DURATION_MS, direction: DESC}) { nodes { id } }
  searched: executions(where: {workflowId: {contains: "nnna"}}) { totalCount }
  steps(first: 1000, orderBy: {field: NAME}) { totalCount nodes { stepId name status attempt durationMs } }
  aggregate(groupBy: {attribute: $key}, measures: [{op: COUNT}, {op: COUNT, query: "IsLatest"}]) {
    nodes { keys { text } values { text } }
  }
  aggregateSteps(groupBy: {attribute: $key}, measures: {op: COUNT_DISTINCT, field: NAME}, first: 1000) {
    nodes { keys { text } values { text } }
  }
}"""
TYPES = ("int", "keyword", "keyword_list", "double", "text")


class World:
    """Two gateways share the stores, and one of them has a replica."""

    def __init__(self, deployment, server, running, seed):
        self.deployment, self.server, self.running = deployment.place("main"), server, running
        self.chance, self.gateways = Random(seed), running.enter_context(ExitStack())
        records = strategies.with_steps(self.chance, strategies.records(self.chance, 60))
        self.unsent, self.sent = self.chance.sample(records, len(records)), []
        self.restart()
        self.plain.register(**strategies.REGISTRATIONS)

    def restart(self):
        self.gateways.close()
        settings = self.deployment.settings
        self.copied, self.plain = (
            self.gateways.enter_context(
                running_gateway(msgspec.structs.replace(settings, replica=each))
            ).tenant(ORDERS)
            for each in (
                ReplicaSettings(folder=settings.replica.folder, min_records=1),
                ReplicaSettings(False),
            )
        )

    def ingest(self):
        """Records come in no order, so many are late."""
        batch, self.unsent = self.unsent[:40], self.unsent[40:]
        self.sent += batch
        self.plain.ingest(*batch)

    def retype(self):
        self.deployment.succeed(
            "attributes", "register", ORDERS, self.chance.choice(KEYS), self.chance.choice(TYPES)
        )

    def purge(self):
        workflow = self.chance.choice(self.sent)["workflow_id"]
        self.deployment.succeed("purge", ORDERS, f"--workflow={workflow}", "--yes")

    def restore(self):
        """The store then takes other records, so that its positions repeat."""
        with backup_of(self.server, self.deployment.urls["main"]) as restore:
            self.ingest()
            self.compare()
            restore()
        self.ingest()

    def move(self):
        self.deployment.succeed("move", ORDERS, "--to", "east", "main")
        self.deployment.place("east", "main")
        self.restart()

    def refill(self):
        """Runs change, and one is purged, while a new file is being filled."""
        self.gateways.close()
        shutil.rmtree(self.deployment.settings.replica.folder)
        self.restart()
        give_up_at = time.monotonic() + 60
        self.purge()
        while not answered(self.copied, SCANS, key=KEYS[0])[1]:
            assert time.monotonic() < give_up_at
            self.plain.ingest(
                self.chance.choice(self.sent) | {"sequence": self.chance.randrange(1_000, 10**6)}
            )

    def compare(self):
        """The first answer may come from either. It must not wait for the replica to be right."""
        for key in KEYS:
            first, _ = answered(self.copied, SCANS, key=key)
            assert first == self.plain.query(SCANS, key=key) == from_replica(self.copied, SCANS, key=key)


@pytest.mark.slow
def test_the_replica_answers_as_the_store_does_whatever_happens(tmp_path, server, server_of, monkeypatch):
    keep_up_quickly(monkeypatch)
    with deployment_on(tmp_path, main=server, east=server_of("sqlite")) as deployment, ExitStack() as running:
        world = World(deployment, server, running, f"{server.kind} replica")
        usual = [world.ingest, world.ingest, world.retype, world.retype, world.purge, world.restart]
        before, after = (
            world.chance.sample(each, len(each)) for each in ([*usual, world.restore, world.refill], usual)
        )

        for change in (world.ingest, *before, world.move, *after):
            change()
            world.compare()
