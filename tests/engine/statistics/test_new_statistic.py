"""A statistic that defines only its reference computation works everywhere, given one registry entry."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs
from resample_cli.engine.statistics.base import Statistic, Term
from resample_cli.engine.statistics.registry import STATISTICS, declare_statistic


class GeometricMean(Statistic):
    def __init__(self, x):
        self.values, self.terms = x.values, [Term("geomean", x.name)]
        self.estimate = self.compute_on_rows(np.arange(len(x.values)))

    def compute_on_rows(self, rows):
        return np.exp(np.log(self.values[rows]).mean(keepdims=True))


def compute_geometric_mean(frame):
    return np.exp(np.log(frame.x).mean())


@pytest.fixture
def frame(rng, monkeypatch):
    monkeypatch.setitem(STATISTICS, "geomean", declare_statistic("column", f"{__name__}.GeometricMean"))
    index = np.arange(60)
    return pd.DataFrame(
        {"x": rng.lognormal(size=60), "arm": index % 2, "unit": index // 2, "site": index // 30, "n": 1 + index % 3}
    )


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (rs.bootstrap, {}),
        (rs.bootstrap, {"by": "site"}),
        (rs.bootstrap, {"group": "unit"}),
        (rs.bootstrap, {"block": 4}),
        (rs.bootstrap, {"weights": "n", "weight_type": "frequency"}),
        (rs.bootstrap, {"diff": "arm"}),
        (rs.bootstrap, {"diff": "arm", "paired": "unit"}),
        (rs.bootstrap, {"diff": "arm", "stratify": "site"}),
        (rs.permute, {"diff": "arm"}),
    ],
)
def test_a_new_statistic_equals_the_same_user_function(frame, command, options):
    actual, expected = (
        command(frame, x="x", stat=stat, replicates=40, **options).to_frame()
        for stat in ("geomean", compute_geometric_mean)
    )
    keys = ["estimate", "p_value"] if command is rs.permute else ["estimate", "se", "ci_low", "ci_high"]
    assert actual[keys].to_numpy() == approx(expected[keys].to_numpy())


def test_a_new_statistic_never_ignores_weights(frame):
    with pytest.raises(rs.UsageError, match="weights"):
        rs.bootstrap(frame, x="x", stat="geomean", weights="n", weight_type="sampling")
    # Small cells of unequal size would need standardization weights.
    with pytest.raises(rs.DataError, match="geomean is computed on each arm"):
        rs.bootstrap(frame.assign(site=frame.index // 3), x="x", stat="geomean", diff="arm", stratify="site")
