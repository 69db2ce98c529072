"""bootstrap --by with --stratify, where a group's size in a stratum may be random."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs


def make_survey(rng):
    """Return 3 strata, 5 SDs apart, of 100 clusters of 2 rows. The clusters' ids start again in each stratum."""
    rows = np.arange(600)
    frame = pd.DataFrame({"stratum": rows // 200, "cluster": rows // 2 % 100, "visit": rows % 2})
    is_in_domain = np.repeat(rng.random(300) < 0.2, 2)
    return frame.assign(x=5 * frame.stratum + rng.normal(size=600), weight=1 + frame.stratum, domain=is_in_domain)


def get_results(frame, **options):
    return rs.bootstrap(frame, x="x", stratify="stratum", weights="weight", iid=True, **options).to_dict()["results"]


def compute_linearized_se(frame, is_in_domain, group):
    weights = frame.weight * is_in_domain
    scores = weights * (frame.x - np.average(frame.x, weights=weights)) / weights.sum()
    totals = scores.groupby([frame.stratum, frame[group] if group else frame.index]).sum().groupby(level=0)
    return np.sqrt((totals.var() * totals.size()).sum())


@pytest.mark.parametrize("group", [None, "cluster"])
def test_a_domain_has_at_least_the_linearized_standard_error(rng, group):
    frame = make_survey(rng)
    row = get_results(frame, by="domain", group=group, replicates=2000)[-1]
    assert 0.95 < row["se"] / compute_linearized_se(frame, frame.domain, group) < 1.25
    assert "draws ignore the strata" in row["note"]


@pytest.mark.parametrize(("by", "group"), [("region", None), ("visit", "cluster")])
def test_a_group_with_all_units_of_its_strata_keeps_them(rng, by, group):
    frame = make_survey(rng).assign(region=lambda rows: (rows.stratum > 0) * 1)
    row = get_results(frame, by=by, group=group, replicates=2000)[-1]
    assert row["se"] == approx(compute_linearized_se(frame, frame[by] == 1, group), rel=0.06)
