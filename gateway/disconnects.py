"""Cancels a handler whose client has gone, which Starlette does not do by itself."""

import asyncio

import anyio
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class CancelOnDisconnect:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # With room for one message, a body is still read no faster than the handler takes it.
        inbox: asyncio.Queue[Message] = asyncio.Queue(maxsize=1)

        async def listen(handling: anyio.CancelScope) -> None:
            while (message := await receive())["type"] != "http.disconnect":
                await inbox.put(message)
            handling.cancel()

        with anyio.CancelScope() as handling:
            listening = asyncio.create_task(listen(handling))
            try:
                await self._app(scope, inbox.get, send)
            finally:
                listening.cancel()
