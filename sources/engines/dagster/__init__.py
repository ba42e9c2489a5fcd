"""Follows Dagster through its web server's GraphQL API."""

from .follower import DagsterFollower

FOLLOWER = DagsterFollower
