"""A table is read on a cluster as it is in memory, however it is partitioned."""

import gzip

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import resample_cli as rs
from resample_cli.io.partitions.files import MAX_SPAN_ROWS
from tests.support.clusters import (
    ROW_COUNT,
    assert_documents_close,
    assert_matches_in_memory,
    assert_same_error_as_in_memory,
    make_table,
    write_csv_partitions,
)

pytestmark = pytest.mark.cluster

MODEL_OPTIONS = {"y": "y", "x": "x,label"}


def _add_missing_values(frame):
    frame["x"] = frame["x"].astype(object)
    frame.loc[[3, 4000, 5999], "x"] = ["NA", "", "?"]
    frame.loc[[7, 5000], "label"] = ["NA", ""]
    frame.loc[3, "label"] = "lost with its row"


def _make_early_levels_numeric(frame):
    frame["label"] = np.where(np.arange(ROW_COUNT) < 2000, (frame["fold"] % 2).astype(str), frame["label"])


def _vary_boolean_spellings(frame):
    frame["label"] = np.where(np.arange(ROW_COUNT) < 2000, "TRUE", np.where(frame["z"] > 0, "true", "False"))


def _add_late_thousands_separator(frame):
    frame["x"] = [f"{value:.3f}" for value in 1 + frame["x"]]
    frame.loc[5998:, "x"] = ["1.234,5", "2,5"]


def _format_as_currency(frame):
    frame["x"] = [f"${1000 * value:,.2f}" for value in frame["x"]]


def _add_flags(frame):
    frame["x"] = [f"{value:.2f}" + ("*" if row == 5000 else "") for row, value in enumerate(frame["x"])]


def _add_case_variant(frame):
    frame["label"] = np.where(np.arange(ROW_COUNT) == 0, "PARIS", np.where(frame["z"] > 0, "Paris", "Lyon"))


def _zero_first_file_weights(frame):
    frame.loc[:2000, "w"] = 0


@pytest.mark.parametrize("padding", ["", "p" * 100], ids=["small", "in blocks"])
@pytest.mark.parametrize(
    "change",
    [
        _add_missing_values,
        _make_early_levels_numeric,
        _vary_boolean_spellings,
        _add_late_thousands_separator,
        _format_as_currency,
        _add_flags,
        _add_case_variant,
        _zero_first_file_weights,
    ],
)
def test_column_types_are_inferred_for_the_whole_table(client, tmp_path, change, padding):
    change(frame := make_table()[["x", "z", "y", "label", "fold", "w"]].assign(padding=padding))
    assert_matches_in_memory(client, "loocv", write_csv_partitions(tmp_path, frame), weights="w", **MODEL_OPTIONS)


def test_a_file_of_integers_takes_the_other_files_decimal_comma(client, tmp_path):
    frame = make_table().round(3).assign(padding="p" * 100)
    frame.loc[:1153, ["x", "z", "y", "w"]] = frame.round()
    assert_matches_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, frame, sep=";", decimal=",", float_format="%g"), **MODEL_OPTIONS
    )


@pytest.mark.parametrize("padding", ["", "p" * 100], ids=["small", "in blocks"])
@pytest.mark.parametrize("cell", ["12..5", "inf", "1e99", "12 kg"])
def test_an_invalid_cell_in_the_last_file(client, tmp_path, cell, padding):
    frame = make_table()[["x", "y", "label"]].astype(object).assign(padding=padding)
    frame.loc[5990, "x"] = cell
    assert "002.csv: Line 2,727, column 'x'" in assert_same_error_as_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, frame), **MODEL_OPTIONS
    )


def test_a_file_that_lacks_a_column(client, tmp_path):
    make_table(rows=10).drop(columns="label").to_csv(
        write_csv_partitions(tmp_path, make_table()) / "last.csv", index=False
    )
    assert "last.csv: It has no column 'label'" in assert_same_error_as_in_memory(
        client, "loocv", tmp_path, **MODEL_OPTIONS
    )


def test_a_negative_weight(client, tmp_path):
    frame = make_table()
    frame.loc[5000, "w"] = -1
    assert "row 5001" in assert_same_error_as_in_memory(
        client, "loocv", write_csv_partitions(tmp_path, frame), weights="w", **MODEL_OPTIONS
    )


@pytest.mark.parametrize(
    "ids", [np.arange(ROW_COUNT), np.random.default_rng(0).permutation(ROW_COUNT), np.arange(ROW_COUNT) % 3000]
)
def test_the_wildcard_excludes_the_same_columns(client, tmp_path, ids):
    frame = make_table()[["x", "y", "label"]].assign(
        number=ids, note=[f"n{row}" for row in range(ROW_COUNT)], nothing=None
    )
    assert_matches_in_memory(client, "loocv", write_csv_partitions(tmp_path, frame), y="y", x=".")


def test_a_column_of_codes_is_excluded(client, tmp_path):
    codes = [f"QX {row}" if row > 5990 else str(310000 + 37 * row) for row in range(ROW_COUNT)]
    frame = make_table()[["x", "y"]].assign(code=codes, padding="p" * 100)
    assert_matches_in_memory(client, "loocv", write_csv_partitions(tmp_path, frame), y="y", x=".", exclude="padding")


