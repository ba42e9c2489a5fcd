"""Kills during an ingest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from testkit.deployments import ORDERS, lines_of
from testkit.figures import check_equal
from testkit.gateways import Tenant

from .job import Attempt, Job

_PRODUCERS = 16


class _Ingest(Job):
    def prepare(self) -> None:
        if len(self.ledger.acknowledged) > 360:  # so that a check stays quick
            self.new_stores()
        records = self.ledger.draw(30)
        self.batches = [records[at : at + 12] for at in range(0, len(records), 12)]


class HttpIngest(_Ingest):
    title = "the gateway, in an ingest"
    share = 10

    def attempt(self) -> AbstractContextManager[Attempt]:
        return self.gateway(self._send)

    def _send(self, tenant: Tenant) -> None:
        """Sends every batch each time, like a client that does not track its progress."""
        for batch in self.batches:
            self.send(tenant, batch)


class GroupedCommit(HttpIngest):
    title = f"the gateway, in commits that {_PRODUCERS} producers share"
    share = 20

    def _send(self, tenant: Tenant) -> None:
        """Each batch repeats half of the one before it, so that one commit holds some records twice."""
        records = [record for batch in self.batches for record in batch]
        batches = [records[at : at + 4] for at in range(0, len(records), 2)]
        with ThreadPoolExecutor(_PRODUCERS) as producers:
            list(producers.map(partial(self.send, tenant), batches))


class CommandIngest(_Ingest):
    title = "`runglass ingest`"
    share = 5

    @contextmanager
    def attempt(self) -> Iterator[Attempt]:
        files = {self.deployment.folder / f"{at}.jsonl": batch for at, batch in enumerate(self.batches)}
        for file, batch in files.items():
            file.write_text(lines_of(batch))
            self.ledger.expect(batch)
        with self.command("ingest", *map(str, files), f"--namespace={ORDERS}") as attempt:
            yield attempt
        said = attempt[0].log.read_text()
        for file, batch in files.items():
            if f"{file}: " in said:
                self.ledger.acknowledge(batch)

    def check_when_done(self) -> None:
        check_equal("Records that the command left out of its report", len(self.ledger.in_doubt), 0)
        self.check()
