"""Evaluates monitors when they are due, and delivers their notices."""

from .channels import Channels
from .scheduler import running_monitors

__all__ = ["Channels", "running_monitors"]