def test_a_parquet_categorical_keeps_its_order(client, tmp_path):
    frame = make_table()
    frame["c"] = pd.Categorical(frame["c"], ["yes", "no"])
    frame.assign(site=frame["fold"].astype("category")).sort_values("c", ascending=False).to_parquet(tmp_path / "a")
    assert_matches_in_memory(client, "loocv", tmp_path / "a", y="y", x="x,site")
    result = rs.bootstrap(tmp_path / "a", x="y", diff="c", replicates=50, dask=client).to_frame()
    means = frame.groupby("c")["y"].mean()
    assert result.estimate[0] == pytest.approx(means["no"] - means["yes"])


def test_text_is_nearly_distinct_only_if_it_is_so_in_all_files(client, tmp_path):
    frame = make_table(rows=130_000)[["x", "y"]].assign(user=[f"u{row % 25_000}" for row in range(130_000)])
    with pytest.raises(rs.DataError, match="'user' has over 20,000 levels"):
        rs.loocv(write_csv_partitions(tmp_path, frame), y="y", x=".", dask=client)
    frame["user"] = [f"u{row % 70_000}" for row in range(130_000)]
    assert_matches_in_memory(client, "loocv", write_csv_partitions(tmp_path, frame), y="y", x=".")


def test_hive_directories_with_compressed_and_empty_files(client, tmp_path):
    for label, rows in make_table().groupby("label"):
        (tmp_path / f"label={label}").mkdir()
        text = rows.drop(columns="label").to_csv(index=False)
        (tmp_path / f"label={label}" / "a.csv.gz").write_bytes(gzip.compress(text.encode("utf-16")))
        (tmp_path / f"label={label}" / "b.csv").write_text(text.partition("\n")[0])
    assert_matches_in_memory(client, "loocv", tmp_path, **MODEL_OPTIONS)


@pytest.fixture(scope="module")
def long_table():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 100, int(2.2 * MAX_SPAN_ROWS))
    return pd.DataFrame({"x": x, "y": x + rng.integers(0, 10, len(x))})


@pytest.fixture(scope="module")
def long_text(long_table):
    return long_table.to_csv(index=False)


def test_one_long_file_is_split_into_spans(client, tmp_path, long_text):
    (path := tmp_path / "long.csv").write_text(long_text + "x,y\n5,NA\n5,8\n")
    assert_matches_in_memory(client, "loocv", path, y="y", x="x")


def test_an_invalid_cell_in_a_later_span(client, tmp_path, long_table, long_text):
    (path := tmp_path / "long.csv").write_text(long_text + "5,oops\n5,8\n" * 2)
    with pytest.raises(rs.DataError, match=f"Line {len(long_table) + 2:,}, column 'y': 'oops' isn't a number"):
        rs.loocv(path, y="y", x="x", dask=client)


def test_a_total_in_a_long_file_raises(client, tmp_path, long_table, long_text):
    (path := tmp_path / "long.csv").write_text(long_text + "{},{}\n".format(*long_table.sum()))
    with pytest.raises(rs.DataError, match=f"Line {len(long_table) + 2} may be a total"):
        rs.loocv(path, y="y", x="x", dask=client)
    path.write_text(long_text.replace("\n", "\n{},{}\n".format(*long_table.sum()), 1))
    with pytest.raises(rs.DataError, match="Line 2 may be a total"):
        rs.loocv(path, y="y", x="x", dask=client)


@pytest.mark.parametrize("group_rows", [300_000, 10**8])
def test_parquet_is_split_by_row_groups(client, tmp_path, long_table, group_rows):
    long_table.to_parquet(path := tmp_path / "long.parquet", row_group_size=group_rows)
    assert_matches_in_memory(client, "loocv", path, y="y", x="x")


def test_a_dask_dataframe(client):
    frame = make_table()
    frame["c"] = pd.Categorical(frame["c"], ["yes", "no"])
    frame.loc[[5, 5000], ["x", "label"]] = [np.nan, "NA"]
    frame.loc[77, "label"] = "NA"
    options = {"y": "c", "x": "x,label,z", "fold_column": "fold", "metric": "error"}
    actual = rs.kfold(
        dd.from_pandas(frame, npartitions=4).assign(c=lambda partitioned: partitioned.c.cat.as_unknown()),
        dask=client,
        **options,
    ).to_dict()
    expected = rs.kfold(frame, **options).to_dict()
    expected["settings"]["rng"] = "hash"
    assert_documents_close(actual, expected)


def test_a_dask_dataframe_runs_on_the_current_client(client):
    with client.as_current():
        actual = rs.loocv(dd.from_pandas(make_table(), npartitions=2), **MODEL_OPTIONS).to_frame()
    assert_documents_close(
        actual.estimate.tolist(), rs.loocv(make_table(), **MODEL_OPTIONS).to_frame().estimate.tolist()
    )
