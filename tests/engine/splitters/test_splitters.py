"""The splitters against scikit-learn's and R's, the ordering of dates, and conflicting options."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import model_selection as sk

from resample_cli.columns import Column
from resample_cli.engine.sampling.r_random import RRandomState
from tests.support.oracles import AUTO
from tests.support.splitters import make_splitter

SEEDS = st.integers(0, 2**32 - 1)


def make_categorical(values):
    levels, codes = np.unique(values, return_inverse=True)
    return Column("c", codes, tuple(map(str, levels)))


def list_splits(splitter):
    return [
        (list(splits.get_train_rows(fold)), sorted(splits.get_test_rows(np.array([fold]))[0]))
        for splits in splitter.generate_splits()
        for fold in range(splits.fold_count)
    ]


def list_sklearn_splits(splitter, *data):
    return [(sorted(train), sorted(test)) for train, test in splitter.split(*data)]


@given(SEEDS, st.integers(30, 90), st.integers(2, 7), st.sampled_from([0.1, 0.3, 0.5, 12]))
def test_same_splits_as_scikit_learn(seed, row_count, fold_count, holdout):
    x = np.zeros(row_count)
    strata = np.random.default_rng(seed).permutation(np.arange(row_count) % 4 % 3)
    groups = np.arange(row_count) % 11
    kfold = {"method": "kfold", "row_count": row_count, "fold_count": fold_count, "seed": seed}
    validate = {"method": "validate", "row_count": row_count, "holdout": holdout, "seed": seed, "repeats": 3}
    repeated = {"n_splits": fold_count, "n_repeats": 2, "random_state": seed}
    shuffled = {"n_splits": 3, "test_size": holdout, "random_state": seed}
    assert list_splits(make_splitter(**kfold, repeats=2)) == list_sklearn_splits(sk.RepeatedKFold(**repeated), x)
    assert list_splits(make_splitter(**kfold, repeats=2, stratify=make_categorical(strata))) == list_sklearn_splits(
        sk.RepeatedStratifiedKFold(**repeated), x, strata
    )
    assert list_splits(make_splitter(**validate)) == list_sklearn_splits(sk.ShuffleSplit(**shuffled), x)
    assert list_splits(make_splitter(**validate, stratify=make_categorical(strata))) == list_sklearn_splits(
        sk.StratifiedShuffleSplit(**shuffled), x, strata
    )
    assert list_splits(make_splitter(**kfold, group=make_categorical(groups))) == list_sklearn_splits(
        sk.GroupKFold(fold_count, shuffle=True, random_state=seed), x, x, groups
    )
    assert list_splits(make_splitter(**kfold, time=Column("t", np.arange(row_count)), gap=2)) == list_sklearn_splits(
        sk.TimeSeriesSplit(fold_count, gap=2), x
    )


@given(SEEDS, st.sampled_from(["validate", "loocv", "kfold"]), st.booleans(), st.booleans())
def test_no_row_or_group_is_on_both_sides(seed, method, is_grouped, is_stratified):
    rng = np.random.default_rng(seed)
    groups = np.append(np.arange(8), rng.geometric(0.2, 60)) if is_grouped else np.arange(68)
    strata = make_categorical(rng.integers(0, 3, 68)) if is_stratified else None
    pairs = list_splits(
        make_splitter(method, 68, 5, seed=seed, group=make_categorical(groups) if is_grouped else None, stratify=strata)
    )
    for train, test in pairs:
        assert train and test and sorted(train + test) == list(range(68))
        assert not set(groups[train]) & set(groups[test])
    if method != "validate":
        assert sorted(row for _, test in pairs for row in test) == list(range(68))
    assert len(pairs) == {"validate": 1, "kfold": 5, "loocv": len(set(groups))}[method]


@given(SEEDS, st.sampled_from(["validate", "kfold"]), st.integers(0, 2))
def test_training_times_precede_test_times(seed, method, gap):
    times = np.random.default_rng(seed).permutation(np.arange(90) // 3)
    for train, test in list_splits(make_splitter(method, 90, 4, time=Column("t", times), gap=gap)):
        assert times[train].max() + gap + 1 == times[test].min()
        assert len(test) == np.isin(times, times[test]).sum()
        assert len(train) == (times <= times[train].max()).sum()


@pytest.mark.parametrize("method", ["validate", "kfold"])
def test_groups_and_strata_together_keep_proportions(rng, method):
    groups = np.repeat(np.arange(200), rng.integers(1, 8, 200))
    rare = groups % 10 == 0
    pairs = list_splits(
        make_splitter(method, len(groups), 5, 0.25, 2, group=make_categorical(groups), stratify=make_categorical(rare))
    )
    for _, test in pairs:
        assert rare[test].mean() == approx(rare.mean(), abs=0.02)
        assert len(test) / len(groups) == approx(0.25 if method == "validate" else 0.2, abs=0.02)
    assert pairs[: len(pairs) // 2] != pairs[len(pairs) // 2 :]


def test_random_state_matches_r():
    """Printed by R 4.2 after set.seed(42), in this order."""
    random_state = RRandomState(42)
    assert list(random_state.sample_without_replacement(10, 10) + 1) == [1, 5, 10, 8, 2, 4, 6, 9, 7, 3]
    assert list(random_state.sample_with_replacement(100_000, 4) + 1) == [47128, 16740, 61605, 73236]
    assert list(random_state.sample_without_replacement(65_538, 5) + 1) == [9091, 62041, 33700, 59359, 54789]
    assert list(random_state.sample_without_replacement(20_000_000, 3) + 1) == [13881250, 16962874, 1547422]


def test_fold_column(cli, rng):
    cli.save(x=rng.normal(size=30), y=rng.normal(size=30), part=np.tile([10, 2, 1], 10))
    pairs = cli.predictions("kfold d.csv --y y --x . --fold-column part")
    assert list(pairs.fold) == [3, 2, 1] * 10


@pytest.mark.simulation
@pytest.mark.parametrize(
    "date_format",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y%m%d",
        "%Y/%m/%d %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%d-%b-%y",
        "%d%m%Y",
        "%d/%m/%y %I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_sort_chronologically(cli, rng, date_format):
    days = rng.permutation(60) * 11
    dates = (pd.Timestamp("2022-11-01 15:00") + pd.to_timedelta(days, "D")).strftime(date_format)
    cli.save(x=rng.normal(size=60), y=rng.normal(size=60), day=days, date=dates)
    line = "kfold d.csv --y y --x x -k 4 --time"
    assert cli.rows(f"{line} date") == cli.rows(f"{line} day")


def test_ambiguous_day_and_month_need_a_date_format(cli, rng):
    dates = [f"{day:02}/{month:02}/2024" for month in range(1, 5) for day in range(1, 9)]
    cli.save(x=rng.normal(size=32), y=rng.normal(size=32), date=dates, order=range(32))
    line = "kfold d.csv --y y --x x -k 3 --time"
    cli.refuses(f"{line} date", 1, "'date'", "day or the month", "--date-format")
    assert cli.rows(f"{line} date --date-format %d/%m/%Y") == cli.rows(f"{line} order")
    cli.save(x=range(4), y=range(4), date=["2024-01-01", "2024-01-02", "soon", "2024-01-04"])
    cli.refuses(f"{line} date", 1, "Line 4", "'soon'")


@pytest.mark.parametrize(
    ("dates", "word"),
    [
        ([f"01-Jan-{year % 100:02}" for year in range(1960, 2020)], "century"),
        ([f"21-{month:02}-{day}" for month in (1, 3, 5) for day in (13, 20, 27)], "year first"),
        ([f"{month} {day}" for month in ("Jan", "Feb") for day in (11, 20, 27)], "--date-format"),
    ],
)
def test_dates_that_could_be_misordered_are_refused(cli, dates, word):
    cli.save(x=range(len(dates)), y=range(len(dates)), date=dates)
    cli.refuses("validate d.csv --y y --x x --time date", 1, word)
    cli.refuses("validate d.csv --y y --x x --time date --date-format %Q", 2, "--date-format")


@pytest.mark.parametrize("date_format", ["{1:02}.{0}", "{0}Q{1}", "{0}-{1:02}"])
def test_months_and_quarters(cli, date_format):
    cli.save(
        x=range(12),
        y=range(12),
        date=[date_format.format(year, part) for year in (2021, 2022, 2023) for part in (1, 2, 3, 4)],
    )
    assert list(cli.predictions("validate d.csv --y y --x x --time date --holdout 3").row) == [10, 11, 12]


def test_cv_with_time_says_why_loocv_is_absent(cli):
    report = cli.json(f"cv {AUTO} --time year -k 3")
    assert [row["method"] for row in report["results"]] == ["validate", "kfold"]
    assert "LOOCV" in report["warnings"][0]


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("kfold --time year --group origin", "--group"),
        ("kfold --time year --repeats 2", "--repeats"),
        ("kfold --gap 1", "--time"),
        ("kfold --fold-column origin -k 3", "-k"),
        ("kfold --fold-column origin --stratify year", "--stratify"),
        ("kfold --rng r --group origin", "--rng r"),
        ("kfold -k 1", "at least 2"),
        ("kfold --level 0.9", "--interval"),
        ("kfold --interval --group origin", "independent"),
        ("kfold --interval --metric r2", "row losses"),
        ("kfold --nested", "several candidates"),
        ("kfold --neighbors 3", "knn"),
        ("kfold --model knn --degree 2", "--degree"),
        ("kfold --model linear,lda", "classes"),
        ("kfold --metric auc", "--categorical"),
        ("kfold --categorical origin", "isn't used"),
        ("kfold --sheet 2", "--sheet"),
        ("loocv --repeats 2", "--repeats"),
        ("loocv --stratify origin", "--stratify"),
        ("loocv --time year", "future"),
        ("loocv -k 5", "-k"),
        ("validate --fold-column origin", "kfold"),
        ("validate --holdout 1.5", "--holdout"),
        ("bootstrap --stat mean", "--x"),
        ("bootstrap --stat cor --degree 2", "--degree"),
        ("bootstrap --block 5 --group year", "--block"),
        ("bootstrap --rng r --by origin", "--rng r"),
        ("bootstrap --level 95", "0.95"),
        ("bootstrap --stat quantile:90", "quantile:0.9"),
    ],
)
def test_no_option_is_ignored(cli, line, word):
    cli.refuses(f"{line} {AUTO}", 2, word)
