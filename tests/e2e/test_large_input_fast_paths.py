"""The fast paths for large inputs and long outputs agree with the general paths."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import resample_cli
from resample_cli import parallel
from resample_cli.engine.sampling.batches import LazyRowBatch, ResampleBatch
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.io.csv import block_parser
from resample_cli.reporting.report import Report
from resample_cli.reporting.serialization import render_json
from tests.support.reading import force_block_parser, get_read_error, read_columns

pytestmark = pytest.mark.usefixtures("cli")

ROWS = [f"{row * 37 % 101}.25,{row * 53 % 89}" for row in range(1, 61)]
TOTAL = f"Total,{sum(row * 53 % 89 for row in range(1, 61))}"


def make_csv_text(*lines):
    return "\n".join(["x,y", *lines, ""])


@pytest.mark.parametrize("x", [["x", "y"], ["x"], ["y"]])
@pytest.mark.parametrize("lines", [[*ROWS, TOTAL], [TOTAL, *ROWS], [*ROWS[:9], "NA,0", *ROWS[9:], TOTAL]])
def test_a_total_label_does_not_make_its_column_text(monkeypatch, lines, x):
    columns, dataset = read_columns(make_csv_text(*lines), x)
    force_block_parser(monkeypatch)
    text_columns, concatenate = [], block_parser.concatenate_dictionary_arrays
    monkeypatch.setattr(
        block_parser, "concatenate_dictionary_arrays", lambda arrays: text_columns.append(arrays) or concatenate(arrays)
    )
    in_blocks, blocks_dataset = read_columns(make_csv_text(*lines), x)
    assert (in_blocks, blocks_dataset.warnings) == (columns, dataset.warnings)
    assert any("taken for a total" in warning for warning in dataset.warnings) and not text_columns


@pytest.mark.parametrize("lines", [[*ROWS[:30], "mean,7", *ROWS[30:]], [*ROWS, "oops,7"], ["oops,0", *ROWS, TOTAL]])
def test_text_that_labels_no_total_still_raises(monkeypatch, lines):
    message = get_read_error(make_csv_text(*lines))
    force_block_parser(monkeypatch)
    assert get_read_error(make_csv_text(*lines)) == message


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_rows_in_draw_order_match_the_counts(counts):
    batch = ResampleBatch(SamplingDesign.from_row_count(len(counts)), np.array([counts], np.uint8))
    rows = batch.get_rows_in_draw_order(0, np.random.default_rng(0))
    assert np.bincount(rows, minlength=len(counts)).tolist() == counts


@pytest.mark.parametrize("stratify", [None, "big"])
def test_user_function_on_many_rows(monkeypatch, rng, stratify):
    x = rng.normal(size=25_000)
    data, observations = pd.DataFrame({"x": x, "sign": np.where(x > 0, "plus", "minus"), "big": x > 1}), set()

    def compute_statistics(rows):
        has_whole_rows = (rows["sign"] == "plus").equals(rows["x"] > 0) and rows.index.equals(pd.RangeIndex(len(rows)))
        observations.add((threading.get_ident(), has_whole_rows, *map(str, rows.dtypes)))
        result = {"mean": rows["x"].mean(), "first": rows["x"].iloc[0]}
        rows.loc[0, "x"] = 1e6  # which must not reach a later replicate
        return result

    def run_bootstrap(workers, stat, columns="x,sign,big"):
        monkeypatch.setattr(parallel, "WORKER_COUNT", workers)
        result = resample_cli.bootstrap(data, x=columns, stat=stat, stratify=stratify, replicates=100, ci="percentile")
        return result.to_dict()["results"]

    mean, first = run_bootstrap(2, compute_statistics)
    assert [mean, first] == run_bootstrap(1, compute_statistics)
    assert observations == {(threading.get_ident(), True, "float64", "str", "bool")}
    assert 0.75 < first["se"] < 1.25 and abs(mean["bias"]) < 0.4 * mean["se"]
    if stratify:
        assert mean["se"] == pytest.approx(run_bootstrap(2, "mean", "x")[0]["se"], rel=1e-9)
    else:
        assert mean["se"] == pytest.approx(x.std() / len(x) ** 0.5, rel=0.25)


def test_lazy_batches_are_uniform_and_independent(rng):
    batch = LazyRowBatch(SamplingDesign.from_row_count(3), rng, 5400)
    outcomes = [batch.get_rows(index) @ [9, 3, 1] for index in range(len(batch))]
    assert stats.chisquare(np.bincount(outcomes, minlength=27)).pvalue > 0.001


CELLS = st.none() | st.integers() | st.floats(-1e9, 1e9) | st.sampled_from([True, "é", "},\n      {", [1], {}])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab}"), CELLS), max_size=3))
def test_json_indentation_matches_json_dumps(rows):
    report = Report("bootstrap", "bootstrap", {"rows": 1}, {}, rows, ["a\nb"])
    assert render_json(report) == json.dumps(report.to_document(), indent=2) + "\n"


def compute_mean_of_x(frame):
    return frame.x.to_numpy().mean()


def test_many_strata_do_not_widen_the_interval_of_a_function(rng):
    data = {"x": rng.normal(size=8000), "s": np.arange(8000) % 200}
    result = resample_cli.bootstrap(data, x="x", stat=["mean", compute_mean_of_x], stratify="s", replicates=2000)
    builtin_width, function_width = (row["ci_high"] - row["ci_low"] for row in result.to_dict()["results"])
    assert function_width == pytest.approx(builtin_width, rel=0.03)


def test_few_replicates_use_an_equally_accurate_grouped_jackknife(rng):
    data, sizes = {"x": rng.lognormal(size=3000)}, []

    def record_row_count(frame):
        sizes.append(len(frame))
        return compute_mean_of_x(frame)

    result = resample_cli.bootstrap(data, x="x", stat=["mean", record_row_count], ci="bca", replicates=1000)
    exact, grouped = result.to_dict()["results"]
    assert sum(size < 3000 for size in sizes) == 100
    for bound in ("ci_low", "ci_high"):
        assert grouped[bound] == pytest.approx(exact[bound], abs=0.05 * exact["se"])


def bootstrap_consecutive_columns(row_count, column_count):
    """Bootstrap a function that checks that column j of every resample is column 0 plus j."""

    def get_checked_value(frame):
        values = frame.to_numpy()[:: row_count // 1000]
        assert (values == values[:, :1] + np.arange(column_count)).all()
        return values[7, 0]

    data = {f"x{offset}": np.arange(float(row_count)) + offset for offset in range(column_count)}
    return resample_cli.bootstrap(data, stat=get_checked_value, replicates=20, ci="percentile").to_dict()["results"]


def test_a_function_gets_whole_rows_however_many_columns_are_prefetched():
    # About 2 million cells are prefetched: all of 3 columns, some of 110, and none of the longest.
    assert bootstrap_consecutive_columns(20_000, 3) == bootstrap_consecutive_columns(20_000, 110)
    assert bootstrap_consecutive_columns(2_100_000, 2)[0]["se"] > 0
