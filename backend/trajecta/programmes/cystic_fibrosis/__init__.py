"""The cystic fibrosis programme."""
