"""Kills `runglass migrate`, on a store that release 0.1.0 wrote."""

from contextlib import AbstractContextManager

from runglass.core.errors import Misconfigured
from testkit import first_release
from testkit.gateways import wait_until

from ..gateways import TIMEOUT_SECONDS
from ..killable import KillableProcess
from ..ledger import Record
from .job import Attempt, Job

_WRITE = """
import json, sys
from tests.gateways import running_gateway, settings_for

given = json.load(sys.stdin)
with running_gateway(settings_for(given["url"])) as gateway:
    tenant = gateway.tenant("orders")
    tenant.register(**given["types"])
    print(json.dumps(tenant.ingest(*given["records"])))
"""
_STEP_COUNT = "{ steps { totalCount } }"


class Migration(Job):
    title = "`runglass migrate`, in a change of the schema"
    share = 10
    backends = ("main",)
    _is_migrated = False

    def stock(self, records: list[Record]) -> None:
        if not (release := self.folder.resolve() / "release").exists():
            first_release.unpack(release)
        url = self.deployment.urls["main"]
        first_release.run(release, _WRITE, url=url, types=self.ledger.types, records=records)
        self.ledger.acknowledge(records)

    def prepare(self) -> None:
        if self._is_migrated:
            self.new_stores()
        self._is_migrated = True

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.command("migrate")

    def stages_begun(self, target: KillableProcess) -> int:
        return target.progress.migration_statements

    def check_after_kill(self) -> bool:
        """A server refuses the store, or finishes the work. Half of the next tries are killed again."""
        try:
            self.deployment.with_cluster(lambda cluster: cluster.verify())
        except Misconfigured as refusal:
            if "Run `runglass migrate`" not in refusal.message:
                raise
            if self.rng.random() < 0.5:
                return True
            self.deployment.succeed("migrate")
        with self.deployment.serving() as tenant:
            wait_until(lambda: "errors" not in tenant.graphql(_STEP_COUNT), TIMEOUT_SECONDS)
        self.check()
        return False


class Backfill(Migration):
    title = "`runglass migrate`, as it works out steps"
    share = 5
    executions = 450  # three batches

    def stages_begun(self, target: KillableProcess) -> int:
        return target.progress.writes_begun
