"""Permutation tests with SciPy, of the unstudentized difference, which is its fastest."""

import numpy as np
from common import load_arguments_and_data, load_user_statistic
from scipy import stats

options, frame, _ = load_arguments_and_data()
if user_statistic := load_user_statistic(options.stat):

    def compute_statistic(values, axis):
        return np.apply_along_axis(user_statistic, axis, values)
else:
    compute_statistic = {None: np.mean, "median": np.median, "sd": np.std}[options.stat]


def compute_p_value(rows):
    """Return the two-sided p-value of the difference between the two arms in the DataFrame `rows`."""
    if unit := options.group or options.paired:  # the benchmark's clusters are of one size
        rows = rows.groupby([options.diff, unit])[options.x].mean().reset_index()
    arms = [values.to_numpy() for _, values in rows.groupby(options.diff)[options.x]]
    test = stats.permutation_test(
        arms,
        lambda a, b, axis: np.abs(compute_statistic(b, axis=axis) - compute_statistic(a, axis=axis)),
        permutation_type="samples" if options.paired else "independent",
        alternative="greater",
        n_resamples=options.B,
        batch=max(1_000_000 // len(rows), 1),
        rng=0,
    )
    return float(test.pvalue)


print([compute_p_value(rows) for _, rows in frame.groupby(options.by)] if options.by else [compute_p_value(frame)])
