"""Follows Temporal's namespaces, through the official SDK."""

from .follower import TemporalFollower
from .group import TemporalGroup

FOLLOWER = TemporalFollower
GROUP = TemporalGroup
