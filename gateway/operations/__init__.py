"""What an operator watches: health, metrics, logs, traces, and the checks of `runglass check`."""
