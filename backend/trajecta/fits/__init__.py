"""Population fits: scheduling, storage and activation."""
