"""Opens the listening sockets, and starts uvicorn with one worker or several."""

import asyncio
import os
import re
import signal
import socket
import tempfile
from contextlib import suppress

import uvicorn
from prometheus_client import multiprocess
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from ...core.errors import Misconfigured
from .. import rpc
from ..app import create_app
from ..graphql.route import MAX_BODY_BYTES
from ..http.protocol import BoundedHttp
from ..operations.gc_tuning import tune_gc_for_server
from ..operations.logs import log_config, without_warnings
from ..operations.metrics import SHARED_FOLDER_VARIABLE
from ..services import start_services
from ..settings import Settings

_ADDRESS_VARIABLE = "_RUNGLASS_LISTENING_AT"  # workers inherit it


def check_before_start(settings: Settings) -> None:
    """Starts and stops the services once, so that a mistake gives one clear message and no traceback."""

    async def check() -> None:
        async with start_services(settings):
            pass

    create_app(settings)
    with without_warnings():  # the real start logs the same warnings, in the configured format
        asyncio.run(check())


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise Misconfigured(f"Cannot listen on {host}, port {port}: {error.strerror}. Try --port.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def worker_app(settings: Settings | None = None) -> Starlette:
    app = create_app(settings, os.environ.get(_ADDRESS_VARIABLE))
    tune_gc_for_server()
    return app


def run(
    listener: socket.socket, settings: Settings, workers: int = 1, rpc_listener: socket.socket | None = None
) -> None:
    # "Any address" is no use in a link.
    os.environ[_ADDRESS_VARIABLE] = re.sub(
        r"(?<=//)(0\.0\.0\.0|\[::\])", socket.gethostname(), url_of(listener)
    )
    sockets = [listener, rpc_listener] if rpc_listener else [listener]
    config = uvicorn.Config(
        # A worker is a fresh process, which imports the application and loads the settings for itself.
        (lambda: worker_app(settings)) if workers == 1 else f"{__name__}:worker_app",
        factory=True,
        workers=workers,
        http=rpc.http_protocol(rpc_listener.getsockname()[1]) if rpc_listener else BoundedHttp,
        lifespan="on",
        log_config=log_config(settings.operations),
        log_level="warning",
        access_log=False,
        server_header=False,
        ws_max_size=MAX_BODY_BYTES,
        ws_per_message_deflate=False,  # messages are small, and each subscriber would pay for its own
        # The default is 5 seconds, in which a worker on a busy host has not even finished its imports.
        timeout_worker_healthcheck=60,
        timeout_lame_duck=settings.operations.drain_seconds,
        timeout_graceful_shutdown=settings.operations.shutdown_seconds,
    )
    if workers == 1:
        # uvicorn raises the signal again once it has stopped cleanly, which would read as a crash.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run(sockets)
    else:
        with tempfile.TemporaryDirectory(prefix="runglass-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            _Workers(config, sockets=sockets).run()


class _Workers(Multiprocess):
    """Removes a dead worker's gauges from the totals."""

    _known: frozenset[int] = frozenset()

    def keep_subprocess_alive(self) -> None:
        for process in self.processes:
            # While the parent holds this end too, a worker's death does not end the wait for its answer.
            process.child_conn.close()
        known = self._known | self._living()
        super().keep_subprocess_alive()
        self._known = self._living()
        for pid in known - self._known:
            multiprocess.mark_process_dead(pid)  # pyright: ignore[reportUnknownMemberType]

    def _living(self) -> frozenset[int]:
        return frozenset(process.pid for process in self.processes if process.pid)
