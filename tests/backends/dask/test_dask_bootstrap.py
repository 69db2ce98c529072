"""The bootstrap on a cluster: the estimates are those in memory, and the intervals differ as two seeds' do."""

import numpy as np
import pandas as pd
import pytest

import resample_cli as rs
from tests.support.clusters import (
    assert_documents_close,
    assert_same_error_as_in_memory,
    make_table,
    write_csv_partitions,
)

EXACT = ["statistic", "term", "group", "contrast", "n", "estimate", "formula_se", "arms", "reference"]


@pytest.fixture(scope="module")
def frame():
    frame = make_table(rows=30_000)
    frame["arm"] = np.where(np.arange(len(frame)) // 250 % 3, "new", "old")
    frame["bought"] = (frame["z"] > 2.5) * 1
    frame["size"] = np.where(frame["w"] < 0.21, "small", np.where(frame["w"] < 1.5, "medium", "large"))
    frame.loc[frame["size"] == "large", "label"] = frame["label"].replace("a", "b")
    frame["gappy"] = frame["x"].where(frame["z"] < 1)
    frame["user"] = np.arange(len(frame)) * 5 // 6 + 10**6 * (frame["arm"] == "new")
    return frame


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory, frame):
    return write_csv_partitions(tmp_path_factory.mktemp("table"), frame)


def both(client, data, **options):
    ours, theirs = (rs.bootstrap(data, replicates=2000, dask=dask, **options).to_dict() for dask in (client, None))
    assert ours["warnings"] == theirs["warnings"]
    for row, expected in zip(ours["results"], theirs["results"], strict=True):
        assert_documents_close({key: row[key] for key in EXACT}, {key: expected[key] for key in EXACT})
    return list(zip(ours["results"], theirs["results"], strict=True))


@pytest.mark.parametrize(
    "options",
    [
        {"x": "x,gappy", "stat": "mean,sd,var"},
        {"x": "x", "y": "y", "stat": "alpha,cor,cov,ratio"},
        {"x": "z", "y": "y", "stat": "cor", "weights": "w", "ci": "studentized"},
        {"x": "y,bought", "by": "size", "diff": "arm"},
        {"x": "y,bought", "diff": "arm", "group": "site", "relative": True, "baseline": "old"},
        {"x": "y", "diff": "arm", "group": "user"},
        {"y": "y", "x": "x,z,label", "by": "size"},
        {"y": "y", "x": "x,arm", "degree": 2, "group": "site", "weights": "w"},
        {"formula": "y ~ poly(x, 2) + log(w) * z", "diff": "arm"},
    ],
)
@pytest.mark.cluster
def test_it_agrees_with_the_bootstrap_in_memory(client, data_directory, options):
    for ours, theirs in both(client, data_directory, **options):
        assert ours["se"] == pytest.approx(theirs["se"], abs=4 * np.hypot(ours["mc_se"], theirs["mc_se"]))
        for end in ("ci_low", "ci_high"):  # each has a Monte Carlo error of 0.06 standard errors
            assert ours[end] == pytest.approx(theirs[end], abs=0.4 * theirs["se"])


@pytest.mark.cluster
def test_intervals_that_draw_nothing_are_those_in_memory(client, data_directory):
    for options in ({"x": "bought"}, {"x": "bought", "group": "site"}, {"y": "y", "x": "x,arm", "group": "site"}):
        for ours, theirs in both(client, data_directory, **options):
            fields = ("ci_low", "ci_high", "ci_method")
            assert_documents_close([ours[key] for key in fields], [theirs[key] for key in fields], tolerance=1e-7)


@pytest.mark.cluster
def test_sparse_revenue_gets_the_interval_that_it_gets_in_memory(client, tmp_path):
    rng = np.random.default_rng(0)
    revenue = rng.lognormal(3, 1.5, 100_000) * (rng.random(100_000) < 0.05)
    frame = pd.DataFrame({"revenue": revenue, "arm": np.where(np.arange(100_000) % 250, "a", "b")})
    [(ours, theirs)] = both(client, write_csv_partitions(tmp_path, frame), x="revenue", diff="arm")
    assert ours["ci_method"] == theirs["ci_method"] == "log-mover"
    assert [ours["ci_low"], ours["ci_high"]] == pytest.approx([theirs["ci_low"], theirs["ci_high"]], rel=0.03)


