"""Metrics and their spellings, against scikit-learn's functions on the same held-out predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score

import resample_cli as rs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 1)).round(1)
NOISY = X[:, 0] + RNG.normal(size=240)
FRAME = pd.DataFrame({"x": X[:, 0], "fold": np.arange(240) % 4, "amount": 10 + NOISY}).assign(
    event=(NOISY > 0.7).astype(int), grade=np.array(list("abcd"))[np.digitize(NOISY, [-1, -0.6, 0.8])]
)
FOLDS = PredefinedSplit(FRAME.fold)


def run_kfold(y, metric, data=FRAME, **options):
    return rs.kfold(data, y=y, x="x", fold_column="fold", metric=metric, **options)


def get_estimate(*arguments, **options):
    return run_kfold(*arguments, **options).to_dict()["results"][0]["estimate"]


@pytest.mark.parametrize("scorer", ["accuracy", "average_precision", "roc_auc"])
def test_a_mean_over_folds_equals_the_scorer_of_that_name(scorer):
    expected = cross_val_score(LogisticRegression(C=np.inf, tol=1e-10), X, FRAME.event, cv=FOLDS, scoring=scorer)
    assert get_estimate("event", scorer) == pytest.approx(expected.mean())


def test_metrics_of_four_classes_are_macro_averages():
    model, y = LinearDiscriminantAnalysis(), FRAME.grade
    predicted = cross_val_predict(model, X, y, cv=FOLDS)
    assert "b" not in predicted
    expected = {
        "f1_macro": metrics.f1_score(y, predicted, average="macro"),
        "precision": metrics.precision_score(y, predicted, average="macro", zero_division=0),
        "auc": cross_val_score(model, X, y, cv=FOLDS, scoring="roc_auc_ovr").mean(),
    }
    assert {name: get_estimate("grade", name, model=model) for name in expected} == pytest.approx(expected)


def test_mape_is_a_proportion_and_names_a_zero_response():
    scorer = "neg_mean_absolute_percentage_error"
    expected = -cross_val_score(LinearRegression(), X, FRAME.amount, cv=FOLDS, scoring=scorer).mean()
    assert get_estimate("amount", "mape") == pytest.approx(expected)
    with pytest.raises(rs.DataError, match="'amount' is 0 in row 3"):
        run_kfold("amount", "mape", FRAME.assign(amount=FRAME.amount.mask(FRAME.index == 2, 0)))
    with pytest.raises(rs.UsageError, match="Give mape"):
        run_kfold("amount", scorer)


def test_the_calibration_slope_is_that_of_the_pooled_predictions():
    model = LogisticRegression(C=np.inf, tol=1e-10)
    log_odds = cross_val_predict(model, X, FRAME.event, cv=FOLDS, method="decision_function")
    expected = model.fit(log_odds[:, None], FRAME.event).coef_.item()
    assert get_estimate("event", "calibration-slope") == pytest.approx(expected, rel=1e-5)
    predicted = cross_val_predict(LinearRegression(), X, FRAME.amount, cv=FOLDS)
    assert get_estimate("amount", "calibration-slope") == pytest.approx(np.polyfit(predicted, FRAME.amount, 1)[0])


@pytest.mark.parametrize(("y", "deciding_metric"), [("event", "brier"), ("amount", "mse")])
def test_the_calibration_slope_never_ranks_candidates(y, deciding_metric):
    result = run_kfold(y, "calibration-slope", degree="0..3")
    fields = ["selection_metric", "pick", "best"]
    assert result.to_frame()[fields].equals(run_kfold(y, deciding_metric, degree="0..3").to_frame()[fields])
    assert "calibration slope" in repr(result)


def test_a_macro_spelling_is_refused_for_two_classes():
    with pytest.raises(rs.UsageError, match="needs more than two classes"):
        run_kfold("event", "f1_macro")
