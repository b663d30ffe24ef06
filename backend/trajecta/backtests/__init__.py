"""Backtests: forecast accuracy on a clinic's own patients, and the resulting correction of prediction intervals."""
