"""Cross-validation of the classical models, and the bootstrap."""

import numpy as np

from jobs.job import Job, get_result_field, have_same_standard_errors

SKLEARN, SCIPY = "scikit-learn", "SciPy"
AUTO, TEN_DEGREES = "auto.csv --y mpg --x horsepower --degree 1..10", "--y y --x x --degree 1..10"


def have_same_intervals(result, peer_result):
    """Compare the standard error and the bounds, which vary by about 0.1 standard errors with 1,000 replicates."""
    se, *peer_bounds = peer_result
    bounds = np.append(get_result_field(result, "ci_low"), get_result_field(result, "ci_high"))
    return have_same_standard_errors(result, [se]) and np.allclose(bounds, peer_bounds, rtol=0, atol=se / 2)


HEADLINE = [
    Job(f"kfold {AUTO}", SKLEARN, "3×"),
    Job(f"kfold {AUTO}", "R cv.glm", "1×", "--rng r"),
    Job(f"loocv {AUTO}", "R hatvalues", "1×"),
    Job(f"kfold curve-1000000.csv {TEN_DEGREES}", SKLEARN, "15×; 1.3 × the floor", times_floor=True),
    Job(f"loocv curve-1000000.csv {TEN_DEGREES}", "R hatvalues", "15×; 1.3 × the floor", times_floor=True),
    Job("bootstrap curve-1000000.csv --stat alpha --x x --y y -B 100", SCIPY),
    Job(f"kfold curve-10000000.csv {TEN_DEGREES}", goal="800 MB; 12 × the 1M time"),
    Job(f"loocv curve-10000000.csv {TEN_DEGREES}", goal="800 MB; 12 × the 1M time"),
    Job("bootstrap curve-10000000.csv --stat alpha --x x --y y -B 100", goal="800 MB; 12 × the 1M time"),
    Job("loocv default.csv --y default --x balance,income", SKLEARN, "30×"),
    Job("kfold linear50-200000.csv --y y --x .", SKLEARN, "2×"),
    Job("kfold classes20-200000.csv --y y --x .", SKLEARN, "2×"),
    Job("kfold linear3-20000.csv --y y --x . --model knn --neighbors 1..50", SKLEARN, "10×"),
    Job("bootstrap curve-100000.csv --stat alpha --x x --y y", SCIPY, "5×"),
    Job("bootstrap curve-100000.csv --stat median --x y", SCIPY, "30×"),
    Job("bootstrap curve-10000.csv --y y --x x --degree 3", "R boot", "8×"),
    Job(f"kfold {AUTO} --interval", goal="2 s"),
    Job("simulate alpha", goal="5 s"),
    Job("simulate cv", goal="5 s"),
    Job("simulate cv --classes", goal="5 s"),
]

_REGRESSION, _CLASSIFICATION = "mixed-{n}.csv --y y --x x,z", "mixed-{n}.csv --y c --x x,z"
_UNIVARIATE, _BIVARIATE = (
    "bootstrap mixed-{n}.csv -B 1000 --x x --stat",
    "bootstrap mixed-{n}.csv -B 1000 --x x --y y --stat",
)

