"""Array-level solvers for whole paths: ridge and the lasso at every penalty, and forward selection at every size."""
