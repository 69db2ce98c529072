"""Cross-validation and model selection.

`runs` predicts each split's test rows, the accumulators turn those predictions into scores, `cross_validation` averages
the scores over repeats, and `selection` compares the candidates and picks one.
"""
