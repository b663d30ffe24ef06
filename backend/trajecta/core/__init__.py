"""Errors, settings, logging and declaration types."""
