"""The `explain` command: why a run errs."""
