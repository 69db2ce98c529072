"""Predictions for new rows, and their prediction intervals."""
