"""`score`, against scikit-learn's metrics, DeLong's and McNemar's tests, and on columns that could mislead."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import metrics

import resample_cli as rs

CLASS_METRICS = {
    "auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "log_loss": metrics.log_loss,
    "brier": metrics.brier_score_loss,
    "accuracy": lambda y, p, **weights: metrics.accuracy_score(y, p > 0.5, **weights),
    "f1": lambda y, p, **weights: metrics.f1_score(y, p > 0.5, **weights),
    "precision": lambda y, p, **weights: metrics.precision_score(y, p > 0.5, **weights),
    "recall": lambda y, p, **weights: metrics.recall_score(y, p > 0.5, **weights),
    "balanced": lambda y, p, **weights: metrics.balanced_accuracy_score(y, p > 0.5, **weights),
}
NUMERIC_METRICS = {
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "mape": metrics.mean_absolute_percentage_error,
    "r2": metrics.r2_score,
}


@pytest.fixture
def frame(rng):
    x, z, noise = rng.normal(size=(3, 300))
    a, b = (np.clip(1 / (1 + np.exp(1 - signal)), 0.01, 0.99).round(2) for signal in (x, x + z))
    design = {"w": rng.integers(1, 4, 300), "site": rng.choice(["north", "south"], 300)}
    return pd.DataFrame(
        {"y": (rng.random(300) < b) * 1, "a": a, "b": b, "amount": 9 + x + noise, "guess": 9 + x, **design}
    )


def score(data, **options):
    return rs.score(data, **{"y": "y", "predicted": "a,b", "replicates": 200} | options).to_frame()


@pytest.mark.parametrize("weights", [None, "w"])
def test_estimates_equal_scikit_learns(frame, weights):
    options = {"weights": weights, "weight_type": weights and "sampling"}
    for y, column, oracles in [("y", "a", CLASS_METRICS), ("amount", "guess", NUMERIC_METRICS)]:
        rows = score(frame, y=y, predicted=column, metric=list(oracles), **options)
        expected = [oracle(frame[y], frame[column], sample_weight=frame.get(weights)) for oracle in oracles.values()]
        assert list(rows.estimate) == approx(expected)
        assert ((rows.ci_low < rows.estimate) & (rows.estimate < rows.ci_high)).all()


def test_the_auc_has_delongs_standard_error_and_test(frame):
    positives, negatives = (frame[frame.y == level][["a", "b"]].to_numpy().T for level in (1, 0))
    wins = (np.sign(positives[:, :, None] - negatives[:, None]) + 1) / 2
    covariance = sum(np.cov(placements) / placements.shape[1] for placements in (wins.mean(2), wins.mean(1)))
    z = np.diff(wins.mean((1, 2)))[0] / np.sqrt([1, -1] @ covariance @ [1, -1])
    rows = score(frame)
    assert list(rows.se) == approx(np.sqrt(covariance.diagonal()))
    assert stats.norm.isf(rows.p_value[1] / 2) == approx(abs(z), rel=0.03)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 25), st.integers(0, 25), st.integers(2, 60))
def test_correct_columns_get_clopper_pearsons_interval_and_mcnemars_exact_test(gains, losses, ties):
    data = {"a": [0] * gains + [1] * (losses + ties), "b": [1] * gains + [0] * losses + [1] * ties}
    row = score(data, y=None, iid=True).iloc[1]
    assert (row.ci_low, row.ci_high) == approx(tuple(stats.binomtest(gains + ties, row.n).proportion_ci()))
    assert row.p_value == approx(stats.binomtest(gains, gains + losses).pvalue if gains + losses else 1, rel=1e-4)
    assert -1 <= row.diff_low <= row["diff"] <= row.diff_high <= 1
    assert (row.diff_low > 0 or row.diff_high < 0) == (row.p_value < 0.05)


@pytest.mark.parametrize("metric", ["average-precision", "calibration-slope", "f1", "balanced"])
def test_a_standard_error_is_near_the_bootstraps(frame, rng, metric):
    def resample():
        return score(frame.iloc[rng.integers(0, 300, 300)], predicted="b", metric=metric, iid=True).estimate[0]

    assert score(frame, predicted="b", metric=metric).se[0] == approx(np.std([resample() for _ in range(60)]), rel=0.3)


def test_frequency_weights_give_the_expanded_tables_answer(frame):
    options = {"metric": "auc,accuracy,f1,balanced,average-precision,calibration-slope", "by": "site"}
    expected = score(frame.loc[frame.index.repeat(frame.w)], iid=True, **options)
    pd.testing.assert_frame_equal(score(frame, weights="w", weight_type="frequency", **options), expected, rtol=1e-4)


def test_copies_within_clusters_stop_the_run_and_add_no_precision(frame):
    copies = frame.assign(document=frame.index).loc[frame.index.repeat(4)].reset_index(drop=True)
    copies["question"] = copies.index
    with pytest.raises(rs.DataError, match="document"):
        score(copies)
    clustered, plain = (
        score(data, metric="auc,accuracy,f1", **options)
        for data, options in [(copies, {"group": "document"}), (frame, {})]
    )
    assert list(clustered.se) == approx(list(plain.se), rel=0.02)
    assert list(clustered.ci_low) == approx(list(plain.ci_low), abs=0.01)


def test_serial_errors_stop_the_run_and_blocks_widen_the_interval(rng):
    errors = np.convolve(rng.normal(size=419), np.ones(20), "valid")
    data = {"day": pd.date_range("2020", periods=400).astype(str), "y": 50 + errors, "a": np.full(400, 50.5)}
    with pytest.raises(rs.DataError, match="block"):
        score(data, predicted="a")
    assert score(data, predicted="a", block="auto").se[0] > 2 * score(data, predicted="a", iid=True).se[0]


def test_a_group_gets_the_result_of_its_own_rows_and_holms_adjustment(frame):
    rows = score(frame, by="site")
    assert rows.ci_low[3] == approx(score(frame[frame.site == "south"]).ci_low[1])
    assert rows.p_adjusted.min() == approx(2 * rows.p_value.min())


def test_probabilities_of_the_other_class_stop_the_run(frame):
    flipped = frame.assign(y=np.where(frame.y, "left", "stayed"), a=1 - frame.a, b=1 - frame.b)
    with pytest.raises(rs.DataError, match="probabilities of 'stayed'"):
        score(flipped)
    assert list(score(flipped, positive="stayed").estimate) == approx(list(score(frame).estimate))


def test_scores_need_a_threshold_on_their_own_scale(frame):
    percents = frame.assign(a=100 * frame.a, b=100 * frame.b)
    for options, message in [
        ({"metric": "f1"}, "on that scale"),
        ({"metric": "f1", "threshold": 0.5}, "every row in one class"),
        ({"metric": "brier"}, "needs probabilities"),
    ]:
        with pytest.raises(rs.DataError, match=message):
            score(percents, **options)
    assert score(percents, metric="f1", threshold=50).equals(score(frame, metric="f1"))
    [warning] = rs.score(percents.assign(a=percents.a - 20), y="y", predicted="a", threshold=0.5).warnings
    assert "holds no probabilities" in warning


def test_classes_match_across_spellings_or_stop_the_run(frame):
    is_predicted = frame.a > 0.5
    data = frame.assign(y=np.where(frame.y, "Yes", "No"), a=is_predicted * 1, b=np.where(is_predicted, "TRUE", "FALSE"))
    assert list(score(data).estimate) == approx([(is_predicted == frame.y).mean()] * 2)
    with pytest.raises(rs.DataError, match="Spell the classes alike"):
        score(data.assign(b=np.where(is_predicted, "Positive", "No")))
    with pytest.raises(rs.DataError, match="name it in `positive`"):
        score(data.assign(y=np.where(frame.y, "spam", "ham")), predicted="a")


def test_an_answer_that_is_no_class_counts_as_wrong():
    data = {"y": list("ABCD") * 5, "a": [*list("abcd") * 4, "refused", "b", "c", "a"]}
    result = rs.score(data, y="y", predicted="a", metric="accuracy,f1")
    expected_f1 = metrics.f1_score(data["y"], np.char.upper(data["a"]), labels=list("ABCD"), average="macro")
    assert list(result.to_frame().estimate) == approx([0.9, expected_f1])
    assert "counts as a wrong answer" in result.warnings[0]


def test_integer_codes_are_ambiguous_without_a_metric():
    data = {"y": [0, 1, 2] * 5, "a": [0, 1, 1] * 5}
    with pytest.raises(rs.DataError, match="classes or numbers"):
        score(data, predicted="a")
    assert score(data, predicted="a", metric="accuracy").estimate[0] == approx(2 / 3)


def test_a_row_missing_in_one_column_is_dropped_for_all(frame):
    result = rs.score(frame.assign(b=frame.b.mask(frame.index < 20)), y="y", predicted="a,b")
    assert result.to_frame().equals(score(frame[20:]))
    assert "20 dropped rows for every column" in " ".join(repr(result).split())


def test_perfect_columns_keep_their_uncertainty():
    y = np.arange(40) % 2
    rows = score({"y": y, "a": 0.2 + 0.6 * y, "b": 0.1 + 0.8 * y}, metric="accuracy,auc,f1,balanced")
    assert (rows.estimate == 1).all() and (rows.ci_low < 0.96).all() and (rows.diff_high.dropna() > 0.04).all()


def test_the_closing_sentence_gives_the_finding(frame):
    result = pickle.loads(pickle.dumps(rs.score(frame, y="y", predicted="a,b")))
    assert "b is better than a in AUC" in repr(result)
    assert "don't show whether" in repr(rs.score(frame.assign(b=frame.a), y="y", predicted="a,b"))
    assert [axes.get_title() for axes in result.plot().axes[1:]] == ["ROC", "Precision and recall", "Calibration"]
    assert "observed" in rs.score(frame, y="amount", predicted="guess", replicates=50).plot().axes[1].get_title()


@pytest.mark.parametrize("row_count", [1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"group": "site"}, {"weights": "w", "weight_type": "sampling"}, {"block": 2}])
def test_tiny_groups_give_a_note_or_an_interval(frame, row_count, options):
    data = frame[:30].assign(part=np.arange(30) // row_count)
    result = rs.score(data, y="y", predicted="a,b", by="part", metric=[*CLASS_METRICS, "calibration-slope"], **options)
    rows = result.to_frame()
    assert (rows.note.notna() | rows.ci_method.notna()).all() and repr(result)


@pytest.mark.parametrize(
    "options",
    [{"x": "a"}, {"stratify": "site"}, {"dask": "local"}, {"predicted": "y,a"}, {"metric": "auc", "threshold": 0.3}],
)
def test_an_inapplicable_option_is_refused(frame, options):
    with pytest.raises(rs.UsageError):
        score(frame, **options)


@pytest.mark.parametrize("name", ["stayed", "p[stayed]", ".pred_stayed"])
def test_a_column_that_is_named_after_a_class_holds_its_probabilities(name):
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.7, 0.8, 60)  # too weak for the ranking to show the direction
    has_stayed = rng.random(60) < probabilities
    data = {"y": np.where(has_stayed, "stayed", "left"), name: probabilities}
    document = rs.score(data, y="y", predicted=name, metric="logloss").to_dict()
    assert document["settings"]["positive"] == "stayed"
    assert document["results"][0]["estimate"] == approx(metrics.log_loss(has_stayed, probabilities))
    assert rs.score(data, y="y", predicted=name, positive="left").to_dict()["settings"]["positive"] == "left"


def test_a_default_column_label_names_no_class():
    probabilities = np.linspace(0.1, 0.9, 40)
    result = rs.score(pd.DataFrame(probabilities), y=(probabilities > 0.5).astype(int), predicted="0", iid=True)
    assert result.to_frame().estimate[0] == 1


def test_y_may_be_an_array():
    y, predicted = np.random.default_rng(0).normal(size=(2, 40))
    estimate = rs.score({"a": predicted}, y=y, predicted="a").to_frame().estimate[0]
    assert estimate == approx(metrics.root_mean_squared_error(y, predicted))


def test_the_advice_for_three_classes_names_only_metrics_that_work():
    data = {"y": list("abc") * 10, "answer": list("abcabb") * 5}
    with pytest.raises(rs.DataError, match="The metrics for more are") as raised:
        rs.score(data, y="y", predicted="answer", metric="sensitivity")
    names = str(raised.value).rpartition(" are ")[2].rstrip(".").split(", ")
    assert len(rs.score(data, y="y", predicted="answer", metric=names, iid=True).to_frame()) == len(names)
