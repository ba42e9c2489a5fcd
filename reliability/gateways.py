"""Runs `runglass serve` as a subprocess, and reads its metrics and its log."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil
from prometheus_client.parser import text_string_to_metric_families

from testkit.commands import started
from testkit.deployments import Deployment
from testkit.figures import check_equal
from testkit.gateways import Gateway, wait_until
from testkit.servers import free_port

_METRICS_TOKEN = secrets.token_hex(32)
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Served:
    gateway: Gateway
    process: psutil.Process
    log: Path

    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children()]

    def metric(self, name: str, **labels: str) -> float:
        """The sum over workers, and over the samples whose labels start as given."""
        scrape = self.gateway.http.get("/metrics", headers={"Authorization": f"Bearer {_METRICS_TOKEN}"})
        return sum(
            sample.value
            for family in text_string_to_metric_families(scrape.raise_for_status().text)
            for sample in family.samples
            if sample.name == name and all(sample.labels[key].startswith(labels[key]) for key in labels)
        )

    def check_idle(self) -> None:
        """Call this when no request is running. It may wait, as upkeep takes connections too."""

        def held() -> tuple[float, float]:
            in_use = self.metric("runglass_pool_connections", state="in_use")
            return self.metric("runglass_permits_held"), in_use

        try:
            wait_until(lambda: not any(held()))
        except AssertionError:
            check_equal("Permits and connections held", held(), (0, 0))

    def check_log(self) -> None:
        check_equal("Faults in the gateway's log", faults_in(self.log.read_text()), [])


def faults_in(log: str) -> list[str]:
    """An outage is only a warning. What escapes the logger comes as a traceback."""
    return [line for line in log.splitlines() if re.search('"level": "(error|critical)"|^Traceback', line)]


@contextmanager
def client_of(deployment: Deployment, port: int) -> Iterator[Gateway]:
    """Waits until the gateway on that port answers."""
    url = f"http://127.0.0.1:{port}"
    # Idle connections are dropped well before the server would drop them, so that the two never race.
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=1)
    # There is no TLS to verify, and loading the certificates takes longer than a kill.
    with httpx2.Client(
        base_url=url, timeout=TIMEOUT_SECONDS, limits=limits, trust_env=False, verify=False
    ) as http:

        def is_up() -> bool:
            with suppress(httpx2.ConnectError):
                return http.get("/healthz").is_success
            return False

        wait_until(is_up, TIMEOUT_SECONDS)
        yield Gateway(url, deployment.settings, http)


@contextmanager
def served(deployment: Deployment, workers: int = 1) -> Iterator[Served]:
    port, log = free_port(), deployment.folder / "gateway.log"
    environment = deployment.environment | {"RUNGLASS_METRICS_TOKEN": _METRICS_TOKEN}
    arguments = ("serve", f"--port={port}", f"--workers={workers}")
    with (
        log.open("w") as output,
        started(environment, *arguments, stdout=output, stderr=output) as process,
        client_of(deployment, port) as gateway,
    ):
        try:
            yield Served(gateway, psutil.Process(process.pid), log)
        except Exception as failure:
            failure.add_note(f"The gateway's log ends:\n{log.read_text()[-3_000:]}")
            raise
