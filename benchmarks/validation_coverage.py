"""Measure the error rates of cross-validation's intervals and verdicts, on populations with a known true error.

It rewrites its tables in docs/coverage-validation.md. Arguments select studies by name. A `study_` function returns the
header and the rows of a table.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import NormalDist

import numpy as np
from publish import publish_table
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import resample_cli as rs

ROW_COUNT = 100


def simulate_datasets(study, count, *arguments):
    """Return `study(rng, seed, *arguments)` for each of `count` seeds, as an array with a row for each."""
    with ProcessPoolExecutor() as pool:
        return np.array(list(pool.map(partial(_run_seeded, study, arguments), range(count), chunksize=20)), float)


def _run_seeded(study, arguments, seed):
    return study(np.random.default_rng([1, seed]), seed, *arguments)


def build_columns(y, x):
    """Return the columns y, x0, x1 and so on, from `x` of shape (predictors, rows)."""
    return {"y": y, **{f"x{index}": column for index, column in enumerate(x)}}


def get_result_rows(result):
    """Return the rows of a `Result`, as dicts."""
    return result.to_dict()["results"]


def compute_centered_intervals(rng, seed):
    """Return the bounds of the naive interval and of `--interval`, minus the true error, with shape (2, 2)."""
    x, coefficients = rng.normal(size=(20, ROW_COUNT)), np.append(0, np.arange(20) < 4)
    design = np.vstack([np.ones(ROW_COUNT), x]).T
    y = design @ coefficients + rng.normal(size=ROW_COUNT)
    true_error = 1 + np.sum((np.linalg.lstsq(design, y)[0] - coefficients) ** 2)
    [row] = get_result_rows(rs.kfold(build_columns(y, x), y="y", x=".", seed=seed, interval=True, level=0.9))
    half_width = NormalDist().inv_cdf(0.95) * row["se"]
    return (
        np.array([[row["estimate"] - half_width, row["estimate"] + half_width], [row["ci_low"], row["ci_high"]]])
        - true_error
    )


def study_interval():
    """Tabulate the coverage of 90% intervals for the prediction error."""

    def format_row(name, bounds):
        low, high = bounds
        is_covered = (low <= 0) & (high >= 0)
        by_thousand = ", ".join(f"{rate:.1%}" for rate in is_covered.reshape(4, -1).mean(axis=1))
        misses = [f"{(low > 0).mean():.1%}", f"{(high < 0).mean():.1%}"]
        return [name, f"{is_covered.mean():.1%}", by_thousand, *misses, f"{(high - low).mean():.2f}"]

    bounds = simulate_datasets(compute_centered_intervals, 4000).transpose(1, 2, 0)
    header = ["90% interval", "covers", "in each 1,000", "lies above", "lies below", "mean width"]
    return header, map(format_row, ["`estimate` ± 1.645 `se`", "`--interval --level 0.9`"], bounds)


def estimate_errors_on_noise(rng, seed):
    """Return the minimum cross-validation error and the nested estimate, where the true error rate is 0.5."""
    data = build_columns(rng.random(ROW_COUNT) < 0.5, rng.normal(size=(3, ROW_COUNT)))
    *candidates, nested_row = get_result_rows(
        rs.kfold(data, y="y", x=".", model="knn", neighbors="1..30", seed=seed, nested=True)
    )
    return min(row["estimate"] for row in candidates), nested_row["estimate"]


def study_nested():
    """Tabulate the selection bias of the minimum error, and of the nested estimate."""
    errors = simulate_datasets(estimate_errors_on_noise, 1000).T
    return ["estimate", "mean", "Monte Carlo error"], (
        [name, f"{values.mean():.3f}", f"{values.std(ddof=1) / len(values) ** 0.5:.3f}"]
        for name, values in zip(["the lowest CV error", "`--nested`"], errors, strict=True)
    )


def judge_equal_models(rng, seed, row_count, model_count, width, coefficient, options):
    """Return whether any of several equally good models is reported as clearly worse.

    Each model has `width` predictors that no other has, all with the same coefficient.
    """
    x = rng.normal(size=(model_count * width, row_count))
    data = build_columns(coefficient * x.sum(axis=0) + rng.normal(size=row_count), x) | {"t": np.arange(row_count)}
    if "group" in options:
        data = {name: np.repeat(column, 5) for name, column in data.items()}
        data["y"] = data["y"] + rng.normal(size=5 * row_count) / 2
    right_sides = (" + ".join(f"x{model * width + index}" for index in range(width)) for model in range(model_count))
    return any(
        row["clearly_worse"]
        for row in get_result_rows(rs.kfold(data, formula=[f"y ~ {terms}" for terms in right_sides], **options))
    )


def judge_omitted_predictor(rng, seed, row_count, coefficient, model_count):
    """Return whether the first model, which omits a predictor that the others have, is reported as clearly worse.

    Each model after the second adds a predictor without any effect.
    """
    x = rng.normal(size=(model_count, row_count))
    data = build_columns(x[0] + coefficient * x[1] + rng.normal(size=row_count), x)
    formulas = ["y ~ " + " + ".join(f"x{index}" for index in range(last + 1)) for last in range(model_count)]
    return get_result_rows(rs.kfold(data, formula=formulas))[0]["clearly_worse"]


def judge_noise(rng, seed, options):
    """Return whether any candidate is reported to beat the baseline, on a response that is pure noise."""
    y = rng.normal(size=ROW_COUNT)
    data = build_columns(
        y > 0 if "metric" in options or options.get("model") == "logistic" else y, rng.normal(size=(3, ROW_COUNT))
    )
    return any(row["beats_baseline"] for row in get_result_rows(rs.kfold(data, y="y", x=".", **options)))


def study_comparison():
    """Tabulate the size and the power of the verdict "clearly worse"."""

    def format_rate(study, count, *arguments):
        return f"{simulate_datasets(study, count, *arguments).mean():.1%}"

    equal = [
        ("equally good, one predictor each; 100 rows", 100, 1, 1, {}),
        ("equally good, 20 coefficients of 0.3 each; 100 rows", 100, 20, 0.3, {}),
        ("equally good, one predictor each; `--metric mae`", 100, 1, 1, {"metric": "mae"}),
        ("equally good; 30 groups of 5 like rows, `--group`", 30, 1, 1, {"group": "t"}),
        ("equally good; 200 rows, `--time`", 200, 1, 1, {"time": "t"}),
    ]
    unequal = [
        ("one lacks a coefficient of 0.3; 400 rows", 400, 0.3, 1500),
        ("one lacks 0.1; 5,000 rows", 5000, 0.1, 400),
    ]

    def generate_rows():
        for name, row_count, width, coefficient, options in equal:
            yield [
                name,
                *(
                    format_rate(judge_equal_models, 1500, row_count, model_count, width, coefficient, options)
                    for model_count in (2, 10)
                ),
            ]
        for name, row_count, coefficient, dataset_count in unequal:
            yield [
                name,
                *(
                    format_rate(judge_omitted_predictor, dataset_count, row_count, coefficient, model_count)
                    for model_count in (2, 10)
                ),
            ]

    return ["case", "2 candidates", "10 candidates"], generate_rows()


def study_baseline():
    """Tabulate the false positive rate of the verdict "beats the baseline"."""
    cases = [
        ("`--degree 1..10`", {"degree": "1..10"}),
        ("`--model knn --neighbors 1..30 --metric error`", {"model": "knn", "neighbors": "1..30", "metric": "error"}),
        ("`--model logistic,lda,knn --metric auc`", {"model": "logistic,lda,knn", "metric": "auc"}),
        ("`--model lasso`", {"model": "lasso"}),
        ("`--metric error`, one logistic model", {"metric": "error"}),
        ("`--model logistic`, by the Brier score", {"model": "logistic"}),
    ]
    return ["candidates", "one is said to beat the baseline"], (
        [name, f"{simulate_datasets(judge_noise, 1000, options).mean():.1%}"] for name, options in cases
    )


def draw_regression_split(rng, population):
    """Return the training and test parts of x, of shape (predictors, rows), and of y."""
    if population == "diabetes":
        x, y = load_diabetes(return_X_y=True)
        order = rng.permutation(len(y))
        return np.split(x[order].T, [310], axis=1), np.split(y[order], [310])
    x = rng.normal(size=(20, 2200)) + rng.normal(size=2200)
    y = 0.7 ** np.arange(20) @ x + 3 * rng.normal(size=2200)
    return np.split(x, [200], axis=1), np.split(y, [200])


def compute_test_errors(rng, seed, population):
    """Return the test MSE of the lasso's and of forward selection's pick under each rule, and then LassoCV's."""
    (train_x, test_x), (train_y, test_y) = draw_regression_split(rng, population)
    options = {"data": build_columns(train_y, train_x), "y": "y", "x": ".", "new": build_columns(test_y, test_x)}
    predictions = [
        rs.predict(**options, model=model, select=rule).to_frame().predicted
        for model in ("lasso", "forward")
        for rule in ("auto", "one-se")
    ]
    peer = make_pipeline(StandardScaler(), LassoCV(cv=10)).fit(train_x.T, train_y)
    return [np.mean((test_y - predicted) ** 2) for predicted in [*predictions, peer.predict(test_x.T)]]


