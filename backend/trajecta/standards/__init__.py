"""The thresholds and references in force, which fits, forecasts and rules read."""
