"""The terminal tables, plots and output files."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from resample_cli.reporting.axis_limits import find_outlier_cutoff
from resample_cli.reporting.formatting import format_at_scale, format_to_precision
from tests.support.oracles import AUTO

UNSAFE_NAMES = ["[red]x", "=1+1", "a|b", "$x^$", "\x1b[31mred", "[/]", "@sum"]
COMMAND_LINES = [
    f"kfold {AUTO} --degree 1..10",
    f"kfold {AUTO} --degree 1..3 --nested --interval --repeats 3 --metric mae",
    f"validate {AUTO} --degree 0..4 --repeats 12 --metric r2",
    "cv auto.csv --y mpg --x cylinders --degree 1..6 --model linear,knn --neighbors 1,9",
    "loocv auto.csv --y origin --x weight --model lda,qda,knn",
    "bootstrap auto.csv --y mpg --x weight --stat coef,cor --degree 1,3 --by origin -B 200",
    "bootstrap default.csv --x balance --diff student --stat median",
    "simulate alpha",
    "simulate cv --datasets 3",
    "simulate cv --classes --degree 1..3",
]


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_tables_fit_80_columns_and_end_in_a_sentence(cli, line):
    output = cli(line).out
    assert max(map(len, output.splitlines())) <= 80 and "…" not in output and "\x1b" not in output
    assert output.endswith(".\n")


@pytest.mark.simulation
@pytest.mark.parametrize("line", COMMAND_LINES)
def test_each_view_writes_an_svg_plot(cli, line):
    assert cli(f"{line} --plot p.svg").status == 0
    svg = Path("p.svg").read_text()
    assert re.search(r"Degree of the polynomial|Replicates|95% intervals|>Model<", svg) and "<path" in svg


@pytest.mark.parametrize(("extension", "signature"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_image_files_are_reproducible(cli, extension, signature):
    cli(f"kfold {AUTO} --plot a.{extension}")
    cli(f"kfold {AUTO} --plot b.{extension}")
    assert Path(f"a.{extension}").read_bytes() == Path(f"b.{extension}").read_bytes()
    assert Path(f"a.{extension}").read_bytes().startswith(signature)


def test_an_outlying_error_is_clipped_in_bars_and_plots(cli, rng):
    assert find_outlier_cutoff([24, 19, 19.5, 30, 5e3, 8e9, None, 1e12]) == 30
    assert find_outlier_cutoff([90, 2, 1, 1.1, 4e6]) == 90
    x = rng.lognormal(0, 1.5, 80)
    cli.save(x=x, y=np.log(x) + rng.normal(size=80))
    output = cli("loocv d.csv --y y --x x --degree 1..8 --plot p.svg").out
    assert "██>" in output and "off the scale" in Path("p.svg").read_text()


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_every_fold_score_is_printed_at_any_scale(cli, scale):
    auto = pd.read_csv("auto.csv")
    cli.save(x=auto.horsepower, y=auto.mpg * scale)
    line = "kfold d.csv --y y --x x --degree 1..10"
    output = cli(line).out
    printed_values = np.array(re.findall(r"\d+\.\d+(?:e[-+]\d+)?", output), float)
    assert all(np.abs(printed_values / value - 1).min() < 6e-4 for row in cli.rows(line) for value in row["folds"])
    assert max(map(len, output.splitlines())) <= 80
    assert re.search(r"Choose degree 2 .* simpler than degree 7, which has the lowest MSE", " ".join(output.split()))


def test_cv_selects_by_loocv_when_k_fold_has_no_estimate(cli):
    cli.save(x=[1, 2, 3, 4, 5, 6], y=[1, 3, 2, 5, 4, 9])
    assert "By LOOCV" in cli("cv d.csv --y y --x x --degree 3 -k 2 --repeats 2").out


@pytest.mark.parametrize(
    "line",
    [
        f"kfold {AUTO} --degree 1..10",
        f"kfold {AUTO} --degree 1..3 --nested --interval --repeats 3",
        f"kfold {AUTO} --degree 1..5 --time year -k 4",
        "kfold default.csv --y default --x balance,student --model logistic,lda,knn",
        "cv default.csv --y default --x balance --model logistic,knn --neighbors 5,51 --metric error",
        "kfold auto.csv --formula 'mpg ~ log(horsepower) * weight' --formula 'mpg ~ ns(horsepower, 1..6) + C(origin)'",
    ],
)
def test_an_ordinary_result_is_one_table(cli, line):
    output = cli(line).out
    assert len(re.findall("^─+$", output, re.M)) == 1 and "pick" in output and "one-SE" not in output
    if line.startswith("cv"):  # three methods and a column of models leave no room for bars
        assert re.search(r"validation +LOOCV +10-fold CV", output)
    else:
        assert "█" in output


def test_three_methods_with_the_brier_score_and_auc_are_one_table(cli):
    output = cli("cv default.csv --y default --x balance --model logistic,knn --neighbors 5,51").out
    assert len(re.findall("^─+$", output, re.M)) == 1
    assert all(word in output for word in ("validation", "LOOCV", "10-fold CV", "Brier", "AUC", "pick"))


def test_markdown_is_rounded_and_has_no_empty_column(cli):
    for line in (f"kfold {AUTO} --degree 1..3", f"bootstrap {AUTO} -B 200", f"predict {AUTO} --at horsepower=98"):
        _, _, *rows = (row.strip("|").split("|") for row in cli(f"{line} --format markdown").out.splitlines())
        assert all("".join(column).strip() for column in zip(*rows, strict=True))
        assert not any(re.search(r"\d\.\d{6}", cell) for row in rows for cell in row)


def test_the_axis_title_names_a_difference(cli):
    output = cli("bootstrap default.csv --x default --diff student -B 500 --plot p.svg").out
    assert "Difference in the mean" in output and "Difference in the mean" in Path("p.svg").read_text()


def test_numbers_are_formatted_to_their_scale_and_precision():
    assert [format_at_scale(value, 19.2) for value in (19.185, 9.8, 3e7, None)] == ["19.18", "9.80", "3.000e+07", "-"]
    assert [format_at_scale(value, value) for value in (2.0134e-5, 1.23456e9, 0)] == ["2.013e-05", "1.235e+09", "0.000"]
    assert format_to_precision(1e9 + 0.51234, 0.0123) == "1000000000.5123"
    assert format_to_precision(1.23456e-12, 2e-14) == "1.2346e-12"


def test_the_order_of_json_fields(cli):
    report = cli.json(f"kfold {AUTO}")
    assert list(report)[:8] == ["schema", "version", "command", "data", "settings", "results", "warnings", "baseline"]
    expected = {"y": "mpg", "x": ["horsepower"], "metric": "mse", "folds": 10, "repeats": 1, "seed": 0, "rng": "numpy"}
    assert report["settings"].items() >= expected.items()
    assert " ".join(report["results"][0]).startswith(
        "method model degree neighbors estimate pooled se train folds repeats best one_se note "
    )
    assert (
        " ".join(cli.rows(f"bootstrap {AUTO}")[0])
        == "statistic term degree group estimate bias se mc_se formula_se ci_low ci_high ci_method failed note"
        " n p_value contrast arms model formula ratio ratio_low ratio_high reference"
        " unstratified_estimate p_adjusted p_censored"
    )
    assert cli.values(f"loocv {AUTO} --degree 5,0..1,5", "degree") == [5, 0, 1]


def test_the_extension_sets_the_format(cli):
    line = f"cv {AUTO} --degree 1,2"
    for name in ("r.json", "r.csv", "r.md", "r.txt"):
        assert cli(f"{line} -o {name}") == (0, "", "")
    expected = cli.values(line)
    assert [row["estimate"] for row in json.loads(Path("r.json").read_text())["results"]] == expected
    assert list(pd.read_csv("r.csv").estimate) == expected
    header, _, *rows = (row.split(" | ") for row in Path("r.md").read_text().splitlines())
    assert [float(row[header.index("estimate")]) for row in rows] == approx(expected, abs=0.005)
    assert Path("r.txt").read_text() == cli(line).out
    cli.refuses(f"{line} -o r.xlsx", 2, "--format")


@pytest.mark.parametrize("name", UNSAFE_NAMES)
def test_user_text_is_escaped_in_every_format(cli, rng, name):
    cli.save(**{name: rng.normal(size=60), "g": [name, "plain"] * 30})
    line, escaped = f"bootstrap d.csv --x '{name}' --by g -B 500", name.replace("\x1b", "\\x1b")
    table = cli(f"{line} --plot p.svg --save-replicates r.csv").out
    assert table.count(escaped) >= 3 and "\x1b" not in table and escaped in Path("p.svg").read_text()
    assert name in cli.values(line, "group")
    assert cli(f"kfold d.csv --x '{name}' --y g --predictions h.csv --plot p.png").status == 0
    for text in (cli(f"{line} --format csv").out, Path("r.csv").read_text(), Path("h.csv").read_text()):
        assert escaped in text and not any(
            cell.startswith(("=", "@", "\x1b")) for row in csv.reader(io.StringIO(text)) for cell in row
        )
    markdown = cli(f"{line} --format markdown").out.splitlines()
    assert len({len(re.split(r"(?<!\\)\|", row)) for row in markdown}) == 1
    assert not re.search(r"(?<!\\)[\[$\x1b]", "".join(markdown))
    assert escaped in cli("bootstrap d.csv --x absent").err


def test_output_paths_are_validated_before_reading(cli):
    Path("link.csv").symlink_to("auto.csv")
    cli.refuses(f"kfold {AUTO} -o link.csv", 2, "overwrite an input")
    cli.refuses(f"kfold {AUTO} -o a.csv --predictions ./a.csv", 2, "--output")
    cli.refuses("kfold absent.csv --y y --x x -o nowhere/a.csv", 1, "nowhere/a.csv can't be written")
    cli.refuses(f"kfold {AUTO} --plot a.gif", 2, ".png")


@pytest.mark.parametrize(
    "line",
    [
        "kfold --degree 1..99999999999",
        "kfold -k 99999999999",
        "kfold --repeats 99999999999",
        "bootstrap -B 99999999999",
        "kfold --model knn --neighbors 1..99999999999",
    ],
)
def test_option_limits_are_checked_before_reading(cli, line):
    cli.refuses(f"{line} absent.csv --y y --x x", 2, "limit")


def test_limits_that_depend_on_the_data(cli):
    cli.refuses("kfold default.csv --y income --x balance --categorical balance", 1, "model columns", "limit")
    cli.refuses("kfold default.csv --y income --x balance --model lda", 1, "classes", "limit")
    cli.refuses("bootstrap default.csv --x income --rng r -B 1000000", 1, "limit")


def test_permute_gives_one_baseline_the_same_digits(cli):
    assert cli("permute auto.csv --x mpg --diff origin -B 99").out.count(" 20.03 ") == 2


def test_help_hides_options_that_a_command_rejects(cli):
    assert "--formula" in cli("bootstrap --help").out and "--formula" not in cli("permute --help").out
    cli.refuses("permute auto.csv --x mpg --diff origin --formula mpg~year", 2, "permute takes no --formula")
