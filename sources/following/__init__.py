"""Keeps a namespace in step with a workflow engine. `engine.py` says what an engine's module must provide."""

from ...backends.source_states import Phase
from .engine import Follower, Progress, SourceFailure, SourceSettings
from .fitting import attribute_write
from .mirror import Mirror

__all__ = ["Follower", "Mirror", "Phase", "Progress", "SourceFailure", "SourceSettings", "attribute_write"]
