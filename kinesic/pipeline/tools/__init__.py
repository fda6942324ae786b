"""The smaller commands."""
