"""Runs the application under uvicorn."""

import asyncio
import socket
from contextlib import suppress

import uvicorn
from uvicorn.supervisors import Multiprocess

from ..core.errors import Misconfigured
from . import rpc
from .app import create_app
from .services import start_services
from .settings import Settings

_SHUTDOWN_SECONDS = 20


def check_before_start(settings: Settings) -> None:
    """Starts and stops the services once, so that a mistake gives one clear message and no traceback."""

    async def check() -> None:
        async with start_services(settings):
            pass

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


def run(
    listener: socket.socket, settings: Settings, workers: int = 1, rpc_listener: socket.socket | None = None
) -> None:
    sockets = [listener, rpc_listener] if rpc_listener else [listener]
    config = uvicorn.Config(
        # A worker is a fresh process, which imports the application and loads the settings for itself.
        (lambda: create_app(settings)) if workers == 1 else f"{create_app.__module__}:create_app",
        factory=True,
        workers=workers,
        http=rpc.http_protocol(rpc_listener.getsockname()[1]) if rpc_listener else "auto",
        lifespan="on",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    if workers == 1:
        with suppress(KeyboardInterrupt):  # uvicorn raises Ctrl+C again once it has stopped cleanly
            uvicorn.Server(config).run(sockets)
    else:
        Multiprocess(config, sockets=sockets).run()
