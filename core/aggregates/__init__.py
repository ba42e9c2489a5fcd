"""Grouped questions: their tree, their checks, and the merging of what each store computes."""
