"""Ridge, the lasso and forward selection through the commands, against R and scikit-learn."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import resample_cli as rs
from resample_cli.engine.models.penalized.path import LeastSquaresPathFit
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet

SIX_PREDICTORS = "auto.csv --y mpg --x cylinders,displacement,horsepower,weight,acceleration,year"
TEN_FOLDS = KFold(10, shuffle=True, random_state=0)
MSE = "neg_mean_squared_error"


def add_scaler(model):
    return make_pipeline(StandardScaler(), model)


def make_lasso(penalty=1.0):
    return add_scaler(Lasso(penalty, tol=1e-13, max_iter=10**6))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            f"loocv {SIX_PREDICTORS} --model forward --size 1..4",
            [18.8516113114, 11.8356392425, 11.9948872379, 12.2047439213],
        ),
        (f"kfold {SIX_PREDICTORS} --model lasso --penalty 1,0.1,0.01", [13.4332274636, 11.9831081144, 12.1073678624]),
        (f"kfold {SIX_PREDICTORS} --model ridge --penalty 1,0.1,0.01", [16.3602043164, 12.6471818590, 12.1354526525]),
        (
            "kfold default.csv --y default --x balance,income,student --model lasso --penalty 0.01,0.001 "
            "--metric logloss",
            [0.08350846, 0.07899819],
        ),
    ],
)
def test_figures_from_plain_refits_by_leaps_glmnet_and_scikit_learn(cli, monkeypatch, line, expected):
    fits, original_init = [], CenteredTrainingSet.__init__
    monkeypatch.setattr(CenteredTrainingSet, "__init__", lambda *arguments: fits.append(original_init(*arguments)))
    assert cli.values(line) == approx(expected, abs=1e-8)
    assert len(fits) == 1  # every split took the fast path


@pytest.mark.parametrize("shape", [(80, 5), (40, 90)])
def test_against_scikit_learn(cli, rng, shape):
    x = rng.normal(size=shape) * rng.lognormal(size=shape[1]) + 50
    y = x[:, 0] / x[:, 0].std() + rng.normal(size=shape[0])
    is_positive, training_rows = y > np.median(y), shape[0] * 0.9
    cli.save(**{f"x{index}": column for index, column in enumerate(x.T)}, y=y)
    oracle = [make_lasso(0.2), add_scaler(Ridge(0.2 * training_rows))]
    expected = [-cross_val_score(model, x, y, cv=TEN_FOLDS, scoring=MSE).mean() for model in oracle]
    assert cli.values("kfold d.csv --y y --x . --model lasso,ridge --penalty 0.2") == approx(expected, rel=1e-9)

    cli.save(**{f"x{index}": column for index, column in enumerate(x.T)}, y=np.where(is_positive, "yes", "no"))
    model = add_scaler(LogisticRegression(C=1 / (0.2 * training_rows), solver="newton-cholesky", tol=1e-13))
    losses = [
        -np.log(
            model.fit(x[train], is_positive[train]).predict_proba(x[test])[np.arange(len(test)), is_positive[test] * 1]
        ).mean()
        for train, test in TEN_FOLDS.split(x)
    ]
    actual = cli.values("kfold d.csv --y y --x . --model ridge --penalty 0.2 --metric logloss")
    assert actual == approx([np.mean(losses)], rel=1e-8)


def test_a_long_logistic_path_on_many_rows_equals_its_fits_one_by_one(cli):
    line = "validate default.csv --y default --x . --model lasso --metric logloss"
    rows = cli.rows(line)[49::25]
    single_fits = cli.rows(f"{line} --penalty {','.join(str(row['penalty']) for row in rows)}")
    for key in ("estimate", "train", "nonzero"):
        assert [row[key] for row in rows] == approx([row[key] for row in single_fits], rel=1e-8)


def test_powers_and_levels_are_penalized_as_their_columns(cli):
    auto = pd.read_csv("auto.csv")
    x = np.column_stack([auto.weight, auto.weight**2, auto.origin == 2, auto.origin == 3])
    expected = -cross_val_score(make_lasso(0.05), x, auto.mpg, cv=TEN_FOLDS, scoring=MSE).mean()
    line = "kfold auto.csv --y mpg --x weight,origin --categorical origin --degree 2 --model lasso --penalty 0.05"
    assert cli.values(line) == approx([expected], rel=1e-9)


def test_nested_chooses_the_penalty_within_each_fold(cli):
    auto, penalties = pd.read_csv("auto.csv"), [1, 0.3, 0.01]
    search = GridSearchCV(
        make_lasso(), {"lasso__alpha": penalties}, cv=KFold(4, shuffle=True, random_state=0), scoring=MSE
    )
    x = ["weight", "year", "acceleration"]
    expected = -cross_val_score(search, auto[x], auto.mpg, cv=search.cv, scoring=MSE).mean()
    result = rs.kfold(auto, y="mpg", x=x, model="lasso", penalty=np.array(penalties), folds=4, nested=True).to_frame()
    assert list(result.penalty[:3]) == penalties
    assert result.estimate.iloc[-1] == approx(expected, rel=1e-9)


def test_forward_shows_no_skill_on_noise(rng):
    ratios = []
    for _ in range(8):
        columns = {f"x{index}": rng.normal(size=50) for index in range(200)} | {"y": rng.normal(size=50)}
        rows = rs.kfold(columns, y="y", x=".", model="forward").to_frame()
        assert list(rows["size"]) == list(range(1, 25))
        assert rows.train.iloc[-1] < 0.05 * columns["y"].var()
        ratios.append(rows.estimate / columns["y"].var())
    assert np.mean(ratios, axis=0).min() > 1


def test_forward_of_every_column_is_least_squares(cli):
    assert cli.values(f"kfold {SIX_PREDICTORS} --model forward")[-1] == approx(
        cli.values(f"kfold {SIX_PREDICTORS}")[0], rel=1e-11
    )


def test_one_row_with_nearly_all_the_weight_costs_no_digits(cli, rng):
    x, y, weights = rng.normal(size=(2, 40)), rng.normal(size=40), np.append(1e12, np.ones(39))
    cli.save(a=x[0], b=x[1], y=y, w=weights)
    actual = cli.predictions("loocv d.csv --y y --x a,b --weights w --model forward --size 2").predicted
    columns = np.column_stack([np.ones(40), x.T - x[:, 0]])
    for row in (0, 1):
        roots = np.sqrt(weights) * (np.arange(40) != row)
        coefficients = np.linalg.lstsq(columns * roots[:, None], (y - y[0]) * roots)[0]
        assert actual[row] == approx(y[0] + columns[row] @ coefficients, abs=1e-9)


def test_sizes_that_the_data_cannot_supply(cli, rng):
    rows = cli.rows(f"kfold {SIX_PREDICTORS} --model forward --size 0,6,7")
    assert [row["estimate"] is None for row in rows] == [False, False, True]
    assert "only 6 columns" in rows[2]["note"]
    cli.save(**{name: rng.normal(size=8) for name in "abcdefghijy"})
    rows = cli.rows("kfold d.csv --y y --x . --model forward --size 3,4 -k 2")
    assert rows[0]["estimate"] > 0
    assert "4 rows can't determine 5 coefficients" in rows[1]["note"]


@pytest.mark.parametrize("model", ["lasso", "ridge"])
def test_separated_classes_have_a_fit_at_every_penalty(cli, rng, model):
    x = rng.normal(size=60)
    cli.save(x=x + np.sign(x), z=rng.normal(size=60), y=np.where(x > 0, "yes", "no"))
    losses = cli.values(f"kfold d.csv --y y --x . --model {model} --metric logloss")
    assert losses[0] > 0.6 and 0 < min(losses) < 1e-3


def test_a_training_set_with_one_class_is_not_estimable(cli, rng):
    cli.save(x=rng.normal(size=40), y=["yes"] + ["no"] * 39)
    cli.refuses("kfold d.csv --y y --x x --model lasso", 1, "one class")


@pytest.mark.parametrize("model", ["lasso", "ridge", "forward"])
def test_constant_columns(cli, rng, model):
    cli.save(x=rng.normal(size=30), same=0.1, y=rng.normal(size=30), flat=0.7)
    report = cli.json(f"kfold d.csv --y y --x same,x --model {model}")
    assert "'same'" in report["warnings"][0]
    assert [row["estimate"] for row in report["results"]] == approx(
        cli.values(f"kfold d.csv --y y --x x --model {model}")
    )
    assert cli.values(f"kfold d.csv --y flat --x x --model {model}") == [0]
    intercept_only = cli.values("kfold d.csv --y y --degree 0")
    assert cli.values(f"kfold d.csv --y y --x x --degree 0 --model {model}") == approx(intercept_only)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--model lasso --penalty 0", 2, "above 0"),
        ("--model ridge --penalty 1,-1", 2, "above 0"),
        ("--model lasso --penalty nan", 2, "Give a number"),
        ("--penalty 1", 2, "needs --model lasso or ridge"),
        ("--model lasso --size 2", 2, "It is for forward"),
        ("--model ridge --degree 50", 1, "too large"),
    ],
)
def test_invalid_options_are_refused(cli, options, status, words):
    cli.refuses(f"kfold {SIX_PREDICTORS} {options}", status, words)


def test_a_path_shows_in_brief_with_the_columns_that_it_keeps(cli):
    auto, line = pd.read_csv("auto.csv"), f"loocv {SIX_PREDICTORS} --model lasso"
    rows, out = cli.rows(line), cli(line).out
    assert (len(rows), rows[0]["nonzero"], rows[-1]["nonzero"]) == (100, 0, 6)
    [selected], [best] = ([row for row in rows if row[mark]] for mark in ("pick", "best"))
    shown = [text.split()[0] for text in out.splitlines() if "█" in text]
    assert len(shown) == 7
    assert {f"{selected['penalty']:.3g}", f"{best['penalty']:.3g}"} <= set(shown[1:-1])

    x = auto[SIX_PREDICTORS.split()[-1].split(",")]
    slopes = pd.Series(make_lasso(selected["penalty"]).fit(x, auto.mpg)[-1].coef_, x.columns)
    *kept, last = slopes[slopes != 0].abs().sort_values(ascending=False).index
    assert selected["nonzero"] == len(kept) + 1
    assert f"{', '.join(kept)} and {last}." in " ".join(out.split())


def test_several_paths_each_show_their_best(cli):
    line = f"loocv {SIX_PREDICTORS} --model linear,ridge,lasso --degree 1,2 --metric r2"
    rows, out = pd.DataFrame(cli.rows(line)), cli(line).out
    assert out.count("█ ") < 12
    for estimate in rows.groupby(["model", "degree"]).estimate.max():
        assert f"{estimate:.4f}" in out


def test_the_plot_has_the_standardized_coefficients_against_the_log_penalty(cli):
    auto, x = pd.read_csv("auto.csv"), ["weight", "year"]
    errors, paths = rs.kfold(auto, y="mpg", x=x, model="lasso").plot().axes
    assert errors.get_xscale() == paths.get_xscale() == "log"
    assert [text.get_text() for text in paths.figure.legends[-1].get_texts()] == x
    penalties = paths.lines[0].get_xdata()
    expected = make_lasso(penalties[30]).fit(auto[x], auto.mpg)[-1].coef_
    assert [line.get_ydata()[30] for line in paths.lines[:2]] == approx(expected, rel=1e-9)


@pytest.mark.parametrize("model", ["lasso", "ridge", "forward"])
def test_noise_with_more_columns_than_rows_is_shown_and_drawn(cli, rng, model):
    cli.save(**{f"_${index}$": rng.normal(size=30) for index in range(40)}, y=rng.normal(size=30))
    outcome = cli(f"kfold d.csv --y y --x . --model {model} --plot p.png")
    assert (outcome.status, outcome.err) == (0, "")
    assert "No candidate" in outcome.out


def test_predict_uses_the_fit_to_all_rows(cli):
    auto, x = pd.read_csv("auto.csv"), ["weight", "year"]
    document = cli.json("predict auto.csv --y mpg --x weight,year --model lasso --at weight=3000,year=80")
    oracle = make_lasso(document["model"]["penalty"]).fit(auto[x].to_numpy(), auto.mpg)
    assert document["results"][0]["predicted"] == approx(oracle.predict([[3000, 80]])[0], rel=1e-9)
    intercept, *slopes = (term["estimate"] for term in document["model"]["coefficients"])
    assert intercept + np.dot(slopes, [3000, 80]) == approx(document["results"][0]["predicted"], rel=1e-12)


def test_formulas_and_weights_against_glmnet(cli):
    """From glmnet 4.1 with thresh = 1e-20, refitted on the same folds."""
    formula = "mpg ~ log(horsepower) * weight + C(origin) + ns(year, 3) + poly(displacement, 2)"
    line = "kfold auto.csv --model lasso --penalty 0.3,0.01 --rng r"
    assert cli.values(f"{line} --formula '{formula}'") == approx([8.715405182, 8.101365923], abs=1e-8)
    weighted = cli.values(f"{line} --y mpg --x horsepower,year --weights weight")
    assert weighted == approx([18.77976851, 18.68855630], abs=1e-8)


def save_years(cli, rng):
    year = rng.uniform(2000, 2020, 60)
    y = np.sin((year - 2000) / 3) + 0.1 * rng.normal(size=60)
    cli.save(year=year, y=y, w=rng.uniform(0.5, 2, 60))
    return year, y


YEARS = "d.csv --y y --x year --degree 4"


@pytest.mark.parametrize("command", ["kfold", "loocv", "kfold --weights w"])
def test_ridge_path_reaches_least_squares_on_powers_of_a_year(cli, rng, monkeypatch, command):
    save_years(cli, rng)
    fits, original_init = [], CenteredTrainingSet.__init__
    monkeypatch.setattr(CenteredTrainingSet, "__init__", lambda *arguments: fits.append(original_init(*arguments)))
    report = cli.json(f"{command} {YEARS} --model ridge,linear")
    *_, last, linear = (row["estimate"] for row in report["results"])
    assert last == approx(linear, rel=1e-3) and not report["warnings"] and len(fits) == 1


@pytest.mark.parametrize("penalty", [1e-3, 1e-11, 1e-16])
def test_ridge_on_a_years_powers_against_exact_arithmetic(cli, rng, penalty):
    year, y = save_years(cli, rng)
    x, expected = np.vectorize(mpmath.mpf)(np.column_stack([year**power for power in range(1, 5)])), []
    with mpmath.workdps(60):
        for train, test in TEN_FOLDS.split(y):
            centered = x - x[train].mean(axis=0)
            gram = centered[train].T @ centered[train]
            system = mpmath.matrix((gram + penalty * np.diag(gram.diagonal())).tolist())
            slopes = np.array(list(mpmath.lu_solve(system, list(centered[train].T @ y[train]))))
            expected.append(float(np.mean((y[test] - y[train].mean() - centered[test] @ slopes) ** 2)))
    assert cli.values(f"kfold {YEARS} --model ridge --penalty {penalty}", "folds")[0] == approx(expected, rel=1e-6)


def test_forward_warns_when_it_stops_early(cli, rng):
    save_years(cli, rng)
    assert "stops at 3 columns" in cli.json(f"kfold {YEARS} --model forward --size 4")["warnings"][0]
    assert not cli.json(f"kfold {YEARS} --model forward --size 3")["warnings"]


def test_a_path_that_may_miss_the_best_fit_warns(cli, rng):
    save_years(cli, rng)
    [warning] = cli.json(f"kfold {YEARS} --model lasso")["warnings"]
    assert "nearly collinear" in warning and "--model linear" in warning
    x = np.append(rng.uniform(1, 2, 30), rng.uniform(-2, -1, 30))
    cli.save(x=x, y=x > 0)
    [warning] = cli.json("kfold d.csv --y y --x x --model ridge --metric logloss")["warnings"]
    assert "still improving" in warning and "--penalty" in warning
    assert not cli.json(f"kfold {SIX_PREDICTORS} --model ridge,lasso")["warnings"]


def test_panels_share_colors_and_a_legend_that_overlaps_none(cli):
    figure = rs.kfold("auto.csv", y="mpg", x=["displacement", "weight", "year"], model=["ridge", "lasso"]).plot()
    figure.draw_without_rendering()
    ridge, lasso = ({line.get_color(): line.get_ydata()[-1] for line in axes.lines[:3]} for axes in figure.axes[2:])
    assert len(ridge) == 3 and ridge == approx(lasso, abs=0.05)
    boxes = [legend.get_window_extent() for legend in figure.legends]
    assert not any(axes.get_legend() or axes.bbox.count_overlaps(boxes) for axes in figure.axes)


@pytest.mark.parametrize("command", ["loocv", "validate", "kfold --time t"])
def test_ridge_fast_path_on_powers_of_a_year_equals_refits(cli, rng, monkeypatch, command):
    year, y = save_years(cli, rng)
    cli.save(year=year, twin=year, flat=np.ones(60), kind=["a", "b"] * 29 + ["a", "c"], t=range(60), y=y)
    line = f"{command} d.csv --y y --x year,twin,flat,kind --degree 4 --model ridge --penalty 1,1e-9,1e-18"
    actual = cli.values(line)
    monkeypatch.setattr(LeastSquaresPathFit, "build_fast_path", lambda *_: None)
    assert actual == approx(cli.values(line), rel=1e-5)
