"""What the routes of one server process share."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

from starlette.requests import HTTPConnection

from ..backends.store import Store, open_store
from ..core.access import Grant
from .auth import TokenVerifier
from .deployment import backend_of
from .settings import Settings


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    store: Store
    verifier: TokenVerifier

    async def authenticate(self, request: HTTPConnection) -> Grant:
        return await self.verifier.verify(request.headers.get("authorization"))


def services_of(request: HTTPConnection) -> Services:
    return request.state.services


@asynccontextmanager
async def start_services(settings: Settings) -> AsyncGenerator[Services]:
    async with aclosing(TokenVerifier(settings.auth)) as verifier, open_store(backend_of(settings)) as store:
        reprojecting = asyncio.create_task(store.resume_reprojections())
        try:
            yield Services(settings, store, verifier)
        finally:
            reprojecting.cancel()
            with suppress(asyncio.CancelledError):
                await reprojecting