def study_selection():
    """Tabulate the test error of each selection rule, relative to that of LassoCV."""

    def format_row(population):
        *errors, peer_error = simulate_datasets(compute_test_errors, 100, population).mean(axis=0)
        return [population, *(f"{error / peer_error:.2f}" for error in errors)]

    header = ["data", "`lasso`", "with `--select one-se`", "`forward`", "with `--select one-se`"]
    return header, map(format_row, ["diabetes", "decaying coefficients"])


def judge_rare_class(rng, seed, metric):
    """Return whether the lasso selects no predictor, and whether real and shuffled classes beat the baseline."""
    x = rng.normal(size=(8, 2000))
    y = rng.random(2000) < 1 / (1 + np.exp(2.6 - [0.7, 0.5, 0.3] @ x[:3]))
    lasso_rows = get_result_rows(rs.kfold(build_columns(y, x), y="y", x=".", model="lasso", metric=metric))
    keeps_nothing = next(row["nonzero"] == 0 for row in lasso_rows if row["pick"])
    tables = build_columns(y, x), build_columns(rng.permutation(y), x)
    return keeps_nothing, *(
        get_result_rows(rs.kfold(data, y="y", x=".", metric=metric))[0]["beats_baseline"] for data in tables
    )


def study_rare_class():
    """Tabulate the effect of the deciding metric when one class is rare."""
    header = ["deciding metric", "the lasso keeps nothing", "logistic beats the baseline", "on shuffled classes"]
    return header, (
        [name, *(f"{rate:.0%}" for rate in simulate_datasets(judge_rare_class, 100, metric).mean(axis=0))]
        for name, metric in [("the default", None), ("`--metric error`", "error")]
    )


