"""The `summary` command: counts, durations and rates of gestures."""
