"""LDA gives the same results from level codes as from dummy variables, and QDA finds an empty cell at once."""

import numpy as np
import pytest

from resample_cli.engine.models.coded_discriminant import CodedLdaFit
from resample_cli.engine.models.discriminant import DiscriminantFit
from tests.support.fixed_effects import assert_matches_dummy_fit, record_fits, save_panel_data


@pytest.fixture
def frame(cli):
    frame = save_panel_data(cli, 0, singleton_count=3)
    frame["label"] = np.array(list("pqr"))[np.digitize(frame.y, frame.y.quantile([0.3, 0.6]))]
    frame.to_csv("d.csv", index=False)
    frame[:3].assign(g=["g0", "g1", "new"]).to_csv("new.csv", index=False)
    return frame


@pytest.mark.parametrize("terms", ["--y label --x g", "--y label --x x,h,g,size", "--y binary --x t,region,g"])
@pytest.mark.parametrize("command", ["kfold", "loocv", "kfold --time t -k 3", "predict --new new.csv -k 3"])
def test_lda_from_codes_equals_lda_from_dummy_variables(cli, monkeypatch, frame, command, terms):
    fits = record_fits(monkeypatch, CodedLdaFit)
    assert_matches_dummy_fit(cli, monkeypatch, f"{command} d.csv {terms} --model lda --metric logloss")
    assert 0 < len(fits) < 20
    assert all(fit.is_reliable for fit in fits)


def test_lda_is_not_estimable_where_the_levels_determine_the_class(cli, frame):
    cli.refuses("kfold d.csv --y region --x g,x --model lda --iid", 1, "within each class")


def test_qda_names_a_level_that_a_class_lacks(cli, monkeypatch, frame):
    fits = record_fits(monkeypatch, DiscriminantFit)
    cli.refuses("kfold d.csv --y label --x g,x --model qda", 1, "has no row with 'g' = ")
    assert not fits
