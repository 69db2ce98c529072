"""Cross-validation on a cluster, against the same splits in memory."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

import resample_cli as rs
from resample_cli.engine.numerics.hashing import permute_indices
from tests.support.clusters import (
    ROW_COUNT,
    assert_documents_close,
    assert_matches_in_memory,
    assert_same_error_as_in_memory,
    make_table,
    write_csv_partitions,
)

PREDEFINED_FOLDS = {"fold_column": "fold"}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return write_csv_partitions(tmp_path_factory.mktemp("table"), make_table())


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("loocv", {"y": "y", "x": "x", "degree": "0..6"}),
        ("loocv", {"y": "y", "x": "x,z,label", "weights": "w", "metric": "r2,mae,rmse"}),
        ("loocv", {"y": "y", "x": "x,z", "degree": "1..2", "group": "site", "metric": "mse,r2"}),
        ("loocv", {"formula": ["y ~ log(x) * label + z", "y ~ poly(x, 1..3) * label", "y ~ z - 1 + offset(x)"]}),
        ("kfold", {"y": "y", "x": "x", "degree": "1..10", **PREDEFINED_FOLDS}),
        ("kfold", {"y": "y", "x": "x,z,label", "weights": "w", "metric": "r2,mae,rmse", **PREDEFINED_FOLDS}),
        ("kfold", {"formula": "log(y) ~ C(count) + count:z + I(x^2)", **PREDEFINED_FOLDS}),
        ("kfold", {"y": "y", "x": "x,z,label,w", "model": "linear,ridge,lasso,forward", **PREDEFINED_FOLDS}),
        ("kfold", {"formula": "y ~ poly(x, 3) + z", "model": "lasso", "weights": "w", **PREDEFINED_FOLDS}),
        ("kfold", {"y": "c", "x": "x,z,label", "degree": "1..2", "metric": "logloss,error,brier", **PREDEFINED_FOLDS}),
        ("kfold", {"y": "c", "x": "z", "weights": "w", "positive": "no", "threshold": 0.3, **PREDEFINED_FOLDS}),
        ("kfold", {"y": "label", "x": "z,y", "model": "logistic", "metric": "logloss", **PREDEFINED_FOLDS}),
        ("kfold", {"formula": "count ~ z + label + offset(log(x))", "model": "poisson", **PREDEFINED_FOLDS}),
        (
            "kfold",
            {
                "y": "c",
                "x": "x,z,label",
                "model": "lasso,ridge",
                "penalty": "0.1,0.003",
                "metric": "logloss",
                **PREDEFINED_FOLDS,
            },
        ),
    ],
)
@pytest.mark.cluster
def test_given_splits_give_the_answer_in_memory(client, data_directory, command, options):
    assert_matches_in_memory(client, command, data_directory, **options)


def _far_row(frame):
    frame.loc[4000, "x"] = 1e7


def _offset(frame):
    frame["x"] += 1.7e9
    frame["y"] += 1e12


def _long_tail(frame):
    frame["x"] **= 5


def _rare_value(frame):
    frame["x"] = (frame["x"] > 1) * 1.0
    frame.loc[[777, 4999], "x"] = [0.25, 0.5]


def _rare_labels(frame):
    frame.loc[[5, 5001], "label"] = ["only once", "once more"]


def _exact(frame):
    frame["x"] = frame["x"].round(1)
    frame["y"] = 3 + frame["x"] ** 2


def _copy(frame):
    frame["z"] = 2 * frame["x"]


def _always_trains(frame):
    frame.loc[:3000, "fold"] = -1


@pytest.mark.parametrize("change", [_far_row, _offset, _long_tail, _rare_value, _rare_labels, _copy, _always_trains])
@pytest.mark.parametrize(("command", "splits"), [("loocv", {}), ("kfold", PREDEFINED_FOLDS)])
@pytest.mark.cluster
def test_hard_data_for_least_squares(client, tmp_path, change, command, splits):
    change(frame := make_table(1))
    x = "x" if change in (_far_row, _long_tail, _rare_value) else "x,z,label"
    assert_matches_in_memory(
        client, command, write_csv_partitions(tmp_path, frame), y="y", x=x, degree="1..5", **splits
    )


@pytest.mark.parametrize("change", [_far_row, _offset, _rare_labels, _copy])
@pytest.mark.cluster
def test_hard_data_for_paths(client, tmp_path, change):
    change(frame := make_table(2))
    options = {"model": "ridge,lasso,forward", "penalty": "0.3,0.001", "degree": 2}
    assert_matches_in_memory(
        client, "kfold", write_csv_partitions(tmp_path, frame), y="y", x="x,z,label", **options, **PREDEFINED_FOLDS
    )


def _separated_label(frame):
    frame.loc[frame["label"] == "d", ["c", "count"]] = ["no", 0]


def _separated_but_for_one_row(frame):
    _separated_label(frame)
    frame.loc[frame.index[frame["label"] == "d"][0], ["c", "count"]] = ["yes", 2]


def _very_far_row(frame):
    frame.loc[4000, ["z", "c"]] = [1e12, "yes"]


@pytest.mark.parametrize("change", [_separated_label, _separated_but_for_one_row, _very_far_row, _rare_labels])
@pytest.mark.cluster
def test_hard_data_for_logistic_regression(client, tmp_path, change):
    change(frame := make_table(3))
    assert_matches_in_memory(
        client,
        "kfold",
        write_csv_partitions(tmp_path, frame),
        y="c",
        x="z,label",
        metric="brier,logloss",
        **PREDEFINED_FOLDS,
    )


@pytest.mark.cluster
def test_a_rare_label_that_separates_one_of_four_classes(client, tmp_path):
    frame = make_table(3)
    frame["site"] = np.where(np.arange(ROW_COUNT) % 700, "old", "new")
    frame.loc[frame["site"] == "new", "label"] = "b"
    options = {"y": "label", "x": "z,site", "model": "logistic", "metric": "brier"}
    assert_matches_in_memory(client, "kfold", write_csv_partitions(tmp_path, frame), **options, **PREDEFINED_FOLDS)


@pytest.mark.cluster
def test_too_many_columns_are_counted_in_all_files(client, tmp_path):
    frame = make_table().assign(label=np.char.add("l", (np.arange(ROW_COUNT) // 2).astype(str)))
    assert "3,000, over the limit" in assert_same_error_as_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, frame), y="y", x="label"
    )


@pytest.mark.cluster
def test_counts_that_a_label_never_has(client, tmp_path):
    _separated_label(frame := make_table(3))
    assert_matches_in_memory(
        client,
        "kfold",
        write_csv_partitions(tmp_path, frame),
        y="count",
        x="z,label",
        model="poisson",
        **PREDEFINED_FOLDS,
    )


@pytest.mark.parametrize("groups", [500, ROW_COUNT])
@pytest.mark.cluster
def test_many_groups_left_out_in_turn(client, tmp_path, groups):
    _rare_labels(frame := make_table())
    frame["site"] = np.random.default_rng(0).permutation(ROW_COUNT) % groups
    assert_matches_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, frame), y="y", x="x,label", degree="1..2", group="site"
    )


@pytest.mark.cluster
def test_a_predictor_with_many_labels(client, tmp_path):
    frame = make_table().assign(label=np.char.add("l", (np.arange(ROW_COUNT) ** 2 % 211).astype(str)))
    frame.loc[77, "label"] = "once"
    for command, splits in (("loocv", {}), ("kfold", PREDEFINED_FOLDS)):
        assert_matches_in_memory(client, command, write_csv_partitions(tmp_path, frame), y="y", x="x,label", **splits)


@pytest.mark.cluster
def test_a_few_rows_are_fitted_as_in_memory(client, tmp_path):
    assert_matches_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, make_table(rows=30)), y="y", x="x", degree="1..3"
    )


@pytest.mark.cluster
def test_an_undefined_term_names_its_file_and_line(client, tmp_path):
    frame = make_table()
    frame.loc[5998, "x"] = 0
    assert "line 2,735 of" in assert_same_error_as_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, frame), formula="y ~ log(x)"
    )


@pytest.mark.parametrize("rows", [ROW_COUNT, 100])
@pytest.mark.cluster
def test_random_folds_are_those_of_the_hash(client, tmp_path, rows):
    frame = make_table(rows=rows)
    frame["fold"] = permute_indices(np.arange(rows), rows, (7, 0)) % 5
    options = {"y": "y", "x": "x", "degree": "1..3"}
    ours = rs.kfold(write_csv_partitions(tmp_path, frame), folds=5, seed=7, dask=client, **options).to_frame()
    theirs = rs.kfold(frame, **PREDEFINED_FOLDS, **options).to_frame()
    for field in ("estimate", "se", "folds"):
        assert_documents_close(ours[field].tolist(), theirs[field].tolist())


@pytest.mark.cluster
def test_a_validation_set_has_the_size_asked_for(client, data_directory):
    frame = make_table()
    frame["fold"] = (permute_indices(np.arange(ROW_COUNT), ROW_COUNT, (0, 0)) < 777) - 1
    ours = rs.validate(data_directory, y="y", x="x", holdout=777, dask=client).to_dict()
    theirs = rs.kfold(frame, y="y", x="x", **PREDEFINED_FOLDS).to_dict()
    assert ours["data"]["scored"] == 777
    for field in ("estimate", "se"):
        assert_documents_close(ours["results"][0][field], theirs["results"][0][field])


@pytest.mark.parametrize(("groups", "rows"), [(24, ROW_COUNT), (30_000, 90_000)])
@pytest.mark.parametrize("command", ["kfold", "validate"])
@pytest.mark.cluster
def test_no_group_is_in_two_folds(client, tmp_path, command, groups, rows):
    """Each group has one y, which its own rows would predict only if they were in the training set too."""
    rng = np.random.default_rng(4)
    frame = make_table(rows=rows)
    frame["site"] = rng.permutation(rows) % groups
    frame["label"] = np.where(frame["site"] < 24, frame["site"], -1)
    frame["y"] = np.where(frame["site"] < 24, 1 - 2 * (frame["site"] % 2), 0) * 100.0
    options = {"y": "y", "x": "label", "categorical": "label", "dask": client}
    result = getattr(rs, command)(write_csv_partitions(tmp_path, frame), group="site", **options).to_dict()
    assert result["results"][0]["estimate"] > 0.95 * result["baseline"]


@pytest.mark.cluster
def test_cv_and_repeats_agree_with_loocv(client, data_directory):
    rows = rs.cv(data_directory, y="y", x="x,z", repeats=3, dask=client).to_frame().set_index("method")
    assert rows.estimate.to_numpy() == pytest.approx(rows.estimate["loocv"], rel=0.03)
    assert len(set(rows.repeats["kfold"])) == 3


@given(st.integers(2, 5_000), st.integers(0, 2**32 - 1))
def test_the_hash_is_one_to_one(count, seed):
    assert sorted(permute_indices(np.arange(count), count, (seed, 0))) == list(range(count))


@pytest.mark.parametrize("lag", [1, 10, 1000])
def test_a_rows_fold_says_nothing_of_a_later_ones(lag):
    folds = permute_indices(np.arange(10**6), 10**6, (0, 0)) % 10
    pairs = np.bincount(folds[:-lag] * 10 + folds[lag:]).reshape(10, 10)
    assert chi2_contingency(pairs).pvalue > 1e-3


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("kfold", {"y": "y", "x": "x", "time": "z"}, "time"),
        ("kfold", {"y": "y", "x": "x", "stratify": "c"}, "stratify"),
        ("kfold", {"y": "y", "x": "x", "predictions": True}, "as many as the rows"),
        ("kfold", {"y": "y", "x": "x", "model": "knn"}, "model knn"),
        ("kfold", {"y": "c", "x": "x", "metric": "auc"}, "auc"),
        ("kfold", {"formula": "y ~ ns(x, 3)"}, "knots"),
        ("loocv", {"y": "y", "x": "x", "model": "ridge"}, "use kfold"),
        ("predict", {"y": "y", "x": "x"}, "all rows at once"),
        ("permute", {"x": "y", "diff": "c"}, "all rows at once"),
    ],
)
def test_what_isnt_covered_is_refused_before_anything_is_opened(command, options, words):
    with pytest.raises(rs.UsageError, match=words):
        getattr(rs, command)("no such file.csv", dask="local", **options)
