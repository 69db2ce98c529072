"""Duplicate rows, repeated ids, serial correlation and leakage."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.signal import lfilter

import resample_cli as rs
from resample_cli import DataError


def get_text(result):
    return " ".join(repr(result).split())


def get_estimate(result):
    return result.to_dict()["results"][0]["estimate"]


def make_noise(rng, row_count=200, names="abcy"):
    return pd.DataFrame(rng.normal(size=(row_count, len(names))).round(2), columns=list(names))


def make_patients(rng, unit_sd=1.0, name="patient_id", unit_count=60, rows_per_unit=5):
    unit = np.repeat(np.arange(unit_count), rows_per_unit)
    values = unit_sd * rng.normal(size=(unit_count, 3))[unit] + 0.2 * rng.normal(size=(len(unit), 3))
    return pd.DataFrame(values, columns=["u", "v", "y"]).assign(**{name: 1000 + unit}, arm=unit % 2)


def make_series(rng, correlation, row_count=365):
    x, y = lfilter([1], [1, -correlation], rng.normal(size=(2, row_count)))
    return pd.DataFrame({"date": pd.date_range("2020-01-01", periods=row_count), "x": x, "y": y})


@pytest.mark.parametrize("command", [rs.kfold, rs.validate, rs.loocv])
def test_copies_are_held_out_together(rng, command):
    frame = make_noise(rng)
    frame = pd.concat([frame, frame.iloc[:100]]).assign(fresh_id=np.arange(300))
    options = {"y": "y", "x": "a,b,c", "model": "knn", "neighbors": 1, "predictions": True}
    result = command(frame, **options)
    folds = result.predictions.set_index("row").fold.reindex(range(1, 301)).fillna(-1).to_numpy()
    assert list(folds[:100]) == list(folds[200:]) and result.to_dict()["data"]["duplicates"] == 100
    assert "100 duplicates held out with their originals" in get_text(result)
    assert get_estimate(command(frame, iid=True, **options)) < 0.8 * get_estimate(result)


def test_an_oversampled_class_gives_noise_no_auc(rng):
    frame = make_noise(rng, 600).assign(y=np.arange(600) < 60)
    frame = pd.concat([frame, frame[frame.y].sample(480, replace=True, random_state=0)])
    options = {"y": "y", "x": ".", "model": "knn", "neighbors": 1, "metric": "auc", "stratify": "y"}
    assert get_estimate(rs.kfold(frame, **options)) == approx(0.5, abs=0.08)
    assert get_estimate(rs.kfold(frame, iid=True, **options)) > 0.9


def test_copies_far_down_a_large_table_are_found(rng):
    frame = pd.DataFrame(rng.normal(size=(60_000, 2)), columns=["x", "y"])
    assert rs.kfold(pd.concat([frame, frame]), y="y", x="x").to_dict()["data"]["duplicates"] == 60_000


def test_prediction_intervals_allow_for_copies(rng):
    frame, new = make_noise(rng), make_noise(rng, 400)
    rows = rs.predict(pd.concat([frame] * 3), y="y", x=".", model="knn", neighbors=1, new=new).to_frame()
    assert new.y.between(rows.low, rows.high).mean() > 0.9


@pytest.mark.parametrize(
    "line",
    [
        "bootstrap d.csv --x a",
        "permute d.csv --x a --y b",
        "kfold d.csv --y y --x a,b --interval --repeats 2",
        "kfold d.csv --y y --x a,b --rng r",
    ],
)
def test_commands_that_cannot_group_copies_stop_and_ask(cli, rng, line):
    pd.concat([make_noise(rng)] * 2).to_csv("d.csv", index=False)
    cli.refuses(line, 1, "200 of 400 rows are exact duplicates", "--iid")
    assert cli.rows(f"{line} --iid")


def test_one_column_of_measurements_can_be_duplicated(rng):
    with pytest.raises(DataError, match="duplicates"):
        rs.bootstrap({"x": np.repeat(rng.normal(size=100), 3)}, x="x")


def test_rows_with_distinct_ids_are_separate_observations(rng):
    catalog = make_noise(rng, 100).sample(400, replace=True, random_state=0)
    assert rs.bootstrap(catalog.assign(order_id=np.arange(400)), x="a", replicates=20).to_dict()["results"]


DISCRETE_COLUMNS = {
    "ratings": lambda rng, latent: np.clip(np.round(3 + latent), 1, 5),
    "counts": lambda rng, latent: rng.poisson(np.exp(1 + latent / 2)),
    "rounded": lambda rng, latent: np.round(latent + rng.normal(size=len(latent)), 1),
    "flag": lambda rng, latent: (latent + rng.normal(size=len(latent)) > 1) * 1.0,
    "height": lambda rng, latent: np.round(170 + 25 * latent),
    "span": lambda rng, latent: np.round(170 + 25 * latent) + rng.integers(0, 6, len(latent)),
    "log_age": lambda rng, latent: np.log(rng.integers(18, 90, len(latent))),
    "revenue": lambda rng, latent: (latent > 1) * rng.lognormal(3, 1, len(latent)).round(2),
    "heaped": lambda rng, latent: np.where(
        latent > 0, 5 * rng.integers(1, 30, len(latent)), (50 * rng.random(len(latent))).round(2)
    ),
}


@given(
    st.integers(0, 999), st.sampled_from([60, 400, 3000]), st.sets(st.sampled_from(list(DISCRETE_COLUMNS)), min_size=2)
)
def test_ties_of_discrete_columns_are_no_duplicates(seed, row_count, names):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=row_count)
    y, *x = names = sorted(names)
    data = {name: DISCRETE_COLUMNS[name](rng, latent) for name in names}
    assert rs.kfold(data, y=y, x=x, model="linear").to_dict()["data"]["duplicates"] == 0
    assert rs.bootstrap({y: data[y]}, x=y, replicates=20, ci="percentile").to_dict()["results"]


def test_closely_related_integers_are_no_duplicates(rng):
    x = rng.integers(0, 100, 5000)
    assert rs.kfold({"x": x, "y": x + rng.integers(0, 10, 5000)}, y="y", x="x").to_dict()["data"]["duplicates"] == 0


def test_repeated_ids_stop_cross_validation_with_both_errors(cli, rng):
    make_patients(rng).to_csv("d.csv", index=False)
    line = "kfold d.csv --y y --x u,v --model knn"
    [random_error], [grouped_error] = cli.values(f"{line} --iid"), cli.values(f"{line} --group patient_id")
    cli.refuses(line, 1, "--group patient_id", "--iid", f"{random_error:.3g}", f"{grouped_error:.3g}")
    cli.refuses("kfold d.csv --y y --x .", 1, "--group patient_id")
    cli.refuses("predict d.csv --y y --x u,v", 1, "--group patient_id")


@pytest.mark.parametrize("command", [rs.bootstrap, rs.permute])
@pytest.mark.parametrize("name", ["patient_id", "Subject", "userId", "g"])
def test_repeated_ids_stop_a_comparison_of_arms(rng, command, name):
    frame = make_patients(rng, name=name).sample(frac=1, random_state=0)
    with pytest.raises(DataError, match=rf'about 2\.[12] times too small. Give `group="{name}"`, or `iid=True`'):
        command(frame, x="y", diff="arm")
    assert command(frame, x="y", diff="arm", group=name, replicates=20).to_dict()["results"]


def test_ids_that_change_no_standard_error_stop_nothing(rng):
    frame = make_patients(rng)
    assert rs.kfold(make_patients(rng, unit_sd=0), y="y", x="u,v", model="knn").to_dict()["results"]
    for options in ({"diff": "visit"}, {"by": "visit"}):  # each patient is once in each arm or group
        assert rs.bootstrap(frame.assign(visit=np.arange(300) % 5), x="y", replicates=20, **options).to_dict()[
            "results"
        ]
    assert rs.kfold(frame, formula="y ~ u + C(patient_id)").to_dict()["results"]


def test_a_significant_but_small_dependence_stops_nothing(rng):
    unit = np.arange(20_000) // 2
    data = {"user_id": unit, "y": 0.4 * rng.normal(size=10_000)[unit] + rng.normal(size=20_000)}
    assert rs.bootstrap(data, x="y", replicates=20).to_dict()["results"]


def test_attributes_that_explain_the_response_are_no_units(rng):
    region, age = rng.integers(0, 30, 1500), np.sort(rng.integers(18, 80, 1500))
    y = rng.normal(size=30)[region] + age / 15 + rng.normal(size=1500)
    data = {"y": y, "region": [f"r{code}" for code in region], "age": age, "calls_per_user": region}
    assert rs.bootstrap(data, x="y", replicates=20).to_dict()["results"]


def test_shuffled_units_in_a_large_table_are_found(rng):
    unit = rng.permutation(200_000) // 5
    with pytest.raises(DataError, match=r"about 1\.[678] times"):
        rs.bootstrap({"user_id": unit, "y": rng.normal(size=40_000)[unit] + rng.normal(size=200_000)}, x="y")


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("bootstrap d.csv --y y --x x --stat cor", "Give --block auto"),
        ("bootstrap d.csv --x y", "Give --block auto"),
        ("permute d.csv --y y --x x", "bootstrap with --block auto"),
        ("kfold d.csv --y y --x x", "--time date"),
        ("loocv d.csv --y y --x x", "kfold with --time date"),
    ],
)
def test_serial_correlation_stops_with_the_commands_remedy(cli, rng, line, remedy):
    make_series(rng, 0.8).to_csv("d.csv", index=False)
    cli.refuses(line, 1, "'date'", remedy, "--iid")
    make_series(rng, 0).to_csv("d.csv", index=False)
    assert cli.rows(line)


def test_blocks_are_advised_only_in_time_order(rng):
    with pytest.raises(DataError, match="Sort the rows by 'date' and give `block=\"auto\"`"):
        rs.bootstrap(make_series(rng, 0.8).sample(frac=1, random_state=0), x="y")


def test_a_trend_that_the_model_or_the_design_removes_stops_nothing(rng):
    frame = make_series(rng, 0).assign(t=np.linspace(-2, 2, 365), arm=rng.integers(0, 2, 365))
    frame["y"] += frame.t**2
    assert rs.bootstrap(frame, y="y", x="t", degree=2, replicates=20).to_dict()["results"]
    assert rs.bootstrap(frame, x="y", diff="arm", replicates=20).to_dict()["results"]


def test_the_automatic_block_length_follows_the_autocorrelation(rng):
    def get_block_length(correlation):
        frame = make_series(rng, correlation, 5000)
        return rs.bootstrap(frame, x="y", block="auto", replicates=20).to_dict()["settings"]["block"]

    # For an AR(1) series, Politis and White's length is (1.5 n) ** (1/3) * (2 r / (1 - r**2)) ** (2/3).
    for correlation in (0.5, 0.8):
        expected = 2 * 7500 ** (1 / 3) * (2 * correlation / (1 - correlation**2)) ** (2 / 3)
        assert get_block_length(correlation) == approx(expected, rel=0.3)
    assert get_block_length(0) < 10


def test_following_the_advice_on_random_walks_finds_no_relation(rng):
    with pytest.raises(DataError, match="random walk"):
        rs.bootstrap(make_series(rng, 1, 200), y="y", x="x")
    results = [rs.bootstrap(make_series(rng, 1, 200), y="y", x="x", block="auto", replicates=99) for _ in range(40)]
    assert sum(result.to_frame().p_value[1] < 0.05 for result in results) <= 5


LEAKS_OF_NUMBERS = {
    "log": lambda y: np.log(y).round(3),
    "negated": lambda y: 5 - 2 * y,
    "band": lambda y: pd.qcut(y, 4, labels=["low", "mid", "high", "top"]).astype(str),
    "incomplete": lambda y: y.where(y.index % 5 > 0) ** 2,
}


@pytest.mark.parametrize("make_leak", LEAKS_OF_NUMBERS.values(), ids=LEAKS_OF_NUMBERS)
@pytest.mark.parametrize("options", [{"y": "y", "x": "."}, {"formula": "log(y) ~ ."}])
def test_a_function_of_the_response_is_excluded(rng, make_leak, options):
    frame = make_noise(rng).assign(y=lambda frame: np.exp(frame.y + frame.a).round(2) + 1)
    result = rs.kfold(frame.assign(leak=make_leak(frame.y)), **options)
    assert result.to_dict()["data"]["leaks"] == ["leak"] and "without leak" in get_text(result)
    assert get_estimate(result) == get_estimate(rs.kfold(frame, **options))


LEAKS_OF_CLASSES = {
    "status": lambda rng, frame: np.where(frame.y, rng.choice(["closed", "lost"], len(frame)), "open"),
    "code": lambda rng, frame: np.where(frame.y, 2, rng.choice([1, 3], len(frame))),
    "refund": lambda rng, frame: frame.y * rng.uniform(100, 200, len(frame)),
    "source": lambda rng, frame: frame.a + frame.b + frame.c**3,
}


@pytest.mark.parametrize("make_leak", LEAKS_OF_CLASSES.values(), ids=LEAKS_OF_CLASSES)
def test_a_column_that_determines_the_class_is_excluded_unless_it_is_named(rng, make_leak):
    frame = make_noise(rng).assign(y=lambda frame: frame.a + frame.b + frame.c**3 > 0.305)
    frame["leak"] = make_leak(rng, frame)
    assert rs.kfold(frame, y="y", x=".").to_dict()["settings"]["x"] == ["a", "b", "c"]
    for data, options in [
        (frame, {"x": ".,leak"}),
        (frame, {"x": ".", "iid": True}),
        (frame[["y", "leak"]], {"x": "."}),
    ]:
        assert "leak" in rs.kfold(data, y="y", **options).to_dict()["settings"]["x"]


def test_strong_predictors_are_no_leaks(rng):
    frame = make_noise(rng).assign(dose=np.arange(200) % 4)
    for y in (frame.a + 0.02 * frame.y, 20 * frame.dose + frame.y):
        assert not rs.kfold(frame.assign(y=y), y="y", x=".").to_dict()["data"]["leaks"]
    classes = frame.assign(
        y=frame.dose > 1, petal=9 * (frame.dose > 1) + frame.c, rare=(frame.dose > 1) & (frame.a > 1)
    )
    assert not rs.kfold(classes, y="y", x=".", exclude="dose").to_dict()["data"]["leaks"]
    growth = pd.DataFrame(np.cumsum(rng.exponential(size=(40, 2)), axis=0), columns=["gdp", "y"])
    assert not rs.kfold(growth.assign(z=rng.normal(size=40)), y="y", x=".").to_dict()["data"]["leaks"]


@pytest.mark.cluster
def test_dask_runs_the_same_checks(rng, client, tmp_path):
    path = tmp_path / "d.csv"
    make_patients(rng, unit_count=600).to_csv(path, index=False)
    for command, options in [(rs.kfold, {"y": "y", "x": "u,v"}), (rs.bootstrap, {"x": "y", "diff": "arm"})]:
        messages = []
        for cluster in (None, client):
            with pytest.raises(DataError, match="patient_id") as error:
                command(path, dask=cluster, **options)
            messages.append(str(error.value))
        assert messages[0] == messages[1]
    pd.concat([make_noise(rng, 1500)] * 2).to_csv(path, index=False)
    with pytest.raises(DataError, match="duplicates"):
        rs.kfold(path, y="y", x=".", dask=client)
    make_noise(rng, 3000).assign(leak=lambda frame: 2 * frame.y).to_csv(path, index=False)
    report = rs.loocv(path, y="y", x=".", dask=client).to_dict()
    assert report["data"]["leaks"] == ["leak"] and report["settings"]["x"] == ["a", "b", "c"]


def test_an_index_is_checked_and_can_be_named(rng):
    series, patients = make_series(rng, 0.8).set_index("date"), make_patients(rng).set_index(["patient_id", "arm"])
    with pytest.raises(DataError, match='time="date"'):
        rs.kfold(series, y="y", x=".")
    assert rs.kfold(series, y="y", x=".", time="date").to_dict()["settings"]["x"] == ["x"]
    with pytest.raises(DataError, match='group="patient_id"'):
        rs.bootstrap(patients, x="y", diff="arm")
    assert rs.kfold(patients, y="y", x=".", iid=True).to_dict()["settings"]["x"] == ["u", "v"]


def test_a_panel_names_both_the_unit_and_the_date(rng):
    frame = pd.concat([make_series(rng, 0, 100).assign(site=site) for site in range(12)])
    frame["y"] += np.repeat(3 * rng.normal(size=12), 100) + np.tile(3 * rng.normal(size=100), 12)
    with pytest.raises(DataError, match=r"'site'.*also depend along 'date'"):
        rs.bootstrap(frame, x="y")


def test_automatic_blocks_need_the_rows_in_time_order(rng):
    with pytest.raises(DataError, match="Sort them"):
        rs.bootstrap(make_series(rng, 0.8).sample(frac=1, random_state=0), x="y", block="auto")


def test_a_birth_date_and_a_sorted_attribute_are_no_dependence(rng):
    frame = make_series(rng, 0.9).rename(columns={"date": "birth_date"})
    towns = np.sort(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 365))
    assert rs.bootstrap(frame.assign(town=towns), x="y", replicates=20).to_dict()["results"]


def test_unnamed_units_survive_dropouts_and_a_missing_id(rng):
    frame = make_patients(rng, name="chick").drop(index=[4, 9, 14]).astype({"chick": float})
    frame.loc[100, "chick"] = np.nan
    for table in (frame, frame.sample(frac=1, random_state=0)):
        with pytest.raises(DataError, match="chick"):
            rs.bootstrap(table, x="y")


def test_a_coarsely_rounded_function_of_the_response_is_excluded(rng):
    frame = make_noise(rng, 2000).assign(y=rng.lognormal(size=2000))
    assert rs.kfold(frame.assign(log_y=np.log(frame.y).round(4)), y="y", x=".").to_dict()["data"]["leaks"] == ["log_y"]
