"""The workflows of `simulate alpha` and `simulate cv`."""

import numpy as np

from resample_cli import limits
from resample_cli.engine.simulation.studies import ESTIMATORS, simulate_alpha, simulate_classification, simulate_curves
from resample_cli.option_parsing import reject_if, to_list
from resample_cli.options.simulate import SimulateAlphaOptions, SimulateCVOptions
from resample_cli.reporting.report import Report, Row, group_rows, make_row

_DEFAULT_DEGREES = list(range(1, 11))
_DEFAULT_NEIGHBORS = (1, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)


def _describe_data(row_count: int) -> Row:
    """Return the `data` section of a report on simulated data."""
    return {"source": None, "rows": row_count, "used": row_count, "dropped": 0}


def run_alpha_study(options: SimulateAlphaOptions) -> Report:
    """Compare the spread of alpha over many data sets with the bootstrap of the first."""
    var_x, var_y, cov, replicate_count = options.var_x, options.var_y, options.cov, options.replicates
    are_variances_valid = all(1 / limits.MAX_MAGNITUDE < variance < limits.MAX_MAGNITUDE for variance in (var_x, var_y))
    reject_if(
        not (are_variances_valid and cov * cov < var_x * var_y * (1 - 1e-12)),
        "No population has these moments. The variances must be positive, and --cov squared below their product.",
    )
    row_count, dataset_count = options.rows or 100, options.datasets or 1000
    study = simulate_alpha(var_x, var_y, cov, row_count, dataset_count, replicate_count, options.seed)
    result = make_row(
        truth=study.true_alpha,
        population_mean=study.estimates.mean(),
        population_sd=study.estimates.std(ddof=1),
        sample_estimate=study.estimates[0],
        bootstrap_mean=study.replicates.mean(),
        bootstrap_se=study.replicates.std(ddof=1),
    )
    settings = {
        "study": "alpha",
        "var_x": var_x,
        "var_y": var_y,
        "cov": cov,
        "replicates": replicate_count,
        "rows": row_count,
        "datasets": dataset_count,
        "seed": options.seed,
        "rng": "numpy",
    }
    return Report(
        "simulate", "alpha", _describe_data(row_count), settings, [result], [], [study.estimates, study.replicates]
    )


def run_regression_study(options: SimulateCVOptions) -> Report:
    """Compare each cross-validation estimate with the true test MSE, by curve and degree."""
    reject_if(options.neighbors is not None, "--neighbors needs --classes.")
    degrees, row_count, dataset_count = (
        to_list(options.degree) or _DEFAULT_DEGREES,
        options.rows or 100,
        options.datasets or 200,
    )
    min_row_count = max(2 * max(degrees) + 2, 10)
    reject_if(
        row_count < min_row_count,
        f"Ten folds, and degree {max(degrees)} on half the rows, need --rows {min_row_count} or more.",
    )
    results = []
    for study in simulate_curves(row_count, degrees, dataset_count, options.seed):
        for (method, fold_count), errors in zip(
            [("truth", None), *ESTIMATORS], [study.true_errors, *study.estimates], strict=True
        ):
            results += [
                make_row(
                    function=study.curve,
                    method=method,
                    k=fold_count,
                    degree=degree,
                    estimate=errors[0, index],
                    best=errors[0].argmin() == index,
                    mean=errors[:, index].mean(),
                    bias=(errors - study.true_errors)[:, index].mean(),
                    variance=errors[:, index].var(ddof=1),
                )
                for index, degree in enumerate(degrees)
            ]
    settings = {
        "study": "cv",
        "metric": "mse",
        "rows": row_count,
        "datasets": dataset_count,
        "seed": options.seed,
        "rng": "numpy",
    }
    return Report("simulate", "curves", _describe_data(row_count), settings, results, [])


def run_classification_study(options: SimulateCVOptions) -> Report:
    """Compare the training, 10-fold and true error rates of logistic regression and kNN on one data set."""
    reject_if(options.datasets is not None, "--classes draws one data set, so --datasets doesn't apply.")
    degrees, row_count = to_list(options.degree) or _DEFAULT_DEGREES, options.rows or 200
    neighbors = to_list(options.neighbors) or [k for k in _DEFAULT_NEIGHBORS if k <= row_count / 2]
    min_row_count = max(int(max(2 * max(degrees) + 1, *neighbors) / 0.9) + 2, 10)
    reject_if(row_count < min_row_count, f"These degrees and neighbours need --rows {min_row_count} or more.")
    study = simulate_classification(row_count, degrees, neighbors, options.seed)
    candidates, [estimates], *_ = study.evaluation
    results = [
        make_row(
            model=candidate.model,
            **{name: dict(candidate.parameters).get(name) for name in ("degree", "neighbors")},
            train=training_error,
            estimate=estimate.estimate,
            se=estimate.se,
            truth=true_error,
            bayes_rate=study.bayes_rate,
            best=False,
            truly_best=False,
        )
        for candidate, estimate, training_error, true_error in zip(
            candidates, estimates, study.training_errors, study.true_errors, strict=True
        )
    ]
    for model_rows in group_rows(results, "model").values():
        for error_field, best_field in (("estimate", "best"), ("truth", "truly_best")):
            errors = np.array([row[error_field] for row in model_rows], float)
            model_rows[np.nan_to_num(errors, nan=1).argmin()][best_field] = True
    settings = {
        "study": "classes",
        "metric": "error",
        "rows": row_count,
        "folds": 10,
        "seed": options.seed,
        "rng": "numpy",
    }
    return Report("simulate", "classes", _describe_data(row_count), settings, results, [])
