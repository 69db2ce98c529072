"""Measure the bias of `validate --bootstrap` against the true test score, for the table in docs/holdout.md."""

import numpy as np
from publish import publish_table
from validation_coverage import build_columns, get_result_rows, simulate_datasets

import resample_cli as rs

DATASET_COUNT, REPLICATE_COUNT, TEST_ROW_COUNT = 60, 20, 3000
# By description: the number of rows and of predictors, and the options. Only the first two predictors affect y.
CASES = {
    "linear, 100 rows, 5 predictors: MSE": (100, 5, {}),
    "linear, 100 rows, 20 predictors: MSE": (100, 20, {}),
    "linear, 100 rows, 32 predictors: MSE": (100, 32, {}),
    "linear, 100 rows, 50 predictors: MSE": (100, 50, {}),
    "logistic, 200 rows, 10 predictors: AUC": (200, 10, {"model": "logistic", "metric": "auc"}),
    "logistic, 80 rows, 10 predictors: AUC": (80, 10, {"model": "logistic", "metric": "auc"}),
    "5 neighbours, 100 rows, 3 predictors: MSE": (100, 3, {"model": "knn"}),
    "forward selection, 100 rows, 12 predictors: MSE": (100, 12, {"model": "forward"}),
}


def draw_table(rng, row_count, predictor_count, is_binary):
    """Draw normal predictors, and a numeric or binary response."""
    x = rng.normal(size=(predictor_count, row_count))
    signal = 0.7 * (x[0] - x[1])
    y = signal > rng.logistic(size=row_count) if is_binary else signal + rng.normal(size=row_count)
    return build_columns(y, x)


def compute_scores(rng, seed, row_count, predictor_count, options):
    """Return the pick's true score, its training score, and its optimism-corrected and .632+ estimates."""
    train, test = (
        draw_table(rng, count, predictor_count, "metric" in options) for count in (row_count, TEST_ROW_COUNT)
    )
    options = {"y": "y", "x": ".", "iid": True, "seed": seed, **options}
    corrected, plus_632 = get_result_rows(rs.validate(train, bootstrap=REPLICATE_COUNT, **options))
    test_rows = get_result_rows(rs.validate(train, test=test, **options))
    [truth] = [row["estimate"] for row in test_rows if row["size"] == corrected["size"]]
    return [truth, corrected["train"], corrected["estimate"], plus_632["estimate"]]


def format_bias(errors):
    """Format the mean of the `errors` that are not NaN, with its standard error and the proportion that are."""
    reported = errors[~np.isnan(errors)]
    if len(reported) < 2:
        return "withheld"
    withheld = f"; {1 - len(reported) / len(errors):.0%} withheld" * (len(reported) < len(errors))
    return f"{reported.mean():+.3f} ({reported.std(ddof=1) / len(reported) ** 0.5:.3f}){withheld}"


def format_row(description):
    """Simulate one case, and return its cells."""
    truth, *estimates = simulate_datasets(compute_scores, DATASET_COUNT, *CASES[description]).T
    return [description, f"{truth.mean():.3f}", *(format_bias(estimate - truth) for estimate in estimates)]


if __name__ == "__main__":
    header = ["case", "true score", "bias of the training score", "of `optimism`", "of `632+`"]
    publish_table("holdout.md", "bias", header, map(format_row, CASES))
