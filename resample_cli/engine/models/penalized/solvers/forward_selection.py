"""Forward selection: each step adds the column that lowers the residual sum of squares most.

Both solvers return coefficients of shape (training sets, sizes, columns), and stop once no column improves the fit.
"""

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.problems import RowProblems, StandardizedProblems
from resample_cli.engine.models.penalized.solvers.sweep import ZERO_TOLERANCE, create_sweep_operator, find_first_maximum
from resample_cli.engine.numerics.linalg import accumulate_qr_factor

# Proportions of a column's variance that the selected columns leave unexplained:
_MIN_ACCURATE_VARIANCE = 1e-6  # below this, correlations have too few digits to judge the column or to fit it
_MIN_UNALIASED_VARIANCE = 1e-14  # below this the column is aliased; R's lm has the same threshold


def solve_forward_path(problems: StandardizedProblems, sizes: Array) -> Array:
    """Select by sweeping the correlations. A training set that is too nearly collinear for that gets NaN."""
    sweep = create_sweep_operator(problems)
    set_count, column_count = problems.correlations.shape
    is_active, path = np.zeros((set_count, column_count), bool), np.zeros((set_count, len(sizes), column_count))
    is_inaccurate = np.zeros(set_count, bool)
    for size in range(1, sizes.max() + 1):
        covariances, variances = sweep.right_hand_sides[:, 0], sweep.diagonal
        is_eligible = (variances > _MIN_UNALIASED_VARIANCE) & (np.abs(covariances) > ZERO_TOLERANCE)
        is_inaccurate |= (is_eligible & (variances < _MIN_ACCURATE_VARIANCE)).any(axis=1)
        columns, gains = find_first_maximum(np.where(is_eligible, covariances**2 / variances, 0))
        sweep.sweep_columns(columns, np.sign(gains))
        is_active[np.arange(set_count), columns] |= gains > 0
        path[:, sizes == size] = np.where(is_active, sweep.right_hand_sides[:, 0], 0)[:, None]
    path[is_inaccurate] = np.nan
    return path


def solve_forward_path_by_gram_schmidt(problem: RowProblems, sizes: Array) -> Array:
    """Select for one training set by orthogonalizing its rows, which keeps twice the digits of the correlations."""
    # The residuals of each column, and last of the response, from the selected columns.
    residuals = np.vstack([problem.columns[0], problem.response])
    if residuals.shape[1] > len(residuals):
        residuals = accumulate_qr_factor([residuals]).T
    selected: list[int] = []
    projections, coefficients = [], np.zeros(len(residuals) - 1)
    path = np.zeros((len(sizes), len(coefficients)))
    for size in range(1, sizes.max() + 1):
        variances, covariances = np.vecdot(residuals[:-1], residuals[:-1]), residuals[:-1] @ residuals[-1]
        gains = np.where(variances > _MIN_UNALIASED_VARIANCE, covariances**2 / variances, 0)
        (column,), (gain,) = find_first_maximum(gains[None])
        if gain <= ZERO_TOLERANCE**2:
            break
        direction = residuals[column] / np.sqrt(variances[column])
        selected.append(column)
        projections.append(residuals @ direction)
        residuals -= np.outer(projections[-1], direction)
        factor = np.array(projections)
        coefficients[selected] = np.linalg.solve(np.triu(factor[:, selected]), factor[:, -1])
        path[sizes >= size] = coefficients
    return path[None]
