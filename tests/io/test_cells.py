"""Parsing of amounts, decimal marks, status flags, levels and encodings, and detection of row-number columns."""

import re

import numpy as np
import pytest

from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
from tests.support.reading import get_read_error, read_columns

pytestmark = pytest.mark.usefixtures("csv_parser")


def make_column_text(*cells):
    return "x\tg\n" + "".join(f"{cell}\ta\n" for cell in cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,200.50", "-$1.50", "$0.00"],
        ["$ 1,200.50", "$ (1.50)", "$ -"],
        ["US$1,200.50", "(US$1.50)", '" US$\t-   "'],
        ["1.200,50 €", "-1,50 €", "-   €"],
        ["US$1200.5", "(US$1.50)", "0"],
        ["CHF 1'200.50", "CHF -1.50", "CHF 0.–"],  # noqa: RUF001
        ["1.200,50 €", "−1,50 €", "0,00\u00a0€"],
        ["1 200,50 zł", "-1,50 zł", "0 zł"],
        ["R$ 1.200,50", "-R$ 1,50", "R$ 0,00"],
        ["₹1,200.5", "₹-1.5", "₹0"],
        ["1200.5円", "-1.5円", "0円"],
        ["1200.5%", "-1.5 %", "0"],
        ["1,200.50", "(1.50)", "0"],
        ["1200.50", "1.50-", "0"],
        ["１２００．５", "－１．５", "０"],  # noqa: RUF001
    ],
)
def test_amounts_in_one_unit_are_numbers(cells):
    assert read_columns(make_column_text(*cells, "NA"), ["x"])[0] == [[1200.5, -1.5, 0]]


@pytest.mark.parametrize(
    "cells",
    [
        ["$1", "$2", "£3"],
        ["5%", "6%", "0.07"],
        ["0:11:00", "0:12:30", "0:11:00"],
        ["1h 5m", "2h 10m"],
        ["1.5 kg", "300 g", "2 kg", "20 g", "4 lb"],
        ["$1.2M", "$300K", "$5", "$2.5M", "$1B"],
    ],
)
def test_mixed_units_and_durations_are_refused(cells):
    assert "one unit" in get_read_error(make_column_text(*cells), ["x"])


@pytest.mark.parametrize("cells", [["SKU 1", "SKU 2"], ["R1", "R2"], ["CAD1", "CAD2"], ["18-24", "65+"], ["$", "$$"]])
def test_codes_are_levels(cells):
    assert read_columns(make_column_text(*cells), ["x"])[0] == [cells]


def test_points_that_may_separate_thousands():
    for cells in (["950", "1.200", "870", "2.450"], ["950"] * 300 + ["1.234"] + ["12"] * 300):
        assert "--decimal" in get_read_error(make_column_text(*cells), ["x"])
        assert read_columns(make_column_text(*cells), ["x"], decimal=",")[0] == [
            [int(cell.replace(".", "")) for cell in cells]
        ]
    assert read_columns(make_column_text("1.200", "2.450"), ["x"])[0] == [[1.2, 2.45]]
    assert read_columns(make_column_text("3", "1.234"), ["x"])[0] == [[3, 1.234]]


@pytest.mark.parametrize("token", ["#WERT!", "#¡DIV/0!", "#NOM?", "#ЗНАЧ!", "#N/B", "#NV", "Err:502"])
def test_spreadsheet_errors_in_any_language(token):
    assert read_columns(make_column_text(1, token, 2), ["x"])[0] == [[1, 2]]


def test_an_undecodable_byte_never_splits_a_level():
    valid_line, invalid_line = "Zürich,1\n".encode(), "Zürich,2\n".encode("cp1252")
    assert "Line 4" in get_read_error(b"x,y\n" + valid_line * 2 + invalid_line)
    assert read_columns(b"x,y\n" + invalid_line + valid_line * 2)[1].x[0].levels == ("Zürich",)
    assert read_columns(b"x,y\n" + "città,1\n".encode("cp1252") + "città,2\n".encode())[1].x[0].levels == ("città",)


