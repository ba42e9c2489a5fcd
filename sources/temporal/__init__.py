"""Follows a Temporal namespace, through the official SDK."""
