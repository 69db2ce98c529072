"""The bootstrap's standard errors with SciPy: vectorised, in batches that fit the cache, percentile interval only."""

import json

import numpy as np
from common import load_arguments_and_data, load_user_statistic
from scipy.stats import bootstrap

options, frame, _ = load_arguments_and_data()
rng = np.random.default_rng(0)
if options.x == "c":
    frame["c"] = (frame.c == "yes").astype(float)


def compute_covariances(x, y):
    """Return the variance of x, the covariance and the variance of y, along the last axis."""
    x, y = x - x.mean(axis=-1, keepdims=True), y - y.mean(axis=-1, keepdims=True)
    return np.array([np.vecdot(x, x), np.vecdot(x, y), np.vecdot(y, y)]) / (x.shape[-1] - 1)


def compute_alpha(x, y, axis):
    """Return the weight of x in the minimum-variance portfolio of x and y."""
    xx, xy, yy = compute_covariances(x, y)
    return (yy - xy) / (xx + yy - 2 * xy)


def compute_correlation(x, y, axis):
    """Return Pearson's correlation along the last axis."""
    xx, xy, yy = compute_covariances(x, y)
    return xy / np.sqrt(xx * yy)


def fit_line(x, y, axis):
    """Return the intercept and slope of the least-squares line of y on x."""
    xx, xy, _ = compute_covariances(x, y)
    return np.array([y.mean(axis=-1) - xy / xx * x.mean(axis=-1), xy / xx])


STATISTICS = {
    "mean": np.mean,
    "median": np.median,
    "quantile:0.9": lambda x, axis: np.quantile(x, 0.9, axis=axis),
    "sd": lambda x, axis: np.std(x, axis=axis, ddof=1),
    "var": lambda x, axis: np.var(x, axis=axis, ddof=1),
    "alpha": compute_alpha,
    "cor": compute_correlation,
    "cov": lambda x, y, axis: compute_covariances(x, y)[1],
    "ratio": lambda x, y, axis: y.sum(axis=axis) / x.sum(axis=axis),
    "coef": fit_line,
}


def run_bootstrap(samples, statistic, paired=False, vectorized=True):
    """Return the result of `scipy.stats.bootstrap`, with the fastest batch size."""
    batch = max((2**21 if paired else 2**17) // sum(map(len, samples)), 1)  # the fastest of those tried
    keywords = {"n_resamples": options.B, "batch": batch, "method": "percentile", "vectorized": vectorized, "rng": rng}
    return bootstrap(samples, statistic, paired=paired, **keywords)


def compute_standard_errors(*arguments, **keywords):
    """Return the bootstrap standard errors as a list."""
    return np.ravel(run_bootstrap(*arguments, **keywords).standard_error).tolist()


def compute_studentized_interval(x):
    """Return the standard error of the mean, and the bounds of its studentized interval."""
    replicates = run_bootstrap([x], lambda x, axis: np.array([x.mean(axis), x.std(axis)])).bootstrap_distribution
    t = np.quantile((replicates[0] - x.mean()) / replicates[1], [0.975, 0.025])
    return [replicates[0].std(ddof=1), *(x.mean() - t * x.std())]


def compute_contrast_errors():
    """Return each contrast's standard error. Each arm is resampled once, however many are compared."""
    if options.paired:
        before, after = frame.pivot(index=options.paired, columns=options.diff, values=options.x).to_numpy().T
        return compute_standard_errors([after - before], np.mean)
    means = [run_bootstrap([arm], np.mean).bootstrap_distribution for arm in split_by(options.diff)]
    baseline = means.pop(options.baseline or 0)
    return [np.std(arm / baseline if options.relative else arm - baseline, ddof=1) for arm in means]


def split_by(column):
    """Return the values of --x for each level of `column`."""
    return [part.to_numpy() for _, part in frame.groupby(column)[options.x]]


def compute_mean_errors():
    """Return the standard error of a mean with weights, strata, clusters or blocks, none of which SciPy supports."""
    if options.weights:
        weights = frame[options.weights].to_numpy()
        return compute_standard_errors(
            [weights, weights * frame[options.x].to_numpy()], STATISTICS["ratio"], paired=True
        )
    if options.stratify:
        return compute_standard_errors(
            split_by(options.stratify), lambda *strata, axis: sum(stratum.sum(axis) for stratum in strata) / len(frame)
        )
    if options.group:
        sums = frame.groupby(options.group)[options.x].agg(["count", "sum"]).to_numpy().T
        return compute_standard_errors(list(sums), STATISTICS["ratio"], paired=True)
    x = frame[options.x].to_numpy()
    cumulative_sums = np.cumsum(np.concatenate([[0], x, x[: options.block - 1]]))
    means = (cumulative_sums[options.block :] - cumulative_sums[: -options.block]) / options.block
    return [np.std([rng.choice(means, len(x) // options.block).mean() for _ in range(options.B)], ddof=1)]


if user_statistic := load_user_statistic(options.stat):
    results = compute_standard_errors([frame[options.x].to_numpy()], user_statistic, vectorized=False)
elif options.ci == "studentized":
    results = compute_studentized_interval(frame[options.x].to_numpy())
elif options.diff:
    results = compute_contrast_errors()
elif options.weights or options.stratify or options.group or options.block:
    results = compute_mean_errors()
elif options.by:
    results = [se for part in split_by(options.by) for se in compute_standard_errors([part], STATISTICS[options.stat])]
else:
    columns = [frame[name].to_numpy() for name in (options.x, options.y) if name]
    results = compute_standard_errors(columns, STATISTICS[options.stat], paired=len(columns) > 1)
print(json.dumps(results))
