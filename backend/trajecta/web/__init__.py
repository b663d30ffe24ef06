"""HTTP code that all domains share: errors, limits, pagination and middleware."""