def score_five_folds(rng, seed, metric):
    """Return a 5-fold estimate, the standard error from the folds' scores, and the reported one."""
    x = rng.normal(size=(2, 1000))
    y = x.sum(axis=0) + rng.logistic(size=1000)
    [row] = get_result_rows(
        rs.kfold(build_columns(y > 2 if metric == "auc" else y, x), y="y", x=".", folds=5, metric=metric)
    )
    return row["estimate"], np.std(row["folds"], ddof=1) / 5**0.5, row["se"]


def study_few_folds():
    """Tabulate how often each standard error is under half of the estimate's true standard deviation."""

    def format_row(metric):
        estimates, *standard_errors = simulate_datasets(score_five_folds, 1000, metric).T
        return [f"`{metric}`", *(f"{np.mean(se < estimates.std() / 2):.1%}" for se in standard_errors)]

    return ["metric", "sd(folds) / √5", "`se`"], map(format_row, ["mse", "auc"])


def draw_walk(rng, drift):
    """Draw a random walk of 200 steps."""
    return np.cumsum(drift + rng.normal(size=200))


def draw_lagged_walk(rng):
    """Draw a random walk, and return its lagged and its current values."""
    walk = draw_walk(rng, 0)
    return walk[:-1], walk[1:]


def draw_signal(rng, x):
    """Return `x`, and `x` plus noise."""
    return x, x + rng.normal(size=len(x))


# Each returns a predictor and a response.
TIME_SERIES = {
    "a drifting random walk, from an unrelated one": lambda rng: (draw_walk(rng, 0.2), draw_walk(rng, 0.2)),
    "a random walk, from its own lag": draw_lagged_walk,
    "power: a trend plus noise, from the time": lambda rng: draw_signal(rng, 0.2 * np.arange(200)),
    "power: a stationary predictor plus noise": lambda rng: draw_signal(rng, rng.normal(size=200)),
}


def judge_time_series(rng, seed, case):
    """Return whether a linear model is reported to beat the baseline in time-ordered folds."""
    x, y = TIME_SERIES[case](rng)
    return get_result_rows(rs.kfold({"t": np.arange(len(y)), "x": x, "y": y}, y="y", x="x", time="t"))[0][
        "beats_baseline"
    ]


def study_time_series():
    """Tabulate how often a model beats the baseline on each time series."""
    return ["data", "beats the baseline"], (
        [case, f"{simulate_datasets(judge_time_series, 500, case).mean():.1%}"] for case in TIME_SERIES
    )


# By the marker of each study's table.
STUDIES = {
    "interval": study_interval,
    "nested": study_nested,
    "comparison": study_comparison,
    "baseline": study_baseline,
    "selection": study_selection,
    "rare_class": study_rare_class,
    "few_folds": study_few_folds,
    "time_series": study_time_series,
}

if __name__ == "__main__":
    for marker, study in STUDIES.items():
        if marker in sys.argv[1:] or not sys.argv[1:]:
            publish_table("coverage-validation.md", marker, *study())
