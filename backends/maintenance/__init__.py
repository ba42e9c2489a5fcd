"""Moves, purges, and what a server does by itself."""
