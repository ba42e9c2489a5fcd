"""Runs Runglass in a subprocess, as its users do, and provides the clients that call it."""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import psutil

from runglass.gateway.auth import mint_token
from runglass.gateway.settings import AuthSettings
from testkit.figures import WrongAnswer
from testkit.gateways import request_body
from testkit.servers import free_port

from .dataset import NAMESPACE
from .programs import HERE, clean_environment, find, serving

Json = dict[str, Any]

_SECRET = secrets.token_hex(32)
_USUAL_LINE_BYTES = 230
_IDLE_SECONDS = 2  # well before any of the servers hangs up


class Release(NamedTuple):
    folder: Path | None = None  # where an earlier release is unpacked
    command: tuple[str, ...] = (sys.executable, "-c", "from runglass.gateway.cli import main; main()")

    def environment(self, url: str) -> dict[str, str]:
        own = {"RUNGLASS_DATABASE_URL": url, "RUNGLASS_JWT_SECRET": _SECRET}
        # A part that wants the replica gives it a folder.
        own |= {"PYTHONPATH": str(self.folder)} if self.folder else {"RUNGLASS_REPLICA": "false"}
        return clean_environment() | own

    def run(self, url: str, *commands: Sequence[str]) -> None:
        """Runs commands that set something up, all in one process."""
        program = (
            f"from runglass.gateway.cli import main\nfor each in {commands!r}: main(each, "
            f"standalone_mode=False)"
        )
        subprocess.run(
            [sys.executable, "-c", program], env=self.environment(url), check=True, stdout=subprocess.DEVNULL
        )


class Client:
    """One kept-alive connection, with the standard library's client because it adds the least time."""

    def __init__(self, port: int, token: str = "") -> None:
        self.port = port
        self.authorization = f"Bearer {token}"
        self._connection = HTTPConnection("127.0.0.1", port, timeout=120)
        self._used_at = 0.0

    def post(self, path: str, body: bytes, may_fail: bool = False) -> Json:
        if time.monotonic() - self._used_at > _IDLE_SECONDS:
            self.close()
        headers = {"Authorization": self.authorization, "Content-Type": "application/json"}
        self._connection.request("POST", path, body, headers)
        response = self._connection.getresponse()
        answer = orjson.loads(response.read())
        self._used_at = time.monotonic()
        if response.status != 200 or ("errors" in answer and not may_fail):
            raise WrongAnswer(f"Status {response.status}: {answer}")
        return answer

    def query(self, document: str, variables: Json) -> Json:
        """The value of the document's one root field."""
        (value,) = self.post("/graphql", request_body(document, variables))["data"].values()
        return value

    def close(self) -> None:
        self._connection.close()

    def start_wrk(
        self, bodies: Sequence[bytes], connections: int, seconds: int, path: str = "/graphql"
    ) -> subprocess.Popen[bytes]:
        """Sends the bodies in turn. It prints requests a second, then the number that failed."""
        command = [find("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=120s"]
        command += ["-s", str(HERE / "requests.lua"), "-H", f"Authorization: {self.authorization}"]
        command += [f"http://127.0.0.1:{self.port}{path}", "--", *(body.decode() for body in bodies)]
        return subprocess.Popen(command, stdout=subprocess.PIPE)


def rate_of(wrk: subprocess.Popen[bytes]) -> float:
    rate, failures = wrk.communicate()[0].split()[-2:]
    if int(failures):
        raise WrongAnswer(f"{int(failures)} requests failed under load")
    return float(rate)


class Stream:
    """Posts a file of events with wrk, each time from where it last stopped."""

    def __init__(self, client: Client, file: Path) -> None:
        self._client, self._file, self._sent = client, file, 0

    def start(self, lines: int, producers: int, seconds: int) -> subprocess.Popen[bytes]:
        command = [find("wrk"), "-t1", f"-c{producers}", f"-d{seconds}s", "--timeout=120s"]
        command += ["-s", str(HERE / "stream.lua"), "-H", f"Authorization: {self._client.authorization}"]
        command += [f"http://127.0.0.1:{self._client.port}/ingest/{NAMESPACE}", "--", str(self._file)]
        return subprocess.Popen([*command, str(lines), str(self._sent)], stdout=subprocess.PIPE)

    def finish(self, wrk: subprocess.Popen[bytes]) -> float:
        """Returns the events stored a second."""
        rate, sent, failures = wrk.communicate()[0].split()[-3:]
        if int(failures):
            raise WrongAnswer(f"{int(failures)} ingests failed")
        self._sent += int(sent)
        return float(rate)

    def rate(self, lines: int, producers: int, seconds: int) -> float:
        return self.finish(self.start(lines, producers, seconds))

    def rate_of_blanks(self, lines: int, producers: int, seconds: int) -> float:
        """Returns the lines taken a second, if they are blank and so are neither parsed nor stored."""
        body = f"{' ' * _USUAL_LINE_BYTES}\n".encode() * lines
        return lines * rate_of(self._client.start_wrk([body], producers, seconds, f"/ingest/{NAMESPACE}"))

    def take(self, count: int) -> list[bytes]:
        """Gives the next lines to the caller to store."""
        start, self._sent = self._sent, self._sent + count
        with self._file.open("rb") as file:
            return list(islice(file, start, self._sent))


def token_for(namespace: str) -> str:
    granted = {"namespaces": [namespace], "permissions": ["read", "ingest"]}
    return mint_token(AuthSettings(secret=_SECRET), **granted, subject="benchmark", ttl_seconds=86_400)


@contextmanager
def gateway(
    url: str, release: Release | None = None, variables: Mapping[str, str] | None = None
) -> Iterator[Client]:
    port, release = free_port(), release or Release()
    with (
        serving(
            [*release.command, "serve", "--port", str(port)],
            port,
            release.environment(url) | dict(variables or {}),
        ),
        closing(Client(port, token_for(NAMESPACE))) as client,
    ):
        client.query("{ namespaces { name } }", {})  # the port opens before the application has started
        yield client


def gateway_process() -> psutil.Process:
    """The process of the one gateway that is running."""
    (server,) = (each for each in psutil.Process().children() if "serve" in each.cmdline())
    return server
