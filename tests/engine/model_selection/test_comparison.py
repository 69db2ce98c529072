"""The paired comparison of candidates, the pick and the baseline."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import KFold, cross_val_score

import resample_cli as rs
from tests.support.oracles import AUTO
from tests.support.results import get_text


def test_pairing_detects_a_difference_within_one_standard_error(rng):
    x = rng.uniform(-1, 1, 3000)
    result = rs.kfold({"x": x, "y": x + x * x + rng.standard_t(3, 3000)}, y="y", x="x", degree="1..5")
    rows = result.to_frame().set_index("degree")
    assert rows.one_se[1] and rows.clearly_worse[1] and rows.pick[2] and "Choose degree 2" in get_text(result)
    assert list(rows["diff"]) == approx(list(rows.estimate - rows.estimate.min()))
    assert list(rows.clearly_worse) == list(rows.diff_low > 0)


@pytest.mark.parametrize("options", [{"degree": "1,2"}, {"model": "linear,knn"}, {"model": "knn,linear"}])
def test_the_interval_of_a_difference_uses_paired_row_losses(rng, options):
    x = rng.normal(size=300)
    result = rs.kfold(
        {"x": x, "y": x * x + rng.normal(size=300)}, y="y", x="x", metric="mae", predictions=True, **options
    )
    losses = np.abs(result.predictions.eval("observed - predicted")).to_numpy().reshape(-1, 2)
    [row] = (row for row in result.to_dict()["results"] if not row["best"])
    margin = stats.t.ppf(0.975, 299) * 2**0.5 * stats.sem(losses[:, 0] - losses[:, 1])
    assert row["diff_high"] - row["diff"] == approx(margin, rel=1e-6)


@pytest.mark.simulation
def test_the_family_wise_error_rate_of_equally_good_models(rng):
    def has_false_positive():
        data = dict(zip("abcdef", rng.normal(size=(6, 100)), strict=True))
        data["y"] = sum(data.values()) / 2 + rng.normal(size=100)
        return rs.kfold(data, formula=[f"y ~ {name}" for name in "abcdef"]).to_frame().clearly_worse.any()

    assert sum(has_false_positive() for _ in range(100)) <= 9


def test_copies_within_groups_make_no_model_clearly_worse(rng):
    x = np.repeat(rng.normal(size=30), 50)
    data = {"x": x, "y": x + np.repeat(rng.normal(size=30), 50), "g": np.arange(1500) // 50}
    assert rs.kfold(data, y="y", x="x", degree="1,6", iid=True).to_frame().clearly_worse.any()
    assert not rs.kfold(data, y="y", x="x", degree="1,6", group="g").to_frame().clearly_worse.any()


def test_between_models_the_pick_is_the_one_with_fewer_parameters(rng):
    x = rng.uniform(-1, 1, 200)
    rows = rs.kfold(
        {"x": x, "y": x + rng.normal(size=200)}, y="y", x="x", model="knn,linear", neighbors="20..40"
    ).to_frame()
    assert rows[rows.pick].model.item() == "linear"


def test_models_that_tie_with_the_baseline_have_no_winner(cli):
    line = "kfold default.csv --y default --x income --model logistic,lda --metric error"
    report, output = cli.json(line), " ".join(cli(line).out.split())
    assert [(row["best"], row["beats_baseline"]) for row in report["results"]] == [(True, False)] * 2
    assert sum(row["pick"] for row in report["results"]) == 1 and report["baseline"] == approx(0.0333)
    assert "no winner" in output and "No candidate clearly beats" in output and "always answers No" in output
    assert "It clearly beats" in cli("kfold default.csv --y default --x balance").out


@pytest.mark.parametrize(
    ("dummy", "metric", "scoring"),
    [(DummyRegressor(), "mse", "neg_mean_squared_error"), (DummyClassifier(), "logloss", "neg_log_loss")],
)
def test_the_baseline_is_scored_on_the_same_splits(rng, dummy, metric, scoring):
    x, y = rng.normal(size=(2, 203))
    y = y if metric == "mse" else y > 0.3
    folds = cross_val_score(dummy, x, y, cv=KFold(10, shuffle=True, random_state=0), scoring=scoring)
    assert rs.kfold({"x": x, "y": y}, y="y", x="x", metric=metric).to_dict()["baseline"] == approx(-folds.mean())


@pytest.mark.parametrize("command", ["loocv", "validate", "loocv --group year --weights weight"])
def test_the_baseline_is_degree_zero(cli, command):
    assert [cli.json(f"{command} {AUTO}")["baseline"]] == approx(cli.values(f"{command} {AUTO} --degree 0"))


def test_noise_does_not_beat_the_baseline_of_balanced_classes(rng):
    """Without a row, the other class is the larger, so a majority-class baseline would always be wrong."""
    report = rs.loocv({"x": rng.normal(size=100), "y": ["a", "b"] * 50}, y="y", x="x", model="knn").to_dict()
    assert report["baseline"] == 0.5 and not report["results"][0]["beats_baseline"]


def test_the_baseline_includes_the_offset(rng):
    days = rng.uniform(1, 50, 400)
    data = {"x": rng.normal(size=400), "days": days, "y": rng.poisson(days / 5)}
    _, row = rs.kfold(data, formula=["y ~ x", "y ~ x + offset(log(days))"], model="poisson").to_dict()["results"]
    assert row["baseline"] == approx(row["estimate"], rel=0.02) and not row["beats_baseline"]


def test_the_first_metric_decides(cli):
    line = "kfold default.csv --y default --x balance --model lda,knn --metric"
    rows = cli.rows(f"{line} auc,sensitivity")
    assert [(row["model"], row["metric"], row["pick"]) for row in rows] == [
        (model, metric, model == "lda") for model in ("lda", "knn") for metric in ("auc", "sensitivity")
    ]
    assert [row["estimate"] for row in rows[1::2]] == cli.values(f"{line} sensitivity")
    assert "Guessing" in cli(f"{line} sensitivity").out


def test_a_response_that_does_not_suit_the_metric_or_the_model(cli):
    cli.save(x=range(12), y=np.arange(12) - 2)
    cli.refuses("kfold d.csv --y y --x x --metric deviance", 1, "negative", "line 2")
    for command in ("kfold", "bootstrap"):
        cli.refuses(f"{command} auto.csv --y mpg --x weight --model logistic", 2, "decimals", "--categorical")


def test_nested_on_a_path_gives_the_range_of_its_choices(cli):
    assert "The folds chose penalty" in " ".join(cli(f"kfold {AUTO},weight --model lasso --nested -k 3").out.split())


def test_options_for_two_classes(cli):
    cli.refuses("kfold default.csv --y default --x balance --positive maybe", 1, "'No' and 'Yes'")
    cli.refuses("kfold auto.csv --y origin --x mpg --model lda --threshold 0.2", 1, "two classes")
    cli.refuses(f"kfold {AUTO} --threshold 0.2", 2, "for classes")
    assert cli.json("kfold default.csv --y default --x balance --positive no")["settings"]["positive"] == "No"


def test_a_model_that_loses_to_the_baseline_is_called_worse(cli):
    assert "worse than the baseline" in " ".join(
        cli("kfold default.csv --y default --x balance --threshold 0.1 --metric error").out.split()
    )


def test_the_margin_does_not_grow_with_the_number_of_penalties(cli):
    def compute_margin(count):
        penalties = np.geomspace(3, 0.01, count)
        rows = rs.kfold("auto.csv", y="mpg", x="weight,year,horsepower", model="lasso", penalty=penalties).to_frame()
        assert rows.penalty[(count - 1) // 4] == approx(3 * (0.01 / 3) ** 0.25)
        return rows.eval("diff_high - diff")[(count - 1) // 4]

    assert compute_margin(201) == approx(compute_margin(21), rel=0.05)


def test_a_response_of_integer_codes_gets_a_warning(cli):
    [warning] = cli.json("kfold auto.csv --y origin --x mpg")["warnings"]
    assert "'origin' holds only 1, 2 and 3" in warning and "--categorical" in warning
    for arguments in (
        "origin --model linear",
        "origin --categorical origin",
        "origin --metric mae",
        "cylinders",
        "year",
    ):
        assert not cli.json(f"kfold auto.csv --x mpg --y {arguments}")["warnings"]


def test_the_intervals_of_the_differences_are_scale_equivariant(rng):
    x = rng.normal(size=(8, 200))
    y = x[:4].sum(axis=0) + 3 * rng.normal(size=200)

    def compute_margins(scale):
        data = {"y": scale * y} | {f"x{index}": column for index, column in enumerate(x)}
        rows = rs.kfold(data, y="y", x=".", model="lasso").to_frame()
        return list((rows.diff_high - rows["diff"]) / scale**2)

    for scale in (3, 7, 0.1, 11, 1.3):
        assert compute_margins(scale) == approx(compute_margins(1), rel=1e-3)
