"""Ranks what sets some executions apart from the rest. `backends/read/comparison.py` does the counting."""
