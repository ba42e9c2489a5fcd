"""Measures Runglass side by side with the alternatives. Run `scripts/benchmark --help`."""
