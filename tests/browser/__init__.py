"""A package, so that the shared server and Chromium stop after the last browser test."""
