"""Survey designs: clusters nested in strata, with sampling weights."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs

DESIGN = {"weights": "weight", "group": "psu", "stratify": "stratum"}


def make_survey(rng, cluster_counts):
    """Return six rows for each cluster. The ids start from 0 in each stratum."""
    strata = np.repeat(np.arange(len(cluster_counts)), 6 * np.array(cluster_counts))
    clusters = np.concatenate([np.arange(6 * count) // 6 for count in cluster_counts])
    values = strata + rng.normal(size=len(strata) // 6).repeat(6) + rng.normal(size=len(strata))
    return pd.DataFrame({"stratum": strata, "psu": clusters, "weight": rng.uniform(1, 3, len(strata)), "x": values})


def compute_linearized_se(frame):
    """Return the Taylor-series standard error of the weighted mean, for clusters drawn with replacement."""
    scores = frame.weight * (frame.x - np.average(frame.x, weights=frame.weight)) / frame.weight.sum()
    totals = scores.groupby([frame.stratum, frame.psu]).sum().groupby("stratum")
    return np.sqrt((totals.var() * totals.size()).sum())


@pytest.mark.parametrize("cluster_counts", [[2] * 12, [2, 2, 2, 3, 5, 12]])
def test_the_standard_error_is_the_design_based_one(rng, cluster_counts):
    frame = make_survey(rng, cluster_counts)
    result = rs.bootstrap(frame, x="x", **DESIGN)
    [row] = result.to_dict()["results"]
    assert row["se"] == approx(compute_linearized_se(frame), rel=0.03)
    assert row["se"] == approx(result.replicates.x.std())
    assert len(result.warnings) == 1 and "nested within 'stratum'" in result.warnings[0]


def test_reused_ids_are_the_clusters_that_unique_ids_would_be(rng):
    frame = make_survey(rng, [6] * 4)
    frame["arm"] = (frame.psu + frame.stratum) % 2
    unique = frame.assign(psu=10 * frame.psu + frame.stratum)
    options = {"x": "x", "diff": "arm", "group": "psu", "stratify": "stratum", "replicates": 200}
    for command in (rs.bootstrap, rs.permute):
        assert command(frame, **options).to_dict()["results"] == command(unique, **options).to_dict()["results"]
