"""Faults and load, on servers of its own. `scripts/reliability --help` tells how to run it."""
