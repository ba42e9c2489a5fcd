"""Each derived table has a module here, and most have an `update` function that `write.py` lists.

`update` gets the batch's diff, and may read more: its events and executions are written by then.
Reprojection and moves call it too, with changed executions and no records.
"""
