"""Random assignments of rows to folds that keep each stratum's proportion."""

from __future__ import annotations  # evaluating them would import numpy.random, which LOOCV doesn't need

import numpy as np

from resample_cli.columns import Array, Column, sort_rows_by_code


def assign_stratified_folds(strata: Column, fold_count: int, random_state: np.random.RandomState) -> Array:
    """Return each row's fold: round-robin over the strata in order of appearance, then shuffled within each."""
    order, bounds = sort_rows_by_code(strata.values, len(strata.levels))
    fold_of_row = np.empty(len(order), int)
    assigned_count = 0
    for stratum in np.argsort(order[bounds[:-1]]):
        rows = order[bounds[stratum] : bounds[stratum + 1]]
        fold_of_row[rows] = random_state.permutation(np.sort((assigned_count + np.arange(len(rows))) % fold_count))
        assigned_count += len(rows)
    return fold_of_row


def draw_stratified_train_rows(strata: Column, test_count: int, random_state: np.random.RandomState) -> Array:
    """Return the training rows, in the order of scikit-learn's `StratifiedShuffleSplit`."""
    order, bounds = sort_rows_by_code(strata.values, len(strata.levels))
    train_count = len(order) - test_count
    exact_quotas = np.diff(bounds) / len(order) * train_count
    quotas = np.floor(exact_quotas).astype(int)
    remainders = exact_quotas - quotas
    # The largest remainders get the unassigned rows, and ties are broken at random.
    for remainder in np.unique(remainders)[::-1]:
        if unassigned_count := train_count - quotas.sum():
            quotas[random_state.permutation(np.flatnonzero(remainders == remainder))[:unassigned_count]] += 1
    rows_by_stratum = np.split(order, bounds[1:-1])
    train_rows = [random_state.permutation(rows)[:quota] for rows, quota in zip(rows_by_stratum, quotas, strict=True)]
    shuffled = random_state.permutation(np.concatenate(train_rows))
    random_state.permutation(test_count)  # scikit-learn shuffles the test rows too, which affects later repeats
    return shuffled


def assign_stratified_group_folds(
    groups: Column, strata: Column, fold_proportions: Array, random_state: np.random.RandomState
) -> Array:
    """Return each row's fold, for folds of whole groups whose sizes approximate `fold_proportions`.

    The assignment is greedy: each group, larger ones first, goes to the fold in which its strata are most
    underrepresented.
    """
    stratum_count = len(strata.levels)
    cells, counts = np.unique(groups.values.astype(np.int64) * stratum_count + strata.values, return_counts=True)
    stratum_of_cell = cells % stratum_count
    cell_proportions = counts / np.bincount(strata.values)[stratum_of_cell]
    bounds = np.searchsorted(cells // stratum_count, np.arange(len(groups.levels) + 1))
    # The jitter makes repeats differ even when no two groups are alike.
    priorities = np.maximum.reduceat(cell_proportions, bounds[:-1]) * random_state.uniform(0.5, 1, len(groups.levels))
    loads, empty_folds = np.zeros((stratum_count, len(fold_proportions))), list(range(len(fold_proportions)))
    fold_of_group = np.empty(len(priorities), int)
    for assigned_count, group in enumerate(np.argsort(-priorities).tolist()):
        group_cells = slice(bounds[group], bounds[group + 1])
        group_strata, proportions = stratum_of_cell[group_cells], cell_proportions[group_cells]
        fold = int(((proportions @ loads[group_strata] + proportions @ proportions / 2) / fold_proportions).argmin())
        if fold not in empty_folds and len(empty_folds) == len(priorities) - assigned_count:
            fold = empty_folds[0]
        if fold in empty_folds:
            empty_folds.remove(fold)
        loads[group_strata, fold] += proportions
        fold_of_group[group] = fold
    fold_of_row: Array = fold_of_group[groups.values]
    return fold_of_row
