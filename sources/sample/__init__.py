"""Sample data for `runglass demo`."""

from .saved import SAMPLE_MONITORS, SAMPLE_VIEWS
from .simulation import later_events, sample_events
from .workflows import SAMPLE_ATTRIBUTES

__all__ = ["SAMPLE_ATTRIBUTES", "SAMPLE_MONITORS", "SAMPLE_VIEWS", "later_events", "sample_events"]
