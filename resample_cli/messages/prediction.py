"""The messages of `engine.prediction` that name a flag."""

# The `what` and `remedy` arguments of `limits.check_limit`.
STORED_PREDICTIONS_LIMIT = "Folds times new rows", "Lower -k, or predict fewer rows at once."
