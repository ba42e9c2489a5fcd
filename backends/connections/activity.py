"""Tells whether tenants are competing for this process, so that heavy work can leave room for the others."""

import time

ACTIVE_SECONDS = 10  # a tenant counts as active for this long after a request


class Activity:
    def __init__(self) -> None:
        self._last_tenant = ""
        self._shared_until = 0.0

    def note(self, tenant: str) -> None:
        if tenant and tenant != self._last_tenant:
            if self._last_tenant:
                self._shared_until = time.monotonic() + ACTIVE_SECONDS
            self._last_tenant = tenant

    @property
    def has_several_tenants(self) -> bool:
        return time.monotonic() < self._shared_until
