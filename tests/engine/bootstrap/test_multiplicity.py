"""The bootstrap's adjusted p-values, and the verdict that depends on them."""

import numpy as np
from pytest import approx


def get_verdict(cli, command):
    return " ".join(cli(command).out.rpartition("\n\n")[2].split())


def compute_holm(p_values):
    ordered = sorted(p_values)
    steps = [(len(ordered) - rank) * p_value for rank, p_value in enumerate(ordered)]
    return [min(max(steps[: ordered.index(p_value) + 1]), 1) for p_value in p_values]


def save_segments(cli, t_values):
    """Write segments whose differences in means have these t statistics."""
    noise = np.linspace(-1, 1, 30)
    se = noise.std(ddof=1) * np.sqrt(2 / 30)
    values = np.concatenate([np.append(noise, noise + t * se) for t in t_values])
    segments = np.repeat([f"s{index}" for index in range(len(t_values))], 60)
    cli.save(x=values, arm=np.tile(np.repeat(["a", "b"], 30), len(t_values)), segment=segments)
    return "bootstrap d.csv --x x --diff arm --by segment"


def test_contrasts_are_adjusted_by_holm(cli):
    command = save_segments(cli, [2.3, 0.5, -4.5, 1, 0.1]) + " -B 2000"
    rows = cli.rows(command)
    assert [row["p_adjusted"] for row in rows] == approx(compute_holm([row["p_value"] for row in rows]))
    assert rows[0]["ci_low"] > 0 and rows[0]["p_adjusted"] > 0.05
    sentence = get_verdict(cli, command)
    assert "below zero for s2;" in sentence and "above zero" not in sentence and "5 tests" in sentence
    assert "adjusted p" in cli(command).out
    assert all("p_adjusted" in cli(f"{command} --format {name}").out for name in ("csv", "markdown"))


def test_a_result_that_is_significant_only_before_adjustment_is_not_named(cli):
    sentence = get_verdict(cli, save_segments(cli, [2.3, 0.5, 1]) + " -B 2000")
    assert "can't tell the sign of any difference" in sentence and "s0" not in sentence


def test_the_intercept_is_not_one_of_the_tests(cli):
    intercept, *slopes = cli.rows("bootstrap auto.csv --y mpg --x cylinders,acceleration,weight -B 20")
    assert intercept["p_adjusted"] is None
    assert [row["p_adjusted"] for row in slopes] == approx(compute_holm([row["p_value"] for row in slopes]))


def test_a_censored_p_value_asks_for_more_replicates(cli):
    command = save_segments(cli, [20] + [0.1] * 9)
    report = cli.json(f"{command} -B 299")
    assert [row["p_censored"] for row in report["results"]] == [True] + [False] * 9
    assert any("10 tests. Raise -B to 1,000" in warning for warning in report["warnings"])
    assert "larger -B is needed to decide for s0;" in get_verdict(cli, f"{command} -B 299")
    assert "clearly above zero for s0;" in get_verdict(cli, f"{command} -B 1000")


def test_an_exact_zero_is_an_answer(cli):
    ratings = np.tile([2, 3, 3, 3, 4], 80)
    cli.save(x=ratings, y=ratings, arm=np.repeat(["a", "b"], 200))
    for columns, expected in (("x", "from 0 to 0. Tied values"), ("x,y", "make the difference zero for x and y")):
        sentence = get_verdict(cli, f"bootstrap d.csv --x {columns} --stat median --diff arm -B 200")
        assert expected in sentence and "can't tell" not in sentence
