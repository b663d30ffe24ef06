"""The growth programme."""
