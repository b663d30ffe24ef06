"""Merging two records of one patient."""
