"""Follows Apache Airflow 3 through its REST API."""

from .follower import AirflowFollower

FOLLOWER = AirflowFollower
