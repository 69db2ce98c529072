"""What ridge, the lasso and forward selection share: one fit gives the coefficients of every candidate."""
