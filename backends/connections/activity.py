"""Tells whether tenants are competing for this process, so that heavy work can leave room for the others."""

import math
import time

ACTIVE_SECONDS = 10  # a tenant counts as active for this long after a request


class Activity:
    def __init__(self) -> None:
        self._last_tenant = ""
        self._last_at = self._shared_until = -math.inf

    def note(self, tenant: str) -> None:
        """Work that goes on for long must be noted again and again."""
        if tenant:
            if tenant != self._last_tenant:
                self._shared_until = self._last_at + ACTIVE_SECONDS
            self._last_tenant, self._last_at = tenant, time.monotonic()

    @property
    def has_several_tenants(self) -> bool:
        return time.monotonic() < self._shared_until
