"""The contract of `Backend`, which memory and Dask must both meet."""

import numpy as np
import pytest

from resample_cli.backends.dask.backend import load_pilot
from resample_cli.backends.dask.pilot_sampling import PilotSampler
from resample_cli.backends.dask.table import DistributedTable
from resample_cli.backends.dask.tasks import TaskRunner
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import TrainingData
from resample_cli.engine.models.linear.least_squares import LinearFit
from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
from tests.support.clusters import ROW_COUNT, make_table, write_csv_partitions

FRAME = make_table()
REQUEST = ColumnRequest(["x", "label"], {"y": ("y", "numbers")})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return str(write_csv_partitions(tmp_path_factory.mktemp("table"), FRAME))


@pytest.fixture(scope="module")
def dask_dataset(client, directory):
    return load_pilot(DistributedTable(TaskRunner(client), directory, ReadOptions(), REQUEST, []), PilotSampler())


@pytest.fixture(params=["memory", pytest.param("dask", marks=pytest.mark.cluster)])
def dataset(request, directory):
    return (
        load_dataset(directory, ReadOptions(), REQUEST)
        if request.param == "memory"
        else request.getfixturevalue("dask_dataset")
    )


def test_map_reduce_visits_every_row_once_and_in_order(dataset):
    values = dataset.backend.map_reduce(
        lambda data, rows: data.y_values[rows].tolist(), ColumnSet(y=dataset.named["y"])
    )
    assert values == FRAME["y"].tolist() and dataset.backend.row_count == ROW_COUNT


def test_filters_compose_and_levels_are_counted_in_the_subset(dataset):
    x, label = dataset.x
    large = dataset.backend.filter_rows(lambda data, rows: data.key_values[rows] > 1, ColumnSet(keys=x))
    subset = large.filter_rows(lambda data, rows: data.key_values[rows] != 0, ColumnSet(keys=label))
    expected = FRAME[(FRAME["x"] > 1) & (FRAME["label"] != "a")]
    assert subset.count_levels(label).tolist() == [(expected["label"] == level).sum() for level in label.levels]
    assert subset.row_count == len(expected) and subset.read(ColumnSet(keys=x)).key_values[subset.rows].min() > 1
    assert not subset.filter_rows(lambda data, rows: data.key_values[rows] < 1, ColumnSet(keys=x)).row_count


def test_a_column_is_read_with_its_recoded_levels(dataset):
    label = dataset.x[1].recode_levels(tuple("dcba"))
    counts = dataset.backend.map_reduce(lambda data, rows: data.keys.count_levels(rows), ColumnSet(keys=label))
    assert (
        counts.tolist()
        == dataset.backend.count_levels(label).tolist()
        == [(FRAME["label"] == level).sum() for level in "dcba"]
    )


def test_a_fit_may_copy_its_columns(dataset):
    y, x = (column._replace(values=column.values.copy()) for column in (dataset.named["y"], dataset.x[0]))
    problem = TrainingData(y, [x], backend=dataset.backend)
    coefficients = dict(LinearFit(problem, problem.all_rows, [DesignMatrixSpec()]).compute_coefficients(0))
    assert [coefficients["x"], coefficients["intercept"]] == pytest.approx(
        np.polyfit(FRAME["x"], FRAME["y"], 1), rel=1e-10
    )


def test_batched_jobs_return_their_results_in_order(dataset):
    def make_job(column):
        def compute_variance():
            backend, data = dataset.backend, ColumnSet(y=column)
            mean = backend.map_reduce(lambda data, rows: data.y_values[rows].sum(), data) / ROW_COUNT
            return backend.map_reduce(lambda data, rows: np.square(data.y_values[rows] - mean).sum(), data) / ROW_COUNT

        return compute_variance

    variances = dataset.backend.run_batched([make_job(dataset.x[0]), make_job(dataset.named["y"])])
    assert variances == pytest.approx(FRAME[["x", "y"]].var(ddof=0).tolist(), rel=1e-12)


@pytest.mark.cluster
def test_reading_a_captured_column_on_a_worker_is_an_error(dask_dataset):
    y = dask_dataset.named["y"]
    with pytest.raises(TypeError, match="must read columns from its ColumnSet"):
        dask_dataset.backend.map_reduce(lambda data, rows: y.values[rows].sum(), ColumnSet(y=y))
