"""Helpers for the Dask tests: a real scheduler and workers, and comparisons with a run in memory."""

import logging

import distributed
import numpy as np
import pandas as pd
import pytest

import resample_cli as rs

ROW_COUNT = 6_000  # more than a pilot sample holds, so every result must come from the partitions


def start_cluster(worker_count):
    """Return a cluster of single-threaded workers on the loopback interface."""
    return distributed.LocalCluster(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


def write_csv_partitions(directory, frame, count=3, **options):
    """Write `frame` to `count` CSV files of unequal sizes, and return `directory`."""
    directory.mkdir(exist_ok=True)
    bounds = (np.linspace(0, 1, count + 1) ** 1.5 * len(frame)).astype(int)
    for index in range(count):
        frame.iloc[bounds[index] : bounds[index + 1]].to_csv(directory / f"{index:03}.csv", index=False, **options)
    return directory


def make_table(seed=0, rows=ROW_COUNT):
    """Return a DataFrame with numeric and categorical predictors, three responses, weights, folds and groups."""
    rng = np.random.default_rng(seed)
    x, z, label = rng.lognormal(0, 0.6, rows), rng.normal(size=rows), rng.choice(list("abcd"), rows)
    signal = np.log(x) + z + (label == "b")
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "label": label,
            "y": 100 + signal + rng.normal(size=rows),
            "c": np.where(signal > rng.logistic(size=rows), "yes", "no"),
            "count": rng.poisson(np.exp(0.3 * signal)),
            "w": rng.uniform(0.2, 3, rows),
            "fold": rng.integers(0, 4, rows),
            "site": np.char.add("s", (np.arange(rows) // 250).astype(str)),
        }
    )


def assert_documents_close(actual, expected, tolerance=1e-8, path=""):
    """Assert that two JSON documents have the same structure, with floats equal to a relative `tolerance`."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            if key in ("diff", "diff_low", "diff_high") and isinstance(expected[key], float):
                # A difference has the scores' rounding error; its margin has the square root of its covariance's.
                margin = abs(expected[key] - expected["diff"])
                absolute_tolerance = tolerance * abs(expected["estimate"]) + tolerance**0.5 * margin
                assert actual[key] == pytest.approx(expected[key], rel=0, abs=absolute_tolerance), path
            else:
                assert_documents_close(actual[key], expected[key], tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, (actual_item, expected_item) in enumerate(zip(actual, expected, strict=True)):
            assert_documents_close(actual_item, expected_item, tolerance, f"{path}[{index}]")
    else:
        assert actual == (pytest.approx(expected, rel=tolerance, abs=0) if isinstance(expected, float) else expected), (
            path
        )


def assert_matches_in_memory(client, command, data, **options):
    """Assert that `command` gives the same document, with its warnings, on `client` as in memory, and return it."""
    function = getattr(rs, command)
    actual, expected = function(data, dask=client, **options).to_dict(), function(data, **options).to_dict()
    assert actual["settings"].pop("rng") == "hash"
    del expected["settings"]["rng"]
    assert_documents_close(actual, expected)
    return actual


def assert_same_error_as_in_memory(client, command, data, **options):
    """Assert that `command` raises the same message on `client` as in memory, and return it."""
    messages = []
    for dask in (client, None):
        with pytest.raises(rs.ResampleError) as error_info:
            getattr(rs, command)(data, dask=dask, **options)
        messages.append(str(error_info.value))
    assert messages[0] == messages[1]
    return messages[0]
