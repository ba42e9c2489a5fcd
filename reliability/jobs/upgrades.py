"""Kills `runglass migrate`, on a store that release 0.1.0 wrote."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from random import Random
from typing import Any

from runglass.core.errors import Misconfigured
from testkit import first_release
from testkit.database_copies import copy_database
from testkit.gateways import wait_until

from ..checking import serving
from ..gateways import TIMEOUT_SECONDS
from ..killable import KillableProcess
from ..ledger import TYPES, Ledger
from .job import Attempt, Job

WRITE = """
import json, sys
from tests.gateways import running_gateway, settings_for

given = json.load(sys.stdin)
with running_gateway(settings_for(given["url"])) as gateway:
    tenant = gateway.tenant("orders")
    tenant.register(**given["types"])
    for at in range(0, len(given["records"]), 5_000):
        tenant.ingest(*given["records"][at : at + 5_000])
print("null")
"""
_STEP_COUNT = "{ steps { totalCount } }"


class Migration(Job):
    title = "`runglass migrate`, in a change of the schema"
    share = 10
    backends = ("main",)

    def __init__(self, server: Any, folder: Path, rng: Random) -> None:
        """That release writes one store, of which each round migrates a copy."""
        super().__init__(server, folder, rng)
        if not (release := folder.resolve() / "release").exists():
            first_release.unpack(release)
        self._is_migrated, self._records = False, Ledger(rng).draw(self.executions)
        with ExitStack() as stack:
            self._original = stack.enter_context(server.database())
            first_release.run(release, WRITE, url=self._original, types=TYPES, records=self._records)
            self._held = stack.pop_all()

    def close(self) -> None:
        super().close()
        self._held.close()

    def stock(self) -> None:
        copy_database(self.server, self._original, self.deployment.urls["main"])
        self.ledger.acknowledge(self._records)

    def prepare(self) -> None:
        if self._is_migrated:
            self.new_stores()
        self._is_migrated = True

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.command("migrate")

    def stages_begun(self, target: KillableProcess) -> int:
        return target.progress.migration_statements

    def check_after_kill(self) -> bool:
        """A server refuses the store, or finishes the work. Most of the next tries are killed again."""
        try:
            self.deployment.with_cluster(lambda cluster: cluster.verify())
        except Misconfigured as refusal:
            if "Run `runglass migrate`" not in refusal.message:
                raise
            if self.rng.random() < 0.7:
                return True
            self.deployment.succeed("migrate")
        with serving(self.deployment) as tenant:
            wait_until(lambda: "errors" not in tenant.graphql(_STEP_COUNT), TIMEOUT_SECONDS)
        self.check()
        return False


class Backfill(Migration):
    title = "`runglass migrate`, as it works out steps"
    share = 5
    executions = 60

    def stages_begun(self, target: KillableProcess) -> int:
        return target.progress.writes_begun
