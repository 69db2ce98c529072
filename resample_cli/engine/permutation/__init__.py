"""Permutation tests of differences between arms, and of correlations.

`analysis` is the entry point. For each comparison, `units` decides which rows move together, `samplers` generates the
permutations, `test_statistics` scores them, and `p_values` turns the scores into p-values.
"""
