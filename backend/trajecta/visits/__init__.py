"""Visits and their observations."""
