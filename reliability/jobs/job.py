"""A kind of work that is killed. It is prepared, and then attempted until one attempt gets through."""

import signal
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from testkit.deployments import ORDERS, Deployment
from testkit.figures import WrongAnswer, check_equal
from testkit.gateways import Tenant, migrate
from testkit.servers import free_port

from ..checking import WITH_REPLICA, check_store_and_replica, serving
from ..gateways import TIMEOUT_SECONDS, client_of, faults_in
from ..killable import KillableProcess, start_killable
from ..ledger import NO_ANSWER, Ledger, Record

# A process, and whether its work is still to be finished.
Attempt = tuple[KillableProcess, Callable[[], bool]]


class Job(ABC):
    title: str
    share: int  # of every 100 kills
    executions = 30  # that a store starts with
    backends: tuple[str, ...] = ("main", "east")
    fills = False  # whether the check's replica fills a missing copy as a server's does

    def __init__(self, server: Any, folder: Path, rng: Random) -> None:
        self.server, self.folder, self.rng = server, folder, rng
        self.figures = Counter[str]()
        self._stores = ExitStack()

    def close(self) -> None:
        self._stores.close()

    def new_stores(self) -> None:
        self._stores.close()
        folder = Path(self._stores.enter_context(TemporaryDirectory(dir=self.folder)))
        urls = {name: self._stores.enter_context(self.server.database()) for name in self.backends}
        # A gateway that only checks the store must leave the replica's files as the kill left them.
        self.deployment = Deployment(folder, urls, variables={"RUNGLASS_REPLICA": "false"})
        self.deployment.place(*self.backends[:2])
        self.ledger = Ledger(self.rng)
        self.stock()

    def stock(self) -> None:
        migrate(self.deployment.settings)
        with serving(self.deployment) as tenant:
            tenant.register(**self.ledger.types)
            self.send(tenant, self.ledger.draw(self.executions))
        if not self.fills:
            self.check()  # which leaves the files of a replica for the first attempt to reopen

    @abstractmethod
    def prepare(self) -> None: ...

    @abstractmethod
    def attempt(self) -> AbstractContextManager[Attempt]: ...

    def stages_begun(self, target: KillableProcess) -> int:
        """A kill is aimed at a time within one stage. By default, each write transaction begins one."""
        return target.progress.writes_begun

    def kill(self, target: KillableProcess) -> bool:
        return target.kill()

    def check_after_kill(self) -> bool:
        """Checks through a new gateway, before anything is sent again. Returns whether work is left."""
        self.check()
        return True

    def check_when_done(self) -> None:
        self.check()

    def check(self) -> None:
        left = self.replica_files()
        check_store_and_replica(self.deployment, self.ledger, self.fills)
        kept = {file for file in left & self.replica_files() if file.suffix == ".duckdb"}
        self.figures["Replica files that a check reopened and read"] += len(kept)

    def replica_files(self) -> set[Path]:
        files = (self.deployment.folder / "replica").glob("*/*")
        return {file for file in files if file.suffix in (".draft", ".duckdb")}

    def send(self, tenant: Tenant, records: list[Record]) -> None:
        if (status := self.ledger.send(tenant, records)) == NO_ANSWER:
            raise httpx2.TransportError("No answer")
        check_equal("A write", status, 200)

    def start(self, *arguments: str) -> AbstractContextManager[KillableProcess]:
        environment = self.deployment.environment | WITH_REPLICA
        return start_killable(environment, arguments, self.deployment.folder / "command.log")

    @contextmanager
    def command(self, *arguments: str) -> Iterator[Attempt]:
        with self.start(*arguments) as running:
            yield running, lambda: not running.progress.has_closed
            running.process.join(TIMEOUT_SECONDS)
            if running.process.exitcode is None or running.process.exitcode > 0:
                raise WrongAnswer(f"`runglass {arguments[0]}` failed: {running.log.read_text()}")

    @contextmanager
    def gateway(self, wait_for_work: Callable[[Tenant], None]) -> Iterator[Attempt]:
        """`wait_for_work` returns once the gateway has done the work."""

        def is_done(tenant: Tenant) -> bool:
            with suppress(httpx2.TransportError):
                wait_for_work(tenant)
                return True
            return False

        port = free_port()
        with (
            ThreadPoolExecutor(1) as thread,
            self.start("serve", f"--port={port}") as running,
            client_of(self.deployment, port) as gateway,
        ):
            watching = thread.submit(is_done, gateway.tenant(ORDERS))
            yield running, lambda: not watching.done() or not watching.result()
            if not watching.result() and running.process.exitcode != -signal.SIGKILL:
                raise WrongAnswer(f"The gateway stopped answering by itself: {running.log.read_text()}")
            check_equal("Faults in the gateway's log", faults_in(running.log.read_text()), [])
