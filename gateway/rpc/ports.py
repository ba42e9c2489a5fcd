"""Lets one server, with one set of quotas, speak HTTP/2 on a port of its own."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.auto_zttp_impl import AutoZttpProtocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class ProtocolByPort(asyncio.Protocol):
    """Hands each new connection to the implementation for its port, and takes no further part."""

    def __init__(self, rpc_port: int, **arguments: Any) -> None:
        self._rpc_port = rpc_port
        self._arguments = arguments

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        is_rpc = transport.get_extra_info("sockname")[1] == self._rpc_port
        protocol = (AutoZttpProtocol if is_rpc else HttpToolsProtocol)(**self._arguments)
        transport.set_protocol(protocol)
        protocol.connection_made(cast(asyncio.Transport, transport))
