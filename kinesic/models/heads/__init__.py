"""Temporal heads, with their layers and losses."""
