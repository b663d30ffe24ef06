"""Observations with their forecast, as the API returns them."""