WIDE = [
    Job(f"validate {_REGRESSION}", SKLEARN),
    Job(f"kfold {_REGRESSION}", SKLEARN),
    Job(f"loocv {_REGRESSION}", "R hatvalues"),
    Job(f"cv {_REGRESSION}"),
    Job(f"kfold {_REGRESSION} --metric mse,mae,r2", SKLEARN),
    Job("kfold mixed-{n}.csv --y y --x z --weights x", SKLEARN),
    Job("kfold sparse15-{n}.csv --y y --x . --exclude x3,x4", SKLEARN),
    Job("kfold skewed-{n}.csv --y y --x x --degree 1..6", SKLEARN, tolerance=1e-5),
    Job("loocv skewed-{n}.csv " + TEN_DEGREES),
    Job("kfold tied-{n}.csv --y y --x x --degree 1..6", SKLEARN),
    Job(f"kfold {_REGRESSION},region", SKLEARN),
    Job("kfold linear50-{n}.csv --y y --x .", SKLEARN),
    Job(f"kfold {_REGRESSION} -k 200", SKLEARN),
    Job(f"kfold {_REGRESSION} --repeats 20", SKLEARN),
    Job(f"kfold {_REGRESSION} --stratify region", SKLEARN),
    Job(f"kfold {_REGRESSION} --group subject", SKLEARN),
    Job(f"kfold {_REGRESSION} --group subject --stratify arm"),
    Job(f"loocv {_REGRESSION} --group subject", SKLEARN, max_peer_rows=400),
    Job(f"kfold {_REGRESSION} --time t", SKLEARN),
    Job(f"kfold {_REGRESSION} --fold-column region", SKLEARN),
    Job("kfold curve-{n}.csv --y y --x x --degree 1..4 --nested", SKLEARN, max_peer_rows=100_000),
    Job(f"kfold {_REGRESSION} --interval"),
    Job(f"kfold {_CLASSIFICATION}", SKLEARN, tolerance=1e-4),
    Job(f"kfold {_CLASSIFICATION} --metric auc,logloss,error", SKLEARN, tolerance=1e-4),
    Job(
        f"kfold {_CLASSIFICATION} --metric sensitivity,specificity --positive no --threshold 0.3",
        SKLEARN,
        tolerance=1e-4,
    ),
    Job(f"loocv {_CLASSIFICATION}", SKLEARN, max_peer_rows=400),
    Job(f"kfold {_CLASSIFICATION} --model lda", SKLEARN, tolerance=0.02),
    Job(f"kfold {_CLASSIFICATION} --model qda", SKLEARN, tolerance=0.02),
    Job(f"loocv {_CLASSIFICATION} --model lda", "R MASS", tolerance=0.02),
    Job(f"loocv {_CLASSIFICATION} --model qda", "R MASS", tolerance=0.02),
    Job(f"kfold {_CLASSIFICATION} --model knn", SKLEARN),
    Job(f"loocv {_REGRESSION} --model knn", SKLEARN, max_peer_rows=400),
    Job("kfold tied-{n}.csv --y y --x x --model knn --neighbors 1..20"),
    Job("kfold classes20-{n}.csv --y y --x . --model knn", SKLEARN, max_peer_rows=100_000, max_rows=100_000),
    *(Job(f"{_UNIVARIATE} {name}", SCIPY) for name in ("mean", "median", "quantile:0.9", "sd", "var")),
    *(Job(f"{_BIVARIATE} {name}", SCIPY) for name in ("alpha", "cor", "cov", "ratio", "coef")),
    Job("bootstrap tied-{n}.csv -B 1000 --x x --stat mean", SCIPY),
    Job("bootstrap mixed-{n}.csv -B 200 --y c --x x,z", "R boot", max_peer_rows=100_000),
    Job("bootstrap linear50-{n}.csv -B 200 --y y --x .", "R boot", max_peer_rows=100_000),
    *(
        Job(f"{_UNIVARIATE} mean {scheme}", SCIPY)
        for scheme in ("--by region", "--diff arm", "--stratify region", "--group subject", "--block 20")
    ),
    Job("bootstrap mixed-{n}.csv -B 1000 --x y --stat mean --weights x", SCIPY),
    Job(f"{_UNIVARIATE} mean --ci studentized", SCIPY, check_agreement=have_same_intervals),
    Job(f"{_UNIVARIATE} median --group subject"),
    Job(f"{_UNIVARIATE} mean,median,sd"),
    Job(f"kfold {_REGRESSION} --predictions /dev/null", SKLEARN),
    Job(f"{_UNIVARIATE} mean --by site", SCIPY),
    Job(f"kfold {_REGRESSION}", SKLEARN, in_python=True),
    Job(f"{_UNIVARIATE} mean", SCIPY, in_python=True),
]
