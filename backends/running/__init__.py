"""Connections, transactions and deadlines."""