def test_the_remedy_for_mixed_encodings_works():
    content = "x,y,note\na,1,café\n".encode("cp1252") + "Genève,2,b\n".encode()
    assert "or utf-8" in read_columns(content)[1].warnings[0]
    assert read_columns(content, encoding="utf-8")[0][0] == ["a", "Genève"]


@pytest.mark.parametrize(
    ("word", "encoding"), [("Москва", "cp1251"), ("東京", "shift_jis"), ("北京", "gbk"), ("Łódź", "cp1250")]
)
def test_another_script_is_never_misdecoded_silently(word, encoding):
    content = f"x,y\n{word},1\n".encode(encoding)
    assert "--encoding" in read_columns(content)[1].warnings[0]
    columns, dataset = read_columns(content, encoding=encoding)
    assert (columns[0], dataset.warnings) == ([word], [])
    for unicode in ("utf-8", "utf-16", "utf-32"):
        assert read_columns(f"x,y\n{word},1\n".encode(unicode))[0][0] == [word]


def select_with_wildcard(name, values):
    data = {name: values, "z": np.linspace(0, 1, len(values)), "y": np.zeros(len(values))}
    return [
        selected.name for selected in load_dataset(data, ReadOptions(), ColumnRequest(["."], {"y": ("y", "either")})).x
    ]


def test_row_numbers_are_excluded(rng):
    ascending = np.arange(60)
    sparse_ids = np.sort(rng.choice(90, 60, replace=False))
    for name in ("id", "PassengerId", "No.", "Lfd", "X"):
        for values in (
            ascending,
            ascending + 1,
            ascending[::-1] + 5001,
            sparse_ids,
            rng.permutation(ascending),
            rng.permutation(sparse_ids),
        ):
            assert select_with_wildcard(name, values) == ["z"], (name, values)
    assert select_with_wildcard("customer_id", rng.choice(10**6, 60, replace=False)) == ["z"]


def test_real_predictors_are_kept(rng):
    prices = np.sort(rng.choice(10**5, 60, replace=False))
    for name, values in [
        ("a", np.arange(1990, 2024)),
        ("dose", range(20)),
        ("Day", range(60)),
        ("b", prices),
        ("Alter", range(20, 45)),
        ("Stufe", range(1, 10)),
        ("body mass index", range(18, 40)),
        ("number of sales", prices),
        ("id", [1, 2, 3] * 9),
    ]:
        assert select_with_wildcard(name, values) == [name, "z"]


def test_naming_a_row_number_keeps_it(cli, rng):
    cli.save(id=range(1, 41), x=rng.normal(size=40), y=["case"] * 20 + ["control"] * 20)
    report = cli.json("kfold d.csv --y y --x .")
    assert report["settings"]["x"] == ["x"] and "'id' (a row number" in report["warnings"][0]
    assert cli.json("kfold d.csv --y y --x .,id --model lda")["settings"]["x"] == ["id", "x"]


def test_an_expression_in_x_suggests_formula():
    assert all("--formula" in get_read_error("x,y\n1,2\n", [term]) for term in ("log(x)", "x*y", "x^2", "poly(x, 2)"))
    assert "--formula" not in get_read_error("x,y\n1,2\n", ["z"])


@pytest.mark.parametrize("missing_token", ["", "NA", "nan"])
def test_a_blank_line_and_a_missing_value_among_exact_numbers(rng, missing_token):
    x, levels = rng.normal(size=30).tolist(), ["é", '"b, c"', "a label of some length"] * 10
    rows = [f"{value},{level}\n" for value, level in zip(x, levels, strict=True)]
    columns, dataset = read_columns("x,y\n" + "".join(rows[:9]) + f"\n{missing_token},a\n" + "".join(rows[9:]))
    assert columns == [x, [level.strip('"') for level in levels]] and dataset.table.get_line_numbers()[-1] == 33


