"""The one type checker. What it passes means the same on every database.

A checked filter has its negations pushed down to the leaves, and operands of exactly the subject's type.
"""

from .checker import CheckedList, Checker, check_list
from .operands import ORDERED_OPERATORS, TYPE_RULES, describe

__all__ = ["ORDERED_OPERATORS", "TYPE_RULES", "CheckedList", "Checker", "check_list", "describe"]
