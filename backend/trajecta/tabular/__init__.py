"""CSV and Excel readers and writers."""
