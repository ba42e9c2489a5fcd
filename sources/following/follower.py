"""The interface that every engine implements.

`kind = "some-engine"` loads `sources/engines/some_engine`, whose `FOLLOWER` is a subclass of `Follower`.
The runner connects it, calls it one step at a time, and saves the checkpoint after each step. After a
failure the runner waits, and makes a new follower from the last saved checkpoint.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, ClassVar, Generic, TypeVar
from urllib.parse import quote

import msgspec

from ...backends.source_states import Phase
from ...core.errors import Unavailable
from ...core.records import web_url
from .sanitize import may_be_truncated
from .store import FollowerStore

Seconds = Annotated[float, msgspec.Meta(gt=0, le=30 * 86_400)]


class SourceSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A subclass adds its engine's keys. It may raise ValueError in `__post_init__`, quoting no value."""

    # Keys that may also be given as `…_env`, the name of a variable, or as `…_file`.
    SECRETS: ClassVar[tuple[str, ...]] = ()

    kind: str
    namespace: str
    poll_seconds: Seconds = 2
    reconcile_seconds: Seconds = 3_600
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=3_600)] = 15
    in_server: bool = True
    ui_url: str | None = None
    pin_address: bool = False

    def __post_init__(self) -> None:
        if self.ui_url is None:
            return
        if not self.page_of("", ""):
            raise ValueError("Remove ui_url, as this engine has no page for a run")
        if not web_url(self.ui_url) or {"?", "#"} & set(self.ui_url):
            raise ValueError("Write ui_url as an http or https URL with no password, query or fragment")

    @property
    def origin(self) -> object:
        """Identifies the server that is read, with no secret in it."""
        return None

    def page_of(self, workflow_id: str, execution_id: str) -> Sequence[str]:
        """Returns the segments of the path from `ui_url` to a run's page."""
        return ()

    def url_of(self, workflow_id: str, execution_id: str) -> str | None:
        if self.ui_url is None or may_be_truncated(workflow_id):
            return None
        segments = (quote(segment, safe="") for segment in self.page_of(workflow_id, execution_id))
        return web_url("/".join((self.ui_url.rstrip("/"), *segments)))

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        return [("kind", self.kind), ("namespace", self.namespace)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(kind={self.kind!r}, namespace={self.namespace!r})"


class SourceFailure(Unavailable):
    """Tenants see the message, so it names no host, user or path, and quotes nothing from the engine.

    For any other exception, only its class is shown or logged.
    """


class Progress(msgspec.Struct, frozen=True):
    """Any phase but READING_RUNS says that the store shows every run as it was when the step began."""

    phase: Phase = Phase.CAUGHT_UP
    done: int | None = None
    total: int | None = None
    as_of: int | None = None  # replaces the time at which the step began
    warning: str | None = None  # shown as the last error, although the follower carries on


Settings = TypeVar("Settings", bound=SourceSettings)
Checkpoint = TypeVar("Checkpoint", bound=msgspec.Struct)


class Follower(ABC, Generic[Settings, Checkpoint]):
    settings_type: ClassVar[type[SourceSettings]]
    checkpoint_type: ClassVar[type[msgspec.Struct]]  # small, and with a default for every field

    def __init__(self, settings: Settings, checkpoint: Checkpoint, store: FollowerStore) -> None:
        self.settings = settings
        self.checkpoint = checkpoint
        self.store = store
        store.url_of = settings.url_of

    @abstractmethod
    def connected(self) -> AbstractAsyncContextManager[None]:
        """Surrounds every step, so it is also the place to turn a driver's errors into `SourceFailure`."""

    @abstractmethod
    async def poll(self) -> Progress:
        """Copies a few seconds' worth of what is new. Unless caught up, it is called again at once."""

    @abstractmethod
    async def reconcile(self) -> bool:
        """Spends a few seconds looking for what polling can miss. Returns True while there is more to do."""
