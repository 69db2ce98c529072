"""Results are plain data, and the library works in other processes."""

import multiprocessing
import os
import pickle
import threading

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import resample_cli as rs
from tests.conftest import ROOT

AUTO, DEFAULT = ROOT / "sample_data" / "auto.csv", ROOT / "sample_data" / "default.csv"
CALLS = {
    "path": lambda: rs.cv(AUTO, y="mpg", x="weight,year", model="lasso,forward", predictions=True),
    "classes": lambda: rs.kfold(DEFAULT, y="default", x="balance", predictions=True),
    "user model": lambda: rs.predict(AUTO, y="mpg", x="weight", model=lambda: LinearRegression(), at={"weight": 3000}),
    "curve": lambda: rs.predict(AUTO, formula="log(mpg) ~ ns(weight, 3)"),
    "user statistic": lambda: rs.bootstrap(AUTO, x="mpg", stat=lambda rows: rows.mpg.mean(), replicates=50),
    "arms": lambda: rs.bootstrap(AUTO, x="mpg", diff="origin", replicates=200),
    "permute": lambda: rs.permute(AUTO, x="mpg", diff="origin", replicates=200),
    "simulate": lambda: rs.simulate_alpha(datasets=20),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_result_survives_pickling(call):
    result = call()
    restored = pickle.loads(pickle.dumps(result))
    assert (restored.to_dict(), repr(restored)) == (result.to_dict(), repr(result))
    assert len(restored.plot().axes) == len(result.plot().axes) > 0


def test_long_tables_survive_pickling():
    for result, name in [(CALLS["classes"](), "predictions"), (CALLS["arms"](), "replicates")]:
        assert getattr(pickle.loads(pickle.dumps(result)), name).equals(getattr(result, name))


def test_a_result_does_not_hold_its_input(rng):
    data = dict(zip("xy", rng.normal(size=(2, 100_000)), strict=True))
    for result in (rs.kfold(data, y="y", x="x"), rs.predict(data, y="y", x="x", at={"x": 0})):
        assert len(pickle.dumps(result)) < data["x"].nbytes / 5


def compute_mean(rows):
    return rows.x.mean()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_another_threads_run_is_not_blocked():
    data, has_started, may_finish = {"x": np.arange(10.0)}, threading.Event(), threading.Event()

    def wait_and_compute_mean(rows):
        has_started.set()
        may_finish.wait()
        return rows.x.mean()

    options = {"x": "x", "stat": wait_and_compute_mean, "replicates": 20}
    thread = threading.Thread(target=rs.bootstrap, args=[data], kwargs=options)
    thread.start()
    has_started.wait()
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pending = pool.apply_async(rs.bootstrap, [data], {"x": "x", "stat": compute_mean, "replicates": 20})
            assert pending.get(timeout=60).to_dict()["results"][0]["estimate"] == 4.5
    finally:
        may_finish.set()
        thread.join()
