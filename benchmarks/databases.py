"""Database servers whose data stays in the workspace, so that it is loaded once and measured often."""

import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runglass.backends.replica.folder import Status, published
from testkit import first_release, servers
from testkit.drivers import connect
from testkit.figures import check_equal
from testkit.gateways import wait_until
from testkit.server_processes import STARTUP_SECONDS

from .dataset import NAMESPACE, Dataset
from .gateways import Release
from .realistic import ATTRIBUTE_TYPES

# Large caches, and logs that do not force a checkpoint every few seconds of loading.
_OPTIONS = {
    "postgresql": {"shared_buffers": "4GB", "max_wal_size": "8GB"},
    "mariadb": {"innodb_buffer_pool_size": "6G", "innodb_log_file_size": "2G"},
    "mysql": {"innodb_buffer_pool_size": "6G", "innodb_redo_log_capacity": "2G"},
}


@dataclass(frozen=True)
class Bench:
    """What a part works with: one server, and its databases by name."""

    kind: str
    server: Any
    workspace: Path
    dataset: Dataset
    has_large_files: bool

    def seconds(self, full: float) -> float:
        """A smaller data set only tests the harness, so it is timed more briefly too."""
        return full * min(1, max(0.05, self.dataset.scale))

    def file(self, name: str, lines: Callable[[], Iterable[bytes]]) -> Path:
        """Keeps a file that is already there."""
        if not (path := self.workspace / name).exists():
            with path.with_suffix(".unfinished").open("wb") as file:
                file.writelines(lines())
            path.with_suffix(".unfinished").rename(path)
        return path

    def first_release(self) -> Release:
        if not (folder := self.workspace / "first-release").exists():
            first_release.unpack(folder)
        return Release(folder)

    def replica_variables(self, name: str, fresh: bool = False) -> dict[str, str]:
        folder = self.workspace / f"{self.kind}-{name}"
        if fresh:
            shutil.rmtree(folder, ignore_errors=True)
        least = {"RUNGLASS_REPLICA_MIN_RECORDS": "1"} if self.dataset.scale < 1 else {}
        return {"RUNGLASS_REPLICA": "true", "RUNGLASS_REPLICA_FOLDER": str(folder)} | least

    def replica_statuses(self, name: str) -> list[Status]:
        return published(self.workspace / f"{self.kind}-{name}")

    def await_replica(self, name: str) -> None:
        wait_until(
            lambda: any(each.has_steps and each.state == "ready" for each in self.replica_statuses(name)),
            1_200,
        )

    def url(self, name: str) -> str:
        if self.kind == "sqlite":
            return f"sqlite:///{self.workspace / name}.db"
        return urlsplit(self.server.url)._replace(path=f"/{name}").geturl()

    def loaded(self, size: str, release: Release | None = None) -> str:
        """Loads a set with `runglass ingest`, unless the workspace holds it already."""
        name, release = size + "_first" * bool(release), release or Release()
        if not (done := self.workspace / f"{self.kind}-{name}.loaded").exists():
            environment = release.environment(self.create(name, release))
            command = [*release.command, "ingest", "-", "--namespace", NAMESPACE]
            with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as ingest:
                ingest.stdin.writelines(line for run in self.dataset.runs(size) for line in run.lines())
            check_equal("The exit status of the ingest", ingest.returncode, 0)
            self.settle(name)
            done.touch()
        release.run(self.url(name), ["migrate"])
        return self.url(name)

    def drop(self, name: str) -> None:
        if self.kind == "sqlite":
            for path in self.workspace.glob(f"{name}.db*"):
                path.unlink()
        else:
            self.server.query(f"DROP DATABASE IF EXISTS {name}")

    def create(self, name: str, release: Release | None = None) -> str:
        """A database with our tables and the attributes registered, in place of any of that name."""
        self.drop(name)
        if self.kind != "sqlite":
            self.server.query(f"CREATE DATABASE {name}")
        registering = (["attributes", "register", NAMESPACE, *each] for each in ATTRIBUTE_TYPES.items())
        (release or Release()).run(self.url(name), ["migrate"], *registering)
        return self.url(name)

    def settle(self, name: str) -> None:
        """Does now what the server would soon do by itself. SQLite does nothing by itself."""
        with connect(self.url(name)) as driver:
            if self.kind == "postgresql":
                driver.fetch("VACUUM ANALYZE")
                driver.fetch("CHECKPOINT")
            elif self.kind != "sqlite":
                driver.fetch("ANALYZE TABLE executions, events, attribute_values, steps")

    def disk_bytes(self, name: str) -> int:
        if self.kind == "postgresql":
            return self.server.query(f"SELECT pg_database_size('{name}')")[0][0]
        files = f"{name}.db*" if self.kind == "sqlite" else f"{self.kind}/{name}/*"
        return sum(path.stat().st_size for path in self.workspace.glob(files))


@contextmanager
def kept_server(kind: str, workspace: Path) -> Iterator[Any]:
    if kind == "sqlite":
        yield servers.SQLiteServer()
        return
    data = workspace / kind
    if not data.exists():
        with _running(kind, {}) as server:
            where = "SHOW data_directory" if kind == "postgresql" else "SELECT @@datadir"
            fresh = server.query(where)[0][0]
            _flush(server)
            server.process.stop()
            subprocess.run(["cp", "-a", fresh, data], check=True)
    if kind == "postgresql":
        # Each start makes up a password, which the kept data does not know.
        access = workspace / "pg_hba.conf"
        access.write_text("host all runglass 127.0.0.1/32 trust\n")
        place = {"data_directory": data, "hba_file": access}
    else:
        place = {"datadir": data}
    with _running(kind, _OPTIONS[kind] | place) as server:
        yield server
        _flush(server)


@contextmanager
def _running(kind: str, options: dict[str, Any]) -> Iterator[Any]:
    with servers.start_own(kind, durable=True, options=options) as server:
        if kind != "postgresql":
            # The next start then finds the name free, and makes the account with its own password.
            server.query("DROP USER IF EXISTS benchmark@'127.0.0.1'")
            server.query("RENAME USER runglass@'127.0.0.1' TO benchmark@'127.0.0.1'")
            server.url = server.url.replace("//runglass:", "//benchmark:")
        yield server


def _flush(server: Any) -> None:
    """Test servers are stopped as by a crash, and the next start should have nothing to recover."""
    if server.kind == "postgresql":
        server.query("CHECKPOINT")
        return
    pid_file = Path(server.query("SELECT @@pid_file")[0][0])
    server.query("SHUTDOWN")
    deadline = time.monotonic() + STARTUP_SECONDS
    while pid_file.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
