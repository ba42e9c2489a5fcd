"""Serves `/graphql` over a WebSocket, in the graphql-transport-ws protocol."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any

import msgspec
from graphql import OperationType
from starlette.websockets import WebSocket, WebSocketDisconnect

from ...core.access import Grant
from ...core.errors import Unauthenticated, Unavailable
from ...schema.context import Context
from ...schema.errors import Json, refusal
from ...schema.operations import Operation
from ..http.errors import public_error
from ..services import services_of
from ..settings import setting_name
from .admission import admit
from .origins import Origin, origin_of
from .route import MAX_BODY_BYTES, Parameters
from .subscriptions import CLOSE_SECONDS, TOKEN_EXPIRED, Subscription, subscribe, until_expiry

PROTOCOL = "graphql-transport-ws"
INIT_SECONDS = 10

_log = logging.getLogger(__name__)

_FOREIGN_ORIGIN = (
    "Refused a WebSocket with 403, because its Origin header does not match its Host header. Behind a proxy, "
    "pass on the browser's Host (in nginx: proxy_set_header Host $http_host). For a page on another origin, "
    f"add that origin to {setting_name('server.cors_origins')}."
)
_LONGEST_REASON = 123  # in bytes, for a close frame
# Starlette and uvicorn raise these when sending on a closed socket.
_GONE = (WebSocketDisconnect, RuntimeError)


class _Init(msgspec.Struct, tag="connection_init"):
    payload: dict[str, Any] | None = None


class _Ping(msgspec.Struct, tag="ping"):
    pass


class _Pong(msgspec.Struct, tag="pong"):
    pass


class _Subscribe(msgspec.Struct, tag="subscribe"):
    id: str
    payload: Parameters


class _Complete(msgspec.Struct, tag="complete"):
    id: str


_messages = msgspec.json.Decoder(_Init | _Ping | _Pong | _Subscribe | _Complete)


class _Close(Exception):
    def __init__(self, code: int, reason: str) -> None:
        self.code = code
        self.reason = reason.encode()[:_LONGEST_REASON].decode(errors="ignore")


async def graphql_socket(socket: WebSocket) -> None:
    origin = origin_of(socket.headers, services_of(socket).settings.server.cors_origins)
    if origin is Origin.FOREIGN:
        _log.warning(_FOREIGN_ORIGIN)
        return await socket.close()
    speaks_protocol = PROTOCOL in socket.scope["subprotocols"]
    await socket.accept(PROTOCOL if speaks_protocol else None)
    try:
        if not speaks_protocol:
            raise _Close(4406, f"Use the subprotocol {PROTOCOL}.")
        # A proxy may turn a cookie into this header, and a page on another port sends that cookie too.
        authorization = socket.headers.get("authorization") if origin is Origin.TRUSTED else None
        await _Connection(socket, authorization).serve()
    except WebSocketDisconnect:
        pass
    except _Close as close:
        with suppress(*_GONE, TimeoutError):
            await asyncio.wait_for(socket.close(close.code, close.reason), CLOSE_SECONDS)


class _Connection:
    """Handles one message at a time, so a pong shows that every earlier subscription has started."""

    def __init__(self, socket: WebSocket, authorization: str | None) -> None:
        self._socket = socket
        self._authorization = authorization
        self._services = services_of(socket)
        self._running: dict[str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        grant = await self._initialise()
        try:
            async with until_expiry(grant):
                await self._send(type="connection_ack")
                while True:
                    await self._handle(await self._receive())
        except TimeoutError:
            if self._running:  # each subscription is sending its final cursor
                await asyncio.wait(self._running.values(), timeout=CLOSE_SECONDS)
            raise _Close(4403, TOKEN_EXPIRED) from None
        finally:
            for task in self._running.values():
                task.cancel()

    async def _initialise(self) -> Grant:
        try:
            async with asyncio.timeout(INIT_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise _Close(4408, "Connection initialisation timeout") from None
        if not isinstance(message, _Init):
            raise _Close(4401, "Unauthorized")
        given = {name.lower(): value for name, value in (message.payload or {}).items()}
        header = given.get("authorization", self._authorization)
        self._authorization = header if isinstance(header, str) else None
        return await self._verify()

    async def _verify(self) -> Grant:
        try:
            return await self._services.verifier.verify(self._authorization)
        except Unauthenticated as error:
            raise _Close(4403, error.message) from None
        except Unavailable as error:
            raise _Close(1013, error.message) from None

    async def _receive(self) -> _Init | _Subscribe | _Complete:
        while True:
            frame = await self._socket.receive()
            if frame["type"] == "websocket.disconnect":
                raise WebSocketDisconnect(frame["code"])
            body = frame.get("bytes") or (frame.get("text") or "").encode()
            if len(body) > MAX_BODY_BYTES:
                raise _Close(1009, f"A message is at most {MAX_BODY_BYTES:,} bytes.")
            try:
                message = _messages.decode(body)
            except (ValueError, RecursionError):
                raise _Close(4400, f"This is not a message of {PROTOCOL}.") from None
            if isinstance(message, _Ping):
                await self._send(type="pong")
            elif not isinstance(message, _Pong):
                return message

    async def _handle(self, message: _Init | _Subscribe | _Complete) -> None:
        match message:
            case _Init():
                raise _Close(4429, "Too many initialisation requests")
            case _Complete(id):
                if task := self._running.pop(id, None):
                    task.cancel()
            case _Subscribe(id) if id in self._running:
                raise _Close(4409, f"Subscriber for {id} already exists")
            case _Subscribe(id, parameters):
                grant = await self._verify()  # its key may have been withdrawn
                try:
                    await self._begin(id, parameters, grant)
                except Exception as error:
                    await self._fail(id, refusal(public_error(error)))

    async def _begin(self, id: str, parameters: Parameters, grant: Grant) -> None:
        services = self._services
        operation = await parameters.operation(services, grant)
        if operation.kind is OperationType.SUBSCRIPTION:
            subscription = await subscribe(
                services, self._authorization, grant, operation, parameters.budget()
            )
            self._start(id, self._stream(id, subscription), subscription.close)
        else:
            # The permit is held until the answer is sent, so that unread answers cannot pile up.
            held = ExitStack()
            context = await admit(services, grant, operation, parameters.budget())
            held.enter_context(context.request_budget)
            self._start(id, self._answer(id, operation, context), held.close)

    def _start(self, id: str, work: Coroutine[Any, Any, None], release: Callable[[], None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            release()
            if self._running.get(id) is task:
                del self._running[id]

        self._running[id] = asyncio.create_task(work)
        self._running[id].add_done_callback(finished)

    async def _stream(self, id: str, subscription: Subscription) -> None:
        error = await subscription.deliver(lambda answer: self._send(type="next", id=id, payload=answer))
        await self._fail(id, subscription.final_message(error))

    async def _answer(self, id: str, operation: Operation, context: Context) -> None:
        try:
            answer = await operation.run(context)
        except Exception as error:
            await self._fail(id, refusal(public_error(error)))
        else:
            await self._send(type="next", id=id, payload=answer)
            await self._send(type="complete", id=id)

    async def _fail(self, id: str, answer: Json) -> None:
        await self._send(type="error", id=id, payload=answer["errors"])

    async def _send(self, **message: object) -> None:
        """Waits while the client is slow. If it has disconnected, `_receive` finds that out."""
        text = msgspec.json.encode(message).decode()
        with suppress(*_GONE):
            await self._socket.send_text(text)
