"""Servers, browsers, simulators and scorers that both the tests and the benchmarks use."""
