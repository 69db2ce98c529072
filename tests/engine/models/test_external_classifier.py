"""Which methods of the user's classifier are called, and how their results are read."""

import numpy as np
import pytest

import resample_cli


class LookupClassifier:
    """Predicts the label that x indexes, and records the row count of each call of `predict_proba`."""

    def __init__(self, labels, batch_sizes):
        self.labels, self.batch_sizes = np.array(labels), batch_sizes

    def fit(self, x, y):
        self.classes_ = self.labels

    def predict(self, x):
        return self.labels[x[:, 0].astype(int)]

    def predict_proba(self, x):
        self.batch_sizes.append(len(x))
        return np.eye(len(self.labels))[x[:, 0].astype(int)]


def run_kfold(labels, predicted_labels, **options):
    x, batch_sizes = np.arange(60) % len(labels), []
    data = {"x": x, "y": np.array(labels)[x]}
    result = resample_cli.kfold(
        data, y="y", x="x", categorical="y", model=lambda: LookupClassifier(predicted_labels, batch_sizes), **options
    )
    return result.to_dict()["results"][0], sum(batch_sizes)


@pytest.mark.parametrize(
    ("labels", "options"), [(["b", "c", "a"], {}), ([10, 9, -1], {}), (["n", "y"], {"positive": "n"})]
)
def test_labels_are_matched_in_any_order(labels, options):
    row, _ = run_kfold(labels, labels, metric="brier", **options)
    assert (row["estimate"], row["train"]) == (0, 0)
    assert run_kfold(labels, labels, **options)[0]["estimate"] == 0


@pytest.mark.parametrize(
    ("labels", "predicted_labels"), [(["a", "b"], ["a", "z"]), (["a", "b"], [0, 1]), ([1, 2], [1, 1.5])]
)
def test_a_prediction_that_is_no_class_is_refused(labels, predicted_labels):
    with pytest.raises(resample_cli.DataError, match="is not a class"):
        run_kfold(labels, predicted_labels)


@pytest.mark.parametrize(("metric", "row_count"), [("error", 60), ("brier", 120)])
def test_the_training_rows_get_probabilities_only_for_a_metric(metric, row_count):
    assert run_kfold(["a", "b"], ["a", "b"], metric=metric)[1] == row_count
