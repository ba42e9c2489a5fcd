"""Mixed load for twenty minutes, under which memory and disk must stay flat."""

from .run import soak

__all__ = ["soak"]
