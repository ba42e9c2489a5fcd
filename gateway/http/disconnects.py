"""Cancels a handler whose client has gone, which Starlette does not do by itself."""

import asyncio

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Most requests end sooner than this, and so avoid the cost of a listening task.
_LISTEN_AFTER_SECONDS = 0.05


class CancelOnDisconnect:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        watch = _Watch(receive, has_body=scope["method"] == "POST")

        async def send_and_stop_watching(message: Message) -> None:
            # An answer of known length has no work left to stop, and cancelling could leave its file open.
            if b"content-length" in dict(message.get("headers", ())):
                watch.stop()
            await send(message)

        try:
            await self._app(scope, watch.receive, send_and_stop_watching)
        except ClientDisconnect:
            pass  # a handler that is reading the body finds out for itself
        except asyncio.CancelledError:
            if not watch.has_cancelled or watch.handler.uncancel():
                raise
        finally:
            watch.stop()


class _Watch:
    def __init__(self, receive: Receive, has_body: bool) -> None:
        self.handler: asyncio.Task[object] = asyncio.current_task()  # pyright: ignore[reportAttributeAccessIssue]
        self.has_cancelled = False
        self._receive = receive
        self._is_body_unread = has_body
        self._pending: asyncio.Handle | asyncio.Task[None] | None = None
        self._wait()

    async def receive(self) -> Message:
        message = await self._receive()
        self._is_body_unread = message.get("more_body", False)
        return message

    def stop(self) -> None:
        if self._pending is not None:
            self._pending.cancel()
            self._pending = None  # it refers back to this, and a cycle would keep the request's data alive

    def _wait(self) -> None:
        self._pending = self.handler.get_loop().call_later(_LISTEN_AFTER_SECONDS, self._begin)

    def _begin(self) -> None:
        if self._is_body_unread:  # listening would take the body from the handler
            self._wait()
        else:
            self._pending = asyncio.create_task(self._listen())

    async def _listen(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.has_cancelled = self.handler.cancel()
