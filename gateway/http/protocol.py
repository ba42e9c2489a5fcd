"""Limits the size of a request's URL and headers, and the time to send them. uvicorn limits neither."""

import asyncio
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .bodies import HAS_ARRIVED

MAX_HEAD_BYTES = 128 * 1024  # room for a token beside the longest URL that the parser takes, 64 KiB
HEAD_SECONDS = 30


class _HeadWithBody:
    """Sends a head together with its body of known length, which spares a packet and a system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.close, self.is_closing = transport.close, transport.is_closing
        self._transport = transport
        self._head: bytes | None = None
        self._is_first = True

    def write(self, data: bytes) -> None:
        if self._is_first and b"\r\ncontent-length: " in data:
            self._head = data
        elif self._head is None:
            self._transport.write(data)
        else:
            self._transport.writelines((self._head, data))
            self._head = None
        self._is_first = False


class BoundedHttp(HttpToolsProtocol):
    """Trailers have the same limits. The time limit also covers a body that is unread after its response."""

    _held_bytes = 0  # since the parser last gave the application anything
    _overdue: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        super().connection_made(transport)
        self._start_clock()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        while data:
            if not (room := MAX_HEAD_BYTES - self._held_bytes):
                message = f"The URL and headers are larger than {MAX_HEAD_BYTES:,} bytes."
                self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, message)
                return
            piece, data = data[:room], data[room:]
            self._held_bytes += len(piece)
            super().data_received(piece)
            if self.transport.is_closing() or self.transport.get_protocol() is not self:  # now a WebSocket
                return
        if not self._is_answering():
            self._start_clock()

    def on_headers_complete(self) -> None:
        self._held_bytes = 0
        self._stop_clock()
        super().on_headers_complete()
        if self.scope["method"] == "POST" and self.cycle and self.cycle.scope is self.scope:
            self.cycle.transport = cast(asyncio.Transport, _HeadWithBody(self.transport))

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        cast("dict[str, Any]", self.scope)[HAS_ARRIVED] = True
        super().on_message_complete()

    def _is_answering(self) -> bool:
        return bool(self.cycle) and not self.cycle.response_complete

    def _start_clock(self) -> None:
        if self._overdue is None:
            message = f"The URL and headers took more than {HEAD_SECONDS} seconds to arrive."
            self._overdue = self.loop.call_later(
                HEAD_SECONDS, self._refuse, HTTPStatus.REQUEST_TIMEOUT, message
            )

    def _stop_clock(self) -> None:
        if self._overdue is not None:
            self._overdue.cancel()
            self._overdue = None

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        if not self.transport.is_closing() and not (self._is_answering() and self.cycle.response_started):
            self.transport.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: text/plain; charset=utf-8\r\n"
                f"content-length: {len(message)}\r\nconnection: close\r\n\r\n{message}".encode()
            )
        self.transport.close()
