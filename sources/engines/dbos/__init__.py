"""Follows a DBOS application through its system database, as DBOS is a library with no server."""

from .follower import DbosFollower

FOLLOWER = DbosFollower
