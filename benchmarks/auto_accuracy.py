"""Compare the test loss of --model auto with that of scikit-learn's default HistGradientBoosting, on public tables.

Usage: python benchmarks/auto_accuracy.py DIRECTORY

DIRECTORY holds NAME.csv for each table of the Python package ISLP below, and md_NAME.csv for each of the R package
modeldata. None of them was used to choose a default. The result replaces the table in docs/trees.md.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from publish import publish_table
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

import resample_cli as rs

TEST_FRACTION = 0.3
# The response of each table, and the columns that identify a row or restate the response.
TABLES = {
    "Auto": ("mpg", ["name"]),
    "Carseats": ("Sales", []),
    "College": ("Outstate", []),
    "Hitters": ("Salary", []),
    "OJ": ("Purchase", []),
    "Wage": ("wage", ["logwage"]),
    "Default": ("default", []),
    "Bikeshare": ("bikers", ["casual", "registered"]),
    "md_concrete": ("compressive_strength", []),
    "md_attrition": ("Attrition", []),
    "md_cells": ("class", ["case"]),
    "md_hpc_data": ("class", []),
}


def compare_on_table(path, response, excluded_columns):
    """Return the row count, the pick's model, and the test losses of the pick and of the peer."""
    frame = pd.read_csv(path).drop(columns=excluded_columns, errors="ignore").dropna(subset=response)
    is_numeric = pd.api.types.is_numeric_dtype(frame[response])
    train, test = train_test_split(frame, test_size=TEST_FRACTION, random_state=0)
    result = rs.predict(train, y=response, x=".", model="auto", new=test.drop(columns=response), iid=True)
    predictions, model = result.to_frame(), result.to_dict()["model"]["model"]

    features = frame.drop(columns=response)
    features = features.astype(dict.fromkeys(features.select_dtypes(exclude="number"), "category"))
    peer = (HistGradientBoostingRegressor if is_numeric else HistGradientBoostingClassifier)(random_state=0)
    peer.fit(features.loc[train.index], train[response])
    if is_numeric:
        estimates = predictions.predicted, peer.predict(features.loc[test.index])
        return len(frame), model, *(mean_squared_error(test[response], values) for values in estimates)
    estimates = predictions[[f"p[{level}]" for level in peer.classes_]], peer.predict_proba(features.loc[test.index])
    return len(frame), model, *(log_loss(test[response], values, labels=peer.classes_) for values in estimates)


def generate_rows(directory):
    """Yield the cells of each table's row, and then those of the geometric mean."""
    ratios = []
    for name, (response, excluded_columns) in TABLES.items():
        row_count, model, loss, peer_loss = compare_on_table(directory / f"{name}.csv", response, excluded_columns)
        ratios.append(loss / peer_loss)
        table = f"{name.removeprefix('md_')}: `{response}`"
        yield [table, f"{row_count:,}", model, f"{loss:.4g}", f"{peer_loss:.4g}", f"{ratios[-1] - 1:+.1%}"]
    yield ["geometric mean", "", "", "", "", f"{np.exp(np.log(ratios).mean()) - 1:+.1%}"]


if __name__ == "__main__":
    header = ["table and response", "rows", "pick", "`auto`", "scikit-learn", "change"]
    publish_table("trees.md", "accuracy", header, generate_rows(Path(sys.argv[1])))
