"""Applies a run: `predict`, `live` and `export`."""
