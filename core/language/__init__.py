"""The text query language."""
