"""Tunes the cycle collector and the GIL. Call one of the last two once the imports are done."""

import gc
import sys

# The threads of SQLite and DuckDB need the GIL often and briefly. By default each time costs them 5 ms.
_SWITCH_SECONDS = 0.000_2


def tune_gc_for_imports() -> None:
    """What the imports make is kept for good, and collecting among it takes a fifth of a start."""
    gc.set_threshold(500_000)


def tune_gc_for_command() -> None:
    """A command makes many short-lived objects and few cycles. This makes an ingest about a sixth faster."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(500_000)


def tune_gc_for_server() -> None:
    """Evicted cache entries are old and have cycles, so only a full collection frees them.

    Python delays a full collection until the heap has grown by a quarter. If it also waited for a hundred
    young collections, a stream of new documents would add 2.5 MiB a minute to each worker in the soak test.
    """
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()
    gc.set_threshold(20_000, 0, 0)
