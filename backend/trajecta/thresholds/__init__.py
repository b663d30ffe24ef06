"""The clinic's overrides of clinical thresholds."""
