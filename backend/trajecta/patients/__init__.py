"""Storage and routes of patient records."""
