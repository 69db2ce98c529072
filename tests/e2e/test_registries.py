"""Checks that every entry of the four registries gets, so that a new one needs no test of its declared capabilities."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import resample_cli as rs
from resample_cli.engine.model_selection.metrics import METRICS
from resample_cli.engine.models import builtin
from resample_cli.engine.splitters.registry import SPLITTERS, find_splitter
from resample_cli.engine.statistics.registry import STATISTICS

ROW_COUNT = 120
# A value for each keyword that selects a splitter, unless it is a switch.
SPLITTER_OPTIONS = {"time": "t", "group": "g", "stratify": "s", "fold_column": "fold", "rng": "r"}
STATISTIC_INPUTS = {"column": {"x": "a"}, "pair": {"x": "a", "y": "number"}, "model": {"x": "a,b", "y": "number"}}


@pytest.fixture
def frame(rng):
    a, b = rng.lognormal(0, 0.5, ROW_COUNT), rng.normal(size=ROW_COUNT)
    number, index = rng.poisson(np.exp(1 + a / 3 + b / 4)), np.arange(ROW_COUNT)
    design = {"t": index, "g": index % 12, "s": index // 60, "fold": index % 3, "w": rng.integers(1, 4, ROW_COUNT)}
    return pd.DataFrame({"a": a, "b": b, "number": number, "class": a + b > 1 + rng.logistic(size=ROW_COUNT), **design})


def expand(frame):
    return frame.loc[frame.index.repeat(frame.w)]


def get_estimates(result):
    return list(result.to_frame().estimate)


def make_model_options(name):
    """Return options that give the model one candidate, and a response that it can predict."""
    spec = builtin.get_model_spec(name)
    values = {"penalty": 0.05, "size": 1, "leaves": 4, "trees": 10}
    tuning = {parameter: value for parameter, value in values.items() if parameter in spec.parameters}
    return {"model": name, "x": "a,b", "y": "number" if spec.supports_regression else "class", "iid": True, **tuning}


def check_weights(run, frame, supports_sampling_weights):
    """Frequencies give the expanded table's estimate. Sampling weights change the estimate, or are refused."""
    unweighted = get_estimates(run(frame))
    assert get_estimates(run(frame, weights="w", weight_type="frequency")) == approx(get_estimates(run(expand(frame))))
    if supports_sampling_weights:
        assert get_estimates(run(frame, weights="w", weight_type="sampling")) != approx(unweighted)
    else:
        with pytest.raises(rs.UsageError, match="weights"):
            run(frame, weights="w", weight_type="sampling")


def test_the_help_names_every_entry():
    assert all(name in rs.kfold.__doc__ for name in [*builtin.NAMES, *METRICS])
    assert all(name in rs.bootstrap.__doc__ for name in STATISTICS)


@pytest.mark.parametrize("name", builtin.NAMES)
@pytest.mark.parametrize("command", [rs.kfold, rs.loocv])
def test_a_models_held_out_predictions_equal_a_plain_refit(frame, name, command):
    options = make_model_options(name)
    held_out = command(frame, predictions=True, **options).predictions
    test = held_out[held_out.fold == 2]
    is_test = frame.index.isin(test.row - 1)
    refit = rs.predict(frame[~is_test], new=frame[is_test], folds=2, **options).to_frame()
    field = "predicted" if options["y"] == "number" else "p[True]"
    assert list(test[field]) == approx(list(refit[field]), rel=1e-7)


@pytest.mark.parametrize("name", builtin.NAMES)
def test_a_model_never_ignores_weights(frame, name):
    def run(data, **weights):
        return rs.kfold(data, fold_column="fold", **make_model_options(name), **weights)

    check_weights(run, frame, builtin.get_model_spec(name).supports_weights)


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_a_metric_never_ignores_weights(frame, metric):
    options = make_model_options("logistic" if metric.is_classification else "poisson") | {"metric": metric.name}
    frame = frame.assign(number=frame.number + 1)  # the MAPE divides by it
    check_weights(lambda data, **weights: rs.kfold(data, fold_column="fold", **options, **weights), frame, True)


@pytest.mark.parametrize("name", STATISTICS)
def test_a_statistic_never_ignores_weights(frame, name):
    options = STATISTIC_INPUTS[STATISTICS[name].input_kind] | {"stat": name, "replicates": 20, "iid": True}
    check_weights(
        lambda data, **weights: rs.bootstrap(data, **options, **weights), frame, STATISTICS[name].supports_weights
    )


@pytest.mark.parametrize("name", STATISTICS)
def test_a_statistics_replicates_equal_its_plain_value_on_the_same_rows(frame, name):
    options = STATISTIC_INPUTS[STATISTICS[name].input_kind] | {"replicates": 4, "ci": "percentile", "iid": True}

    def compute_plainly(rows):
        return dict(enumerate(get_estimates(rs.bootstrap(rows, stat=name, **options))))

    fast, plain = (rs.bootstrap(frame, stat=stat, rng="r", **options).replicates for stat in (name, compute_plainly))
    assert fast.to_numpy() == approx(plain.to_numpy())


@pytest.mark.parametrize("spec", SPLITTERS, ids=lambda spec: "-".join([spec.method, *spec.keywords]))
def test_a_splitter_never_trains_on_its_test_rows(frame, spec):
    options = {keyword: SPLITTER_OPTIONS.get(keyword, True) for keyword in spec.keywords}

    class Memorizer:
        """Predicts 1 for a training row, and 0 for any other."""

        def fit(self, features, y):
            self.seen = features[:, 0]

        def predict(self, features):
            return np.isin(features[:, 0], self.seen)

    result = getattr(rs, spec.method)(frame, y="b", x="a", model=Memorizer, predictions=True, iid=True, **options)
    assert len(result.predictions) and result.predictions.row.is_unique and not result.predictions.predicted.any()


@pytest.mark.parametrize(
    "spec",
    [spec for spec in SPLITTERS if not spec.supports_dask],
    ids=lambda spec: "-".join([spec.method, *spec.keywords]),
)
def test_a_splitter_that_needs_all_rows_is_refused_on_dask(spec):
    options = {keyword: SPLITTER_OPTIONS.get(keyword, True) for keyword in spec.keywords}
    with pytest.raises(rs.UsageError, match="dask"):
        getattr(rs, spec.method)("unread.csv", y="b", x="a", dask="local", **options)


def test_an_option_that_the_selected_splitter_lacks_is_refused(frame):
    SPLITTERS.insert(0, find_splitter("kfold", ())._replace(keywords=("iid",)))
    try:
        with pytest.raises(rs.UsageError, match=r"follow `?group"):
            rs.kfold(frame, y="b", x="a", iid=True, group="g")
    finally:
        del SPLITTERS[0]
