"""A `[sources.NAME]` table whose kind is "temporal"."""

import re
from collections.abc import Sequence
from typing import Annotated

import msgspec

from ...following.follower import Seconds, SourceSettings

_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Rate = Annotated[float, msgspec.Meta(ge=0.1, le=10_000)]


class TemporalSettings(SourceSettings, frozen=True, kw_only=True):
    SECRETS = ("api_key", "tls_ca", "tls_cert", "tls_key")

    address: str = "localhost:7233"
    source_namespace: _Text = "default"
    api_key: _Text | None = None
    tls: bool | None = None
    tls_ca: _Text | None = None
    tls_cert: _Text | None = None
    tls_key: _Text | None = None
    tls_server_name: _Text | None = None
    system_attributes: tuple[str, ...] | None = None
    overlap_seconds: Seconds = 120
    describe_seconds: Seconds = 5
    discover_seconds: Seconds = 30
    page_size: Annotated[int, msgspec.Meta(ge=1, le=1_000)] = 1_000
    # By default a namespace has 10 lists a second for all its readers, and 2,400 other calls.
    lists_per_second: _Rate = 4
    reads_per_second: _Rate = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"[^/@\s]+:[0-9]{1,5}", self.address):
            raise ValueError("Write address as host:port")
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("Give tls_cert and tls_key together")
        if self.tls is False and self.has_tls_options:
            raise ValueError("Remove either `tls = false` or the other tls_ keys")
        for key in ("tls_ca", "tls_cert", "tls_key"):
            if "-----BEGIN " not in (getattr(self, key) or "-----BEGIN "):
                raise ValueError(f"{key} is not PEM text. Give a path as {key}_file")

    @property
    def origin(self) -> object:
        return self.address, self.source_namespace

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        return "namespaces", self.source_namespace, "workflows", workflow_id, execution_id, "history"

    @property
    def has_tls_options(self) -> bool:
        return any((self.tls_ca, self.tls_cert, self.tls_server_name))

    @property
    def uses_tls(self) -> bool:
        return self.has_tls_options or bool(self.api_key) if self.tls is None else self.tls
