"""Starts an engine's programs on loopback, with its telemetry off."""

import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil

from testkit.source_databases import PLANTED
from testkit.tools import missing

APPS = Path(__file__).parent / "apps"
_STARTUP_SECONDS = 240


class Installation:
    """An engine's environment, and a folder for its files and logs."""

    def __init__(self, name, folder):
        self.bin = Path(os.environ.get("RUNGLASS_TEST_ENGINES", "/opt/runglass-engines"), name, "bin")
        if not (self.bin / "python").exists():
            missing(f"{name} is not installed: run scripts/install-engines {name}")
        self.folder = folder
        self.log = folder / "engine.log"
        self.variables = {
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "DO_NOT_TRACK": "1",
            "PLANTED": PLANTED,
        }

    @contextmanager
    def running(self, program, *arguments, **options):
        command = [self.bin / program, *map(str, arguments)]
        with self.log.open("a") as log:
            options = {"stdout": log, "stderr": log, "cwd": self.folder, "env": self.variables} | options
            with subprocess.Popen(command, **options) as process:
                try:
                    yield process
                finally:
                    _kill_tree(process)

    def run(self, program, *arguments):
        with self.running(program, *arguments) as process:
            assert process.wait(_STARTUP_SECONDS) == 0, self.end_of_log()

    def wait_for(self, url, process):
        give_up_at = time.monotonic() + _STARTUP_SECONDS
        with httpx2.Client(trust_env=False) as http:
            while process.poll() is None and time.monotonic() < give_up_at:
                with suppress(httpx2.TransportError):
                    return http.get(url)
                time.sleep(0.2)
        raise AssertionError(f"the engine did not start:\n{self.end_of_log()}")

    @contextmanager
    def app(self, script, *arguments):
        """Yields an object whose methods call the functions of a script in apps/."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with self.running("python", APPS / script, *arguments, **pipes) as process:
            yield App(process, self)

    def end_of_log(self):
        return self.log.read_text(errors="replace")[-4_000:]


def _kill_tree(process):
    """Some engines leave their children behind, and Airflow puts each task in a session of its own."""
    if process.poll() is None:
        root = psutil.Process(process.pid)
        for each in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.kill()


class App:
    def __init__(self, process, installation):
        self.process, self._installation = process, installation

    def __getattr__(self, function):
        def call(*arguments):
            print(json.dumps([function, arguments]), file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
            assert answer, self._installation.end_of_log()
            return json.loads(answer)

        return call
