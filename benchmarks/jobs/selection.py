"""Ridge, the lasso and forward selection, over their default paths."""

import numpy as np

from jobs.job import Job, get_result_field, make_correlated_generator


def have_same_minimum_error(result, peer_result):
    """Compare the minimum errors on the same folds, loosely: the grids differ, and the peers stop early."""
    return np.isclose(get_result_field(result, "estimate").min(), min(peer_result), rtol=2e-3)


def make_sklearn_job(command_line, goal="", **fields):
    """Return a job whose peer is LassoCV or RidgeCV."""
    return Job(
        command_line,
        "scikit-learn",
        goal,
        peer_script="penalties.py",
        check_agreement=have_same_minimum_error,
        **fields,
    )


def make_glmnet_job(command_line, goal="", **fields):
    """Return a job whose peer is R's cv.glmnet, on the same folds."""
    return Job(
        command_line,
        "R cv.glmnet",
        goal,
        "--rng r",
        peer_script="glmnet.R",
        check_agreement=have_same_minimum_error,
        **fields,
    )


GENERATORS = {
    **{f"sparse{count}": make_correlated_generator(count, effect_count=10) for count in (15, 50, 500, 5000)},
    "sparseclasses30": make_correlated_generator(30, effect_count=10, classes=True),
}
LASSO = "--y y --x . --model lasso"

HEADLINE = [
    make_sklearn_job(f"kfold sparse50-200000.csv {LASSO}", "2.5×"),
    make_glmnet_job(f"kfold sparse500-5000.csv {LASSO}", "2×"),
    make_glmnet_job(f"kfold sparseclasses30-50000.csv {LASSO} --metric logloss", "2×"),
    make_glmnet_job(f"kfold sparse5000-200.csv {LASSO}", "1×"),
]

_FIFTEEN_PREDICTORS = "sparse15-{n}.csv --y y --x . --model"
WIDE = [
    make_sklearn_job(f"kfold {_FIFTEEN_PREDICTORS} lasso"),
    make_sklearn_job(f"kfold {_FIFTEEN_PREDICTORS} lasso", in_python=True),
    make_glmnet_job(f"kfold {_FIFTEEN_PREDICTORS} ridge"),
    make_sklearn_job(f"loocv {_FIFTEEN_PREDICTORS} ridge", max_peer_rows=100_000),
    Job(f"kfold {_FIFTEEN_PREDICTORS} forward", "R leaps", resample_options="--rng r", peer_script="forward.R"),
    make_glmnet_job("kfold mixed-{n}.csv --y c --x x,z --model lasso --metric logloss", max_peer_rows=100_000),
]
