"""Cross-validation with scikit-learn. Least squares needs scaled columns and tol=1e-14, or it drops high powers."""

import json

import numpy as np
import pandas as pd
from common import load_arguments_and_data, load_user_code
from sklearn import model_selection as selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

options, frame, predictors = load_arguments_and_data()
x = pd.get_dummies(predictors, drop_first=True).to_numpy(float)
is_classification = not pd.api.types.is_numeric_dtype(frame[options.y])
y = pd.factorize(frame[options.y], sort=True)[0] if is_classification else frame[options.y].to_numpy()
groups = pd.factorize(frame[options.group], sort=True)[0] if options.group else None
weights = frame[options.weights].to_numpy() if options.weights else None


def build_candidates():
    """Return each model with its matrix of predictors."""
    if user_model := load_user_code(options.model):
        return [(user_model, x)]
    if options.model == "knn":
        from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

        estimator_class = KNeighborsClassifier if is_classification else KNeighborsRegressor
        return [(make_pipeline(StandardScaler(), estimator_class(k)), x) for k in options.neighbors]
    if options.model in ("lda", "qda"):
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

        return [
            (
                LinearDiscriminantAnalysis(solver="lsqr")
                if options.model == "lda"
                else QuadraticDiscriminantAnalysis(),
                x,
            )
        ]
    from sklearn.linear_model import LinearRegression, LogisticRegression

    # Unpenalised fits don't depend on the scaling, so it is done once and not in each fold.
    powers = StandardScaler().fit_transform(x)
    if max(options.degree) > 1:
        powers = StandardScaler().fit_transform(
            np.vander(powers[:, 0], max(options.degree) + 1, increasing=True)[:, 1:]
        )
    model = (
        LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8)
        if is_classification
        else LinearRegression(tol=1e-14)
    )
    return [(model, powers[:, : degree * x.shape[1]]) for degree in options.degree]


def generate_splits():
    """Return an iterator of the training and test indices that the options ask for."""
    if options.command == "validate":
        return selection.ShuffleSplit(options.repeats, test_size=0.5, random_state=0).split(x)
    if options.command == "loocv":
        return selection.LeaveOneGroupOut().split(x, y, groups) if options.group else selection.LeaveOneOut().split(x)
    if options.fold_column:
        return selection.PredefinedSplit(pd.factorize(frame[options.fold_column])[0]).split()
    if options.time:
        return selection.TimeSeriesSplit(options.k).split(x)
    if options.group:
        return selection.GroupKFold(options.k, shuffle=True, random_state=0).split(x, y, groups)
    splitter_class = selection.RepeatedStratifiedKFold if options.stratify else selection.RepeatedKFold
    strata = pd.factorize(frame[options.stratify])[0] if options.stratify else None
    return splitter_class(n_splits=options.k, n_repeats=options.repeats, random_state=0).split(x, strata)


def compute_test_error(model, matrix, train, test):
    """Fit and score one split. A plain loop is faster than cross_val_score, which clones and validates each time."""
    if options.weights:
        predicted = model.fit(matrix[train], y[train], weights[train]).predict(matrix[test])
        return np.average((predicted - y[test]) ** 2, weights=weights[test])
    predicted = model.fit(matrix[train], y[train]).predict(matrix[test])
    if options.predictions:
        prediction_frames.append(
            pd.DataFrame({"fold": len(prediction_frames), "observed": y[test], "predicted": predicted}, test)
        )
    return np.mean(predicted != y[test] if is_classification else (predicted - y[test]) ** 2)


def compute_nested_error(models, train, test):
    """Select a model by inner cross-validation on `train`, and return its error on `test` in a list."""
    inner = [(train[a], train[b]) for a, b in selection.KFold(options.k, shuffle=True, random_state=0).split(train)]
    best = min(models, key=lambda candidate: np.mean([compute_test_error(*candidate, *split) for split in inner]))
    return [compute_test_error(*best, train, test)]


def compute_metrics(model, matrix):
    """Return the metrics as `resample` defines them: losses and AUC by fold, and ratios from all test rows pooled."""
    from sklearn import metrics

    observed, predicted = [], []
    for train, test in generate_splits():
        model.fit(matrix[train], y[train])
        observed.append(y[test])
        predicted.append(model.predict_proba(matrix[test])[:, 1] if is_classification else model.predict(matrix[test]))

    def average_over_folds(metric):
        return np.mean(list(map(metric, observed, predicted)))

    def compute_recall(of_positive):
        positive = list(np.unique(frame[options.y].unique())).index(options.positive)
        probabilities = np.concatenate(predicted) if positive else 1 - np.concatenate(predicted)
        is_in_class = (np.concatenate(observed) == positive) == of_positive
        return np.mean((probabilities[is_in_class] > options.threshold) == of_positive)

    scores = {
        "mse": lambda: average_over_folds(metrics.mean_squared_error),
        "mae": lambda: average_over_folds(metrics.mean_absolute_error),
        "r2": lambda: metrics.r2_score(np.concatenate(observed), np.concatenate(predicted)),
        "auc": lambda: average_over_folds(metrics.roc_auc_score),
        "logloss": lambda: average_over_folds(metrics.log_loss),
        "error": lambda: average_over_folds(lambda truth, probabilities: np.mean((probabilities > 0.5) != truth)),
        "sensitivity": lambda: compute_recall(True),
        "specificity": lambda: compute_recall(False),
    }
    return [scores[name]() for name in options.metric.split(",")]


models, prediction_frames = build_candidates(), []
if options.metric:
    results = compute_metrics(*models[0])
else:
    errors = [
        [compute_test_error(*candidate, *split) for candidate in models]
        + (compute_nested_error(models, *split) if options.nested else [])
        for split in generate_splits()
    ]
    results = np.mean(errors, axis=0).tolist()
if options.predictions:
    pd.concat(prediction_frames).sort_index().to_csv(options.predictions)
print(json.dumps(results))
