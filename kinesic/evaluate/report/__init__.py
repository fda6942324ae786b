"""The report of a run, and its review list."""
