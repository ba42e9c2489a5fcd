"""What the followers of an engine's own SQL database share."""

from .access import SourceDatabase, instant_of
from .follower import Checkpoint, DatabaseFollower, DatabaseSettings, Reading, Span, lacks_events, within

__all__ = [
    "Checkpoint",
    "DatabaseFollower",
    "DatabaseSettings",
    "Reading",
    "SourceDatabase",
    "Span",
    "instant_of",
    "lacks_events",
    "within",
]
