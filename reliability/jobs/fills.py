"""Kills a gateway while its replica is filled, with writes going on."""

import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import psutil

from testkit.gateways import Tenant
from testkit.replicas import answered

from ..answers import SMALL_SCAN
from ..killable import KillableProcess
from .job import Attempt, Job


class Fill(Job):
    title = "the gateway, in a replica's fill"
    share = 5
    executions = 60
    backends = ("main",)
    fills = True

    def prepare(self) -> None:
        if len(self.ledger.acknowledged) > 400:  # so that a check stays quick
            self.new_stores()
        for file in self.replica_files():
            file.unlink()

    def attempt(self) -> AbstractContextManager[Attempt]:
        self._seen = set[Path]()
        return self.gateway(self._write_until_filled)

    def stages_begun(self, target: KillableProcess) -> int:
        """The fill is another process, which shows its progress by the files that it makes."""
        self._seen.update(self.replica_files())
        return len(self._seen)

    def kill(self, target: KillableProcess) -> bool:
        """Half of the time the fill outlives its gateway, and shares the folder with the next one."""
        children = psutil.Process(target.process.pid).children() if self.rng.random() < 0.5 else []
        was_killed = target.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        return was_killed

    def check_after_kill(self) -> bool:
        """The next gateway finishes the work by itself."""
        self.check()
        return False

    def _write_until_filled(self, tenant: Tenant) -> None:
        while not self._seen:
            tenant.gateway.http.get("/healthz")  # which raises if the gateway has gone
            time.sleep(0.1)
        while not answered(tenant, SMALL_SCAN)[1]:
            self.send(tenant, self.ledger.draw(2))
            time.sleep(0.05)