@pytest.mark.parametrize("flag", ["*", " **", "†", " p", " e", " r", " (p)", "[e]", " ep"])
def test_status_flags_are_removed_with_a_warning(flag):
    columns, dataset = read_columns(make_column_text(11.4, f"9.8{flag}", 7, f"-2.5{flag}", f"3.5{flag}"), ["x"])
    assert columns == [[11.4, 9.8, 7, -2.5, 3.5]]
    assert len(dataset.warnings) == 1 and f"status flags '{flag.strip()}'" in dataset.warnings[0]


@pytest.mark.parametrize("cell", ["12 k", "5 m", "3 b", "2 M", "7 g", "4 s", "50p", "50 p", "9 pp", "12 (3)", "5 (k)"])
def test_a_unit_or_multiplier_is_not_a_flag(cell):
    message = get_read_error(make_column_text(1.25, 3.75, cell, 4.25), ["x"])
    assert "Line 4" in message and "--" not in message


def test_starred_numbers_alone_are_levels():
    assert read_columns(make_column_text("3*", "4*", "3*"), ["x"])[0] == [["3*", "4*", "3*"]]


@pytest.mark.parametrize(
    ("cell", "x", "expected_options"),
    [
        ("unknown", "x", ["--na"]),
        ("-", "x", ["--na"]),
        ("<0.5", "x", []),
        ("1..5", "x", []),
        ("1..5", ".", ["--exclude"]),
        ("unknown", ".", ["--na", "--exclude"]),
    ],
)
def test_an_error_offers_only_the_remedies_that_fit(cell, x, expected_options):
    assert re.findall("--[a-z-]+", get_read_error(make_column_text(1.25, 3.75, cell, 4.25), [x])) == expected_options


def test_a_column_of_codes_is_excluded_as_an_id():
    codes = [f"QX {95704 + row}" if row % 9 == 4 else 310000 + 37 * row for row in range(40)]
    dataset = read_columns(make_column_text(*codes), ["."])[1]
    assert [used.name for used in dataset.x] == ["g"] and "'x' (text that is nearly all" in dataset.warnings[0]
    assert "--categorical" in get_read_error(make_column_text(*codes), ["x"])
    for invalid_cell in ("unknown", "ca. 31000", "31000 kg", "E101"):
        assert "--exclude" in get_read_error(make_column_text(*range(9000, 13000, 100), invalid_cell), ["."])


@pytest.mark.parametrize(
    ("cell", "other", "expected"),
    [
        ("9,265", "14,122,564", 9265),
        ("9,265", "2691.41", 9265),
        ("9,265", "$1,200.50", 9265),
        ("9.265", "2691,41", 9265),
    ],
)
def test_other_columns_determine_the_thousands_separator(cell, other, expected):
    assert read_columns(f"x\tz\n{cell}\t{other}\n812\t3\n", ["x"])[0] == [[expected, 812]]


@pytest.mark.parametrize(("cell", "other"), [("9,265", "03.2024"), ("9,265", "1.2"), ("9.265", "192.168.100.200")])
def test_a_month_version_or_address_does_not_determine_the_separator(cell, other):
    assert "--decimal" in get_read_error(f"x\tz\n{cell}\t{other}\n812\t3\n", ["x"])


def test_a_rare_variant_of_a_level_is_merged():
    columns, dataset = read_columns(make_column_text(*["Paris"] * 8, "PARIS", "New  York", *["New York"] * 4), ["x"])
    assert columns == [["Paris"] * 9 + ["New York"] * 5] and dataset.x[0].levels == ("New York", "Paris")
    assert len(dataset.warnings) == 1 and "'PARIS' as 'Paris'" in dataset.warnings[0]


@pytest.mark.parametrize(
    "cells",
    [["Aa"] * 9 + ["aa"], ["AaBb"] * 9 + ["aabb", "AaBB"], ["Polish", "polish"] * 5],
    ids=lambda cells: cells[0],
)
def test_variants_that_may_differ_in_meaning_are_kept_with_a_warning(cells):
    columns, dataset = read_columns(make_column_text(*cells), ["x"])
    assert columns == [cells] and "only letter case" in dataset.warnings[0]
