"""Follows a Prefect server through its REST API."""

from .follower import PrefectFollower

FOLLOWER = PrefectFollower
