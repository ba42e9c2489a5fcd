"""The model, the query tree and its checker. Nothing here does I/O."""
