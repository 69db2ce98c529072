"""Helpers that compare a fit on level codes with the same model fitted on dummy variables."""

import numpy as np
import pandas as pd
from pytest import approx

from resample_cli.engine.design_matrix import split_design


def save_panel_data(cli, seed, row_count=400, level_count=45, singleton_count=0, effect=1.0):
    """Write and return d.csv. Column `g` has `level_count` levels, plus `singleton_count` levels of one row."""
    rng = np.random.default_rng(seed)
    g = rng.permutation(
        np.append(np.arange(row_count - singleton_count) % level_count, level_count + np.arange(singleton_count))
    )
    x, t = rng.lognormal(size=row_count) + g / 9, 1.7e9 + rng.permutation(row_count)
    y = x + effect * rng.normal(size=level_count + singleton_count)[g] + rng.normal(size=row_count)
    other_columns = {
        "h": rng.choice(list("abc"), row_count),
        "binary": rng.integers(0, 2, row_count),
        "site": rng.integers(0, 7, row_count),
    }
    other_columns["region"] = np.array(list("nsew"))[g % 4]
    cli.save(
        g=np.char.add("g", g.astype(str)),
        x=x,
        t=t,
        y=y,
        w=rng.lognormal(size=row_count),
        size=np.sqrt(g),
        **other_columns,
    )
    return pd.read_csv("d.csv")


def flatten_report(report):
    if isinstance(report, dict | list):
        return [
            leaf for part in (report.values() if isinstance(report, dict) else report) for leaf in flatten_report(part)
        ]
    return [report]


def assert_matches_dummy_fit(cli, monkeypatch, command):
    """Assert that `command` gives the same JSON with level codes and with dummy variables."""
    actual = flatten_report(cli.json(command))
    with monkeypatch.context() as patch:
        patch.setattr(split_design, "MIN_CODED_LEVELS", np.inf)
        expected = flatten_report(cli.json(command))
    assert actual == [approx(leaf, rel=1e-8) if isinstance(leaf, float) else leaf for leaf in expected]


def record_fits(monkeypatch, fit_class):
    """Return a list that collects each instance of `fit_class` constructed from now on."""
    fits, original_init = [], fit_class.__init__
    monkeypatch.setattr(
        fit_class, "__init__", lambda fit, *args, **kwargs: fits.append(fit) or original_init(fit, *args, **kwargs)
    )
    return fits
