"""Keeps a namespace up to date with a workflow engine. `follower.py` says what an engine must provide."""

from ...backends.source_states import Phase
from .follower import Follower, Progress, SourceFailure, SourceSettings
from .sanitize import attribute_write
from .snapshots import Identity

__all__ = ["Follower", "Identity", "Phase", "Progress", "SourceFailure", "SourceSettings", "attribute_write"]