@pytest.mark.cluster
def test_sorted_rows_dont_make_the_buckets_alike(client, tmp_path):
    values = np.sort(np.random.default_rng(0).normal(size=200_000))
    [row] = rs.bootstrap(write_csv_partitions(tmp_path, pd.DataFrame({"x": values})), x="x", dask=client).to_dict()[
        "results"
    ]
    assert row["se"] == pytest.approx(row["formula_se"], rel=0.03)
    assert 0.008 < row["mc_se"] / row["se"] < 0.009  # the draws' 0.0071, and the buckets' 0.0047


@pytest.mark.cluster
def test_an_outlier_and_an_offset(client, tmp_path):
    frame = make_table()
    frame["y"] += 1e12
    frame.loc[4000, "x"] = 1e9
    both(client, write_csv_partitions(tmp_path, frame), x="x,y", stat="mean,sd")


@pytest.mark.parametrize(("far", "degree"), [([999], 3), ([1e6], 3), ([9.99e9, 9.99e9], 1), ([300, -1e5], 2)])
@pytest.mark.cluster
def test_replicates_that_lack_a_far_row_are_refitted(client, tmp_path, far, degree):
    frame = make_table()
    frame.loc[[9, 5000][: len(far)], "z"] = far
    frame.loc[4000, "label"] = "once"
    options = {"y": "y", "x": "z,label", "degree": degree, "replicates": 1000, "ci": "percentile"}
    ours = rs.bootstrap(write_csv_partitions(tmp_path, frame), dask=client, **options).to_frame().set_index("term")
    rng, columns, plain = np.random.default_rng(0), pd.get_dummies(frame["label"], dtype=float).to_numpy(), []
    for _ in range(1000):
        rows = rng.integers(0, len(frame), len(frame))
        design = np.column_stack([np.vander(frame["z"].to_numpy()[rows], degree + 1)[:, :-1], columns[rows]])
        norms = np.linalg.norm(design, axis=0).clip(min=1)
        plain.append((np.linalg.lstsq(design / norms, frame["y"].to_numpy()[rows])[0] / norms)[:degree][::-1])
    powers = ours.filter(like="z", axis=0)
    assert powers.se.to_numpy() == pytest.approx(np.std(plain, axis=0), rel=0.2) and not powers.failed.any()


@pytest.mark.cluster
def test_a_label_with_one_row_has_no_interval(client, tmp_path):
    frame = make_table()
    frame.loc[4000, "label"] = "once"
    rows = rs.bootstrap(
        write_csv_partitions(tmp_path, frame), y="y", x="z,label", replicates=200, dask=client
    ).to_frame()
    assert rows.term[rows.ci_low.isna()].tolist() == ["label[once]"] and not rows.failed.iloc[:-1].any()


@pytest.mark.cluster
def test_a_group_in_both_arms(client, data_directory):
    assert "Group 's0' of 'site'" in assert_same_error_as_in_memory(
        client, "bootstrap", data_directory, x="y", diff="c", group="site"
    )
    with pytest.raises(rs.DataError, match="A group of 'user' has rows in both"):
        rs.bootstrap(data_directory, x="y", diff="c", group="user", dask=client)


@pytest.mark.parametrize(
    "options",
    [
        {"x": "x", "stat": "median"},
        {"x": "x", "stat": len},
        {"x": "x", "block": 5},
        {"x": "x", "y": "y", "model": "poisson"},
    ],
)
def test_what_isnt_covered_is_refused_before_anything_is_opened(options):
    with pytest.raises(rs.UsageError, match="doesn't cover"):
        rs.bootstrap("no such file.csv", dask="local", **options)
