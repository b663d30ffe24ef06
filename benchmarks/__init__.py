"""Benchmarks. Run each module with `python -m benchmarks.NAME`."""
