"""The prostate programme."""
