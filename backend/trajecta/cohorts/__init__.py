"""Population curves."""
