"""Nested cross-validation: --nested and --interval."""

from collections import Counter
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RepeatedKFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from tests.support.oracles import AUTO


@pytest.mark.parametrize(
    ("option", "splitter"),
    [
        ("", KFold(4, shuffle=True, random_state=0)),
        ("--group g", GroupKFold(4, shuffle=True, random_state=0)),
        ("--time t", TimeSeriesSplit(4)),
    ],
)
def test_nested_equals_a_grid_search_in_each_fold(cli, rng, option, splitter):
    x, groups = rng.uniform(-1, 1, (150, 1)), rng.integers(0, 20, 150)
    y = x[:, 0] + 0.4 * x[:, 0] ** 2 + rng.normal(size=150) / 2
    cli.save(x=x[:, 0], y=y, g=groups, t=range(150))
    model = make_pipeline(PolynomialFeatures(), LinearRegression())
    errors, selection_counts = [], Counter()
    for train, test in splitter.split(x, y, groups if "group" in option else None):
        search = GridSearchCV(
            model, {"polynomialfeatures__degree": [1, 2, 3]}, cv=splitter, scoring="neg_mean_squared_error"
        )
        search.fit(x[train], y[train], groups=groups[train] if "group" in option else None)
        errors.append(-search.score(x[test], y[test]))
        selection_counts[search.best_index_] += 1
    *rows, nested = cli.rows(f"kfold d.csv --y y --x x --degree 1..3 -k 4 --nested --select best {option}")
    assert (nested["method"], nested["folds"]) == ("nested", approx(errors))
    assert [row["chosen"] for row in rows] == [selection_counts[index] for index in range(3)]


@pytest.mark.parametrize("row_count", [2400, 392], ids=["from Gram blocks", "from predictions"])
def test_interval_equals_the_papers_algorithm(cli, rng, row_count):
    auto, k, repeats = pd.read_csv("auto.csv"), 5, 30
    x, y = np.resize(auto.horsepower, row_count), np.resize(auto.mpg, row_count) + rng.normal(size=row_count)
    cli.save(x=x, y=y)

    def compute_losses(train, test):
        return (y[test] - np.polyval(np.polyfit(x[train], y[train], 2), x[test])) ** 2

    folds = [test for _, test in RepeatedKFold(n_splits=k, n_repeats=repeats, random_state=0).split(x)]
    inner, outer, squared_errors = [], [], []
    for index, test in enumerate(folds):
        others = [fold for fold in folds[index // k * k :][:k] if fold is not test]
        train = np.concatenate(others)
        inner.append(np.concatenate([compute_losses(np.setdiff1d(train, fold), fold) for fold in others]).mean())
        outer.append(compute_losses(train, test))
        squared_errors.append((inner[-1] - outer[-1].mean()) ** 2 - outer[-1].var(ddof=1) / len(test))
    outer = np.concatenate(outer).reshape(repeats, -1)
    naive_se = np.sqrt(outer.var(axis=1, ddof=1).mean() / len(y))
    se = np.clip(np.sqrt(max(np.mean(squared_errors), 0) * (k - 1) / k), naive_se, naive_se * k**0.5)
    center = np.mean(inner) - (1 + (k - 2) / k) * (np.mean(inner) - outer.mean())
    half_width = se * NormalDist().inv_cdf(0.95)
    [row] = cli.rows(f"kfold d.csv --y y --x x --degree 2 -k {k} --interval --repeats {repeats} --level 0.9")
    assert (row["ci_low"], row["ci_high"]) == approx((center - half_width, center + half_width), rel=1e-9)


def test_interval_inflates_the_se_when_rows_are_few(cli, rng):
    cli.save(y=rng.normal(size=40), **{f"x{index}": rng.normal(size=40) for index in range(20)})
    line = "kfold d.csv --y y --x . --repeats 50"
    predictions = cli.predictions(line)
    naive_se = np.sqrt(
        ((predictions.observed - predictions.predicted) ** 2).groupby(predictions["repeat"]).var().mean() / 40
    )
    assert 1.05 * naive_se < cli.values(f"{line} --interval", "ci_se")[0] <= 10**0.5 * naive_se


def test_nested_and_interval_together_for_classes(cli):
    line = "cv auto.csv --y origin --x weight,mpg --model lda,knn -k 4 --nested --interval --repeats 2"
    rows = cli.rows(line)
    assert len({tuple(row) for row in rows}) == 1
    assert sum(row["chosen"] or 0 for row in rows) == 8
    assert all(0 < row["ci_low"] < row["estimate"] < row["ci_high"] < 1 for row in rows if row["method"] == "kfold")
    assert "Nested CV puts" in cli(line).out


def test_nested_with_as_many_folds_as_groups(cli):
    assert sum(cli.values(f"kfold {AUTO} --degree 1,2 --group origin -k 3 --nested", "chosen")[:2]) == 3
