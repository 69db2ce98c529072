"""Warnings that name the cause: separation, and a group that is also a predictor."""

import numpy as np
import pandas as pd
import pytest

import resample_cli as rs


@pytest.fixture
def frame(rng):
    x = rng.normal(size=300)
    frame = pd.DataFrame({"x": x, "z": rng.normal(size=300), "y": x + rng.normal(size=300) > 0})
    is_rare = frame.y & (frame.y.cumsum() <= 4)
    return frame.assign(dept=np.where(is_rare, "legal", rng.choice(["sales", "it"], 300)), flag=is_rare * 1)


def get_warnings(frame, **options):
    return rs.kfold(frame, **{"y": "y"} | options).to_dict()["warnings"]


@pytest.mark.parametrize(("column", "condition"), [("dept", "'dept' = 'legal'"), ("flag", "'flag' > 0")])
def test_a_rare_level_is_named_with_its_rows(frame, column, condition):
    [warning] = get_warnings(frame, x=["x", column], degree=1)
    assert f"where {condition} (4 rows)" in warning and "leak" not in warning


@pytest.mark.parametrize(
    "make_leak", [lambda frame: frame.y * 9 + frame.z, lambda frame: frame.y.map({True: "a", False: "b"})]
)
def test_a_column_that_decides_every_row_is_named_as_a_possible_leak(frame, make_leak):
    [warning] = get_warnings(frame.assign(refund=make_leak(frame)), x="x,refund")
    assert "follows from 'refund' alone" in warning and "leak" in warning


def test_joint_separation_names_the_predictors_once_for_all_splits(frame):
    [warning] = get_warnings(frame.assign(y=frame.x + frame.z > 0), x="x,z")
    assert "300 of 300 rows, by 'x' and 'z'" in warning


def test_a_level_with_only_zero_counts_is_named(frame, rng):
    counts = np.where(frame.flag, 0, rng.poisson(5, 300))
    [warning] = get_warnings(frame.assign(y=counts), x="x,dept", model="poisson")
    assert "'dept' = 'legal' (4 rows)" in warning


def test_a_group_that_is_also_a_predictor_is_named_as_the_cause(rng):
    shop = np.arange(400) % 20
    data = {"shop": [f"s{index}" for index in shop], "y": 3 * rng.normal(size=20)[shop] + rng.normal(size=400)}
    result = rs.kfold(data, y="y", x="shop", group="shop")
    text = " ".join(repr(result).split())
    assert "'shop' can't help" in text and "noisy" not in text
    assert "both `group` and a predictor" in result.to_dict()["warnings"][0].replace("--group", "`group`")
