"""The result of each clinical rule for one patient, and acknowledgements of flags."""
