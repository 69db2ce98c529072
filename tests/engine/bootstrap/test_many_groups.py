"""Groups of one size are drawn together, and each still gets the result that it would get alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import resample_cli as rs
from resample_cli import progress
from resample_cli.engine.bootstrap import groups
from resample_cli.engine.design_matrix.coefficient_transform import CoefficientTransform
from resample_cli.engine.statistics.moments import MomentStatistic
from resample_cli.errors import DataError


def make_groups(rng, sizes):
    site = np.repeat(np.arange(len(sizes)), sizes)
    x, y, w = rng.lognormal(size=(3, len(site)))
    frame = pd.DataFrame({"site": site, "x": x * 10.0 ** (site % 3), "y": y + 1e4 * (site % 2), "w": w})
    return frame.assign(arm=np.arange(len(site)) % 2, tied=rng.poisson(2, len(site)))


def get_results(frame, **options):
    return rs.bootstrap(frame, **{"x": "x", "replicates": 100, **options}).to_dict()["results"]


def assert_matches_separate_runs(frame, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "_PROGRESS_STEPS", 1)
        stacked = get_results(frame, by="site", **options)
    separate = [
        row for _, group_frame in frame.groupby("site") for row in get_results(group_frame, by="site", **options)
    ]
    actual, expected = pd.DataFrame(stacked), pd.DataFrame(separate)
    pd.testing.assert_series_equal(actual.pop("p_value"), expected.pop("p_value"), atol=2e-6)  # found by a search
    for table in (actual, expected):  # these depend on the other groups
        table["note"] = table.pop("note").replace(r"row \d+", "row", regex=True)
        del table["p_adjusted"]
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.simulation
@pytest.mark.parametrize("ci", ["auto", "bca", "studentized"])
@pytest.mark.parametrize("weights", [None, "w"])
@settings(max_examples=4)
@given(st.integers(0, 10**6), st.integers(5, 40))
def test_stacked_groups_match_separate_runs(ci, weights, seed, size):
    frame = make_groups(np.random.default_rng(seed), [size, 12, size, size, 12, 50])
    assert_matches_separate_runs(frame, y="y", stat="mean,median,sd,var,cov,cor,ratio,alpha", ci=ci, weights=weights)


@pytest.mark.parametrize(
    "options",
    [
        {"stat": "median,quantile:0.8"},
        {"y": "y"},
        {"stat": "mean,sd", "diff": "arm"},
        {"diff": "arm", "relative": True},
        {"x": "tied,arm", "stat": "mean,sd"},
        {"stratify": "stratum"},
    ],
)
def test_stacked_groups_match_separate_runs_with_other_options(rng, options):
    frame = make_groups(rng, [30, 30, 24, 30, 24])
    assert_matches_separate_runs(frame.assign(stratum=frame.groupby(["site", "arm"]).ngroup()), **options)


def test_a_degenerate_group_does_not_affect_the_others(rng):
    frame = make_groups(rng, [15] * 4)
    frame.loc[frame.site == 1, "x"] = 3.0
    frame.loc[30, "x"] = 1e12
    assert_matches_separate_runs(frame, y="y", stat="sd,cor,alpha")


def test_many_groups_are_stacked_and_their_intervals_cover(rng, monkeypatch):
    extracted, extract_member = [], MomentStatistic.extract_member
    monkeypatch.setattr(
        MomentStatistic, "extract_member", lambda self, index: extracted.append(index) or extract_member(self, index)
    )
    x = rng.normal(size=(2000, 20))
    table = pd.DataFrame(
        get_results({"x": x.ravel(), "site": np.repeat(np.arange(2000), 20)}, by="site", replicates=1000)
    )
    assert len(extracted) == 2000
    assert table.estimate.to_numpy() == approx(x.mean(axis=1))
    assert table.formula_se.to_numpy() == approx(stats.sem(x, axis=1))
    assert ((table.ci_low < 0) & (table.ci_high > 0)).mean() == approx(0.95, abs=0.015)


def test_the_saved_replicates_of_like_groups_are_independent(rng, tmp_path):
    frame = pd.DataFrame({"x": np.tile(rng.lognormal(size=30), 3), "site": np.repeat(list("abc"), 30)})
    rs.bootstrap(frame, x="x", stat="mean,sd", by="site", replicates=4000, save_replicates=tmp_path / "saved.csv")
    correlations = pd.read_csv(tmp_path / "saved.csv").corr().to_numpy()
    same_group = np.kron(np.eye(3), np.ones((2, 2))) > 0
    assert np.abs(correlations[~same_group]).max() < 0.06
    assert correlations[same_group].min() > 0.5


def test_progress_moves_through_the_groups(rng):
    fractions = []

    def mean(frame):
        fractions.append(progress.get_completed_fraction())
        return frame.x.mean()

    get_results(make_groups(rng, [10] * 64), stat=mean, by="site", replicates=2, ci="percentile")
    assert fractions == sorted(fractions)
    assert np.diff([0, *fractions, 1]).max() < 0.1


@pytest.mark.parametrize("y", [np.arange(10.0), np.array(list("ab") * 5)])
def test_too_many_columns_are_refused_without_relating_them(rng, monkeypatch, y):
    monkeypatch.delattr(CoefficientTransform, "_reduce_vector")
    with pytest.raises(DataError, match="10 rows can't determine 41 coefficients"):
        rs.bootstrap({"y": y, **{f"x{index}": rng.normal(size=10) for index in range(40)}}, y="y", x=".")


@pytest.mark.parametrize("command", ["bootstrap", "permute"])
def test_a_group_whose_squares_underflow_has_no_correlation(cli, rng, command):
    x, y = rng.normal(size=(2, 40))
    cli.save(site=np.repeat(["plain", "tiny"], 20), x=x * np.repeat([1, 1e-200], 20), y=y)
    plain, tiny = cli.rows(f"{command} d.csv --stat cor --x x --y y --by site -B 100")
    assert plain["estimate"] == approx(stats.pearsonr(x[:20], y[:20]).statistic)
    assert tiny["estimate"] is None and "'x' varies too little" in tiny["note"]
