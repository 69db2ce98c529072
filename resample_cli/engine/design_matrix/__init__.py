"""Design matrices: from predictors to model columns, and from a fit back to named coefficients.

A `spec` lists `terms`, whose variables become columns through `codings` and `splines`. `features` replaces those raw
columns by well-conditioned ones with the same span, `orthonormal_basis` orthonormalizes them, and
`coefficient_transform` maps a fit back to the raw columns. `split_design` keeps main effects as level codes.
"""
