"""A database server's process, which tests may crash, freeze and bring back."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncpg
import pymysql

STARTUP_SECONDS = 120


class ServerUnavailable(Exception):
    pass


class ServerProcess:
    def __init__(self, connect, command, stop_signal, folder, account):
        self._connect, self._command, self._stop_signal = connect, command, stop_signal
        self._folder, self._account = folder, account
        self._process = None
        self._frozen = []

    def launch(self):
        log = self._folder / "server.log"
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process = subprocess.Popen(self._command, cwd=self._folder, **streams, **self._account)
        return _connect_when_ready(self._connect, self._process, log)

    def stop(self):
        """Ends the server abruptly, like a crash."""
        self._thaw()
        if self._process:
            self._process.send_signal(self._stop_signal)
            self._process.wait()

    def freeze(self):
        """Its sockets stay open, and nothing answers on them. Needs Linux's /proc."""
        self._process.send_signal(signal.SIGSTOP)
        self._frozen = [self._process.pid]
        for status in Path("/proc").glob("[0-9]*/status"):  # PostgreSQL has a process for each connection
            with suppress(OSError):
                if f"\nPPid:\t{self._process.pid}\n" in status.read_text():
                    self._frozen.append(int(status.parent.name))
                    os.kill(self._frozen[-1], signal.SIGSTOP)

    def bring_back(self):
        self._thaw()
        if self._process.poll() is not None:
            self.launch()

    def _thaw(self):
        while self._frozen:  # the parent last, so that no child's id has been given to another process
            os.kill(self._frozen.pop(), signal.SIGCONT)


@contextmanager
def serving(connect, command, stop_signal, folder, **account):
    process = ServerProcess(connect, command, stop_signal, folder, account)
    try:
        server = process.launch()
        server.process = process
        yield server
    finally:
        process.stop()


def _connect_when_ready(connect, process, log):
    deadline = time.monotonic() + STARTUP_SECONDS
    while True:
        try:
            return connect()
        except (OSError, asyncpg.CannotConnectNowError, pymysql.OperationalError) as error:
            if process.poll() is not None or time.monotonic() > deadline:
                raise ServerUnavailable(f"{process.args[0]} did not start:\n{log.read_text()}") from error
        time.sleep(0.05)


def run(command, **arguments):
    result = subprocess.run(command, capture_output=True, text=True, timeout=STARTUP_SECONDS, **arguments)
    if result.returncode:
        raise ServerUnavailable(f"{command[0]} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
