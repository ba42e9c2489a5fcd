"""The change feed behind subscriptions."""
