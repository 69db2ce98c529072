"""Missing values and dates among the predictors, on a cluster."""

import numpy as np
import pandas as pd
import pytest

import resample_cli as rs
from tests.support.clusters import assert_matches_in_memory, make_table, write_csv_partitions

pytestmark = pytest.mark.cluster
OPTIONS = {"y": "y", "fold_column": "fold", "iid": True}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    table = make_table()
    rows = np.arange(len(table))
    table["sold"] = pd.to_datetime(18_000 + rows // 40, unit="D").strftime("%d/%m/%Y").where(rows % 100 > 0)
    table["z"] = table.z.where(rows % 10 > 0)
    return write_csv_partitions(tmp_path_factory.mktemp("table"), table)


def test_dates_give_the_answer_in_memory(client, data_directory):
    assert_matches_in_memory(client, "kfold", data_directory, x="x,sold", **OPTIONS)


def test_imputation_is_refused_with_a_remedy(client, data_directory):
    with pytest.raises(rs.DataError, match="can't impute"):
        rs.kfold(data_directory, dask=client, x="x,z", **OPTIONS)
    with pytest.raises(rs.UsageError, match="only drops"):
        rs.kfold(data_directory, dask=client, x="x,z", missing="impute", **OPTIONS)
    assert_matches_in_memory(client, "kfold", data_directory, x="x,z", missing="drop", **OPTIONS)
