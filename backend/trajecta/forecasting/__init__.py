"""Forecasts from records and a fit, with no database."""
