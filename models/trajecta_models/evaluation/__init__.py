"""Scores of forecasts on held-out visits."""
