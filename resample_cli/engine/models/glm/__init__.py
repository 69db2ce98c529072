"""What the generalized linear models share: the estimate, its coefficients, separation and the fast paths."""
