"""Predictors that are constant within each level of a categorical predictor."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs


def make_shops(rng, shop_count):
    shop = rng.integers(0, shop_count, 20 * shop_count)
    x, size = rng.normal(size=len(shop)), rng.normal(size=shop_count)[shop]
    signal = 0.5 * (x + size + rng.normal(size=shop_count)[shop])
    categorical = {"shop": [f"s{code}" for code in shop], "district": [f"d{code % 3}" for code in shop]}
    responses = {"y": signal + rng.normal(size=len(shop)), "count": rng.poisson(5 * np.exp(signal))}
    return pd.DataFrame({"x": x, "size": size, **categorical, **responses})


@pytest.mark.parametrize("shop_count", [12, 60])
@pytest.mark.parametrize("options", [{"y": "y", "degree": "1..2"}, {"y": "count", "model": "poisson"}])
def test_predictions_for_new_shops_are_invariant_to_column_order(rng, shop_count, options):
    frame = make_shops(rng, shop_count)
    expected, *others = (
        rs.kfold(frame, x=x, group="shop", folds=4, **options).to_frame().estimate.tolist()
        for x in ("x,shop", "size,district,x,shop", "district,shop,size,x")
    )
    assert others == [approx(expected, rel=1e-7)] * 2


def test_shop_level_predictor_is_aliased(rng):
    frame = make_shops(rng, 12)
    for options in ({"y": "y", "x": "size,shop"}, {"formula": "y ~ log(size + 9) + shop"}):
        rows = rs.bootstrap(frame, replicates=50, **options).to_frame()
        assert list(rows.estimate.isna()) == ["size" in term for term in rows.term]


@pytest.mark.parametrize(
    ("formula", "equivalent"),
    [("size + shop:half", "shop:half"), ("district + shop - 1", "shop"), ("blurred + shop", "shop")],
)
def test_equivalent_formulas_give_equal_scores(rng, formula, equivalent):
    frame = make_shops(rng, 12).assign(half=["a", "b"] * 120, blurred=lambda table: table["size"] * table.x / table.x)
    actual, expected = (
        rs.kfold(frame, formula=f"y ~ {terms}", group="shop", folds=4) for terms in (formula, equivalent)
    )
    assert actual.to_frame().estimate[0] == approx(expected.to_frame().estimate[0], rel=1e-7)


def test_predictor_that_is_nested_only_within_each_group(rng):
    frame = pd.concat([make_shops(rng, 12).assign(year=year) for year in (2023, 2024)])
    rows = rs.bootstrap(frame, formula="y ~ size * x + shop * x", by="year", replicates=50).to_frame()
    assert list(rows.estimate.isna()) == ["size" in term for term in rows.term]
