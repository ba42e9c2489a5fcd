"""Turns settings into the backend that they describe."""

from ..backends.backend import Backend
from .settings import Settings


def backend_of(settings: Settings) -> Backend:
    ((name, backend),) = settings.backends.items()
    return Backend(name, backend.url, backend.pool_size, settings.server.write_timeout_ms)
