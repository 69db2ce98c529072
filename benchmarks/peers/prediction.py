"""Choose a degree by the one-standard-error rule, refit, and predict.

An interval is the prediction ± a quantile of the held-out errors, which takes less work than our CV+.
"""

import sys

import numpy as np
import pandas as pd
from common import load_arguments_and_data
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold

options, frame, predictors = load_arguments_and_data()
x, new = predictors.to_numpy(), pd.read_csv(options.new, usecols=list(predictors)).to_numpy()
x, new = ((matrix - x.mean(axis=0)) / x.std(axis=0) for matrix in (x, new))
folds = list(KFold(options.k, shuffle=True, random_state=0).split(x))


def compute_test_residuals(model, matrix, y):
    """Return the residuals of each fold's test rows."""
    return [y[test] - model.fit(matrix[train], y[train]).predict(matrix[test]) for train, test in folds]


def predict_classes():
    """Cross-validate a logistic regression, and return the new rows' classes and probabilities."""
    y, levels = pd.factorize(frame[options.y], sort=True)
    model = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10)
    print("error", np.mean(np.concatenate(compute_test_residuals(model, x, y)) != 0), file=sys.stderr)
    probabilities = model.fit(x, y).predict_proba(new)
    by_level = {f"p[{level}]": column for level, column in zip(levels, probabilities.T, strict=True)}
    return {"predicted": levels[probabilities.argmax(axis=1)], **by_level}


def predict_numbers():
    """Select a degree, and return the new rows' predictions and intervals."""
    y, model = frame[options.y].to_numpy(), LinearRegression(tol=1e-14)
    powers, new_powers = (
        np.vander(matrix[:, 0], max(options.degree) + 1, increasing=True)[:, 1:] for matrix in (x, new)
    )
    errors = [compute_test_residuals(model, powers[:, :degree], y) for degree in options.degree]
    scores = np.array([[np.mean(fold**2) for fold in by_fold] for by_fold in errors])
    best = scores[scores.mean(axis=1).argmin()]
    selected = np.argmax(scores.mean(axis=1) <= best.mean() + best.std(ddof=1) / options.k**0.5)
    degree = options.degree[selected]
    predicted = model.fit(powers[:, :degree], y).predict(new_powers[:, :degree])
    half_width = np.quantile(np.abs(np.concatenate(errors[selected])), 0.95, method="higher")
    return {"predicted": predicted, "low": predicted - half_width, "high": predicted + half_width}


result = pd.DataFrame(predict_numbers() if pd.api.types.is_numeric_dtype(frame[options.y]) else predict_classes())
(result.head(1000) if options.in_python else result).to_csv(sys.stdout)
