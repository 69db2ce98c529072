"""Linear algebra, special functions and solvers. They operate on arrays, and know nothing of data sets or models."""
