"""10-fold CV of ten degrees with Dask, which fits each degree and fold by its normal equations.

Each partition builds one scaled basis and draws its folds, for all 100 fits. One graph sums every fit's equations, and
a second scores the held-out rows.
"""

import json
import sys

import dask
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

DEGREES, FOLDS = range(1, 11), 10


def prepare_partition(frame_part, index, low, high):
    """Return the Legendre basis, of shape (degree + 1, rows), the response, and each row's fold."""
    basis = np.polynomial.legendre.legvander((2 * frame_part.x.to_numpy() - low - high) / (high - low), max(DEGREES))
    return basis.T, frame_part.y.to_numpy(), np.random.default_rng(index).integers(0, FOLDS, len(frame_part))


def compute_normal_equations(*partition):
    """Return a partition's augmented matrix [X'X | X'y] for each degree and fold."""
    basis, y, folds = prepare_partition(*partition)
    normal_equations = {}
    for fold in range(FOLDS):
        training = folds != fold
        columns, response = basis.compress(training, axis=1), y[training]
        for degree in DEGREES:
            design = columns[: degree + 1]
            normal_equations[degree, fold] = np.column_stack([design @ design.T, design @ response])
    return normal_equations


def solve_normal_equations(sums):
    """Add up the partitions' equations, and return the coefficients for each degree and fold."""
    totals = {fit: sum(partition_sums[fit] for partition_sums in sums) for fit in sums[0]}
    return {fit: np.linalg.solve(total[:, :-1], total[:, -1]) for fit, total in totals.items()}


def sum_squared_errors(fits, *partition):
    """Return the sums of squared test errors, of shape (degrees, folds), above a row of the folds' sizes."""
    basis, y, folds = prepare_partition(*partition)
    squares = np.zeros((len(DEGREES), FOLDS))
    for fold in range(FOLDS):
        columns, response = basis.compress(folds == fold, axis=1), y[folds == fold]
        for degree in DEGREES:
            squares[degree - 1, fold] = np.square(response - fits[degree, fold] @ columns[: degree + 1]).sum()
    return np.vstack([squares, np.bincount(folds, minlength=FOLDS)])


if __name__ == "__main__":
    with LocalCluster(threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster):
        frame = dd.read_parquet(sys.argv[1], columns=["x", "y"], split_row_groups=True)
        x_range = dask.compute(frame.x.min(), frame.x.max())
        partitions = [(frame_part, index, *x_range) for index, frame_part in enumerate(frame.to_delayed())]
        fits = solve_normal_equations(
            dask.compute(*(dask.delayed(compute_normal_equations)(*partition) for partition in partitions))
        )
        sums = sum(
            dask.compute(
                *(
                    dask.delayed(sum_squared_errors)(dask.delayed(fits, traverse=False), *partition)
                    for partition in partitions
                )
            )
        )
    print(json.dumps((sums[:-1] / sums[-1]).mean(axis=1).tolist()))
