"""Reference implementations that share no code with the engine. Most use 400-digit arithmetic."""

import mpmath
import numpy as np

mpmath.mp.dps = 400
AUTO = "auto.csv --y mpg --x horsepower"


def build_exact_design(columns, degree):
    """Return the (rows, columns) matrix of the intercept and each column's raw powers up to `degree`."""
    exact = [[mpmath.mpf(float(value)) for value in column] for column in columns]
    rows = [
        [1, *(column[row] ** power for column in exact for power in range(1, degree + 1))]
        for row in range(len(exact[0]))
    ]
    return np.array(rows, dtype=object)


def compute_exact_coefficients(design, y):
    """Return the least-squares coefficients, from the normal equations."""
    y = np.array([mpmath.mpf(float(value)) for value in y])
    solution = mpmath.lu_solve(mpmath.matrix((design.T @ design).tolist()), mpmath.matrix((design.T @ y).tolist()))
    return np.array(list(solution))


def compute_exact_fold_errors(columns, y, degree, splits):
    """Return the test mean squared error of a polynomial fit for each (train, test) in `splits`."""
    design = build_exact_design(columns, degree)
    errors = (y[test] - design[test] @ compute_exact_coefficients(design[train], y[train]) for train, test in splits)
    return [float(np.mean(error**2)) for error in errors]


def compute_exact_loocv(columns, y, degree):
    """Return the leave-one-out mean squared error by the leverage formula, which is exact at this precision."""
    design = build_exact_design(columns, degree)
    inverse = np.array((mpmath.matrix((design.T @ design).tolist()) ** -1).tolist())
    leverages = ((design @ inverse) * design).sum(axis=1)
    return float(np.mean(((y - design @ compute_exact_coefficients(design, y)) / (1 - leverages)) ** 2))


def fit_exact_logistic(design, y):
    """Return the logistic regression coefficients, by damped Newton steps with no iteration limit."""
    signed = design * np.where(y, 1, -1)[:, None]
    exp, coefficients = np.vectorize(mpmath.exp), design[0] * mpmath.mpf(0)

    def compute_loss(candidate):
        return sum(mpmath.log1p(odds) for odds in exp(-signed @ candidate))

    while True:
        error_probabilities = 1 / (1 + exp(signed @ coefficients))
        hessian, gradient = (
            signed.T * (error_probabilities * (1 - error_probabilities)) @ signed,
            signed.T @ error_probabilities,
        )
        step = np.array(list(mpmath.lu_solve(mpmath.matrix(hessian.tolist()), mpmath.matrix(gradient.tolist()))))
        if step @ gradient < 1e-80:
            return coefficients
        while compute_loss(coefficients + step) > compute_loss(coefficients):
            step = step / 2
        coefficients = coefficients + step


def compute_discriminant_probabilities(x, y, new, pooled):
    """Return LDA (if `pooled`) or QDA probabilities at `new`, with the unbiased covariances of R's MASS."""
    from scipy.stats import multivariate_normal

    classes = np.unique(y)
    groups = [x[y == level] for level in classes]
    shared = sum(np.cov(group.T) * (len(group) - 1) for group in groups) / (len(y) - len(classes))
    densities = np.column_stack(
        [
            multivariate_normal(group.mean(axis=0), shared if pooled else np.cov(group.T)).pdf(new) * len(group)
            for group in groups
        ]
    )
    return densities / densities.sum(axis=1, keepdims=True)
