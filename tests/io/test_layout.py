"""Detection of headers, totals and footnotes: every line is either used or reported as skipped."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resample_cli.io.column_selection import ColumnRequest
from resample_cli.io.dataset import load_dataset
from resample_cli.io.read_options import ReadOptions
from tests.support.reading import get_read_error, parse_suggested_option, read_columns, write_data_file

pytestmark = pytest.mark.usefixtures("csv_parser")

RNG = np.random.default_rng(1)
X = RNG.integers(10, 99, 24).tolist()
Y = RNG.uniform(20, 200, 24).round(1).tolist()
G = ["a", "b", "c"] * 8
HEADER = "name,x,y,g\n"
ROWS = [f"r{row},{x},{y},{g}\n" for row, (x, y, g) in enumerate(zip(X, Y, G, strict=True))]
BODY = "".join(ROWS)
TABLE = HEADER + BODY


def format_summary_row(label, rows=slice(None), aggregate=sum, digits=1):
    return f"{label},{aggregate(X[rows]):g},{aggregate(Y[rows]):.{digits}f},\n"


def format_rows_with_subtotals(label, aggregate=sum):
    return "".join(
        "".join(ROWS[index : index + 8]) + format_summary_row(label, slice(index, index + 8), aggregate)
        for index in (0, 8, 16)
    )


SKIPPED_LINE_CASES = {
    **{
        f"total: {word}": (TABLE + format_summary_row(word), "line 26")
        for word in ["Total", "GESAMT:", "Итого", "合計", "All"]
    },
    "total below an empty line": (TABLE + "\n" + format_summary_row("Grand Total"), "line 27"),
    "total among the numbers": (TABLE + f",Total,{sum(Y):.1f},\n", "line 26"),
    "total on top": (HEADER + format_summary_row("World total") + BODY, "line 2"),
    "total of unrounded values": (TABLE + f"Total,{sum(X) + 1},{sum(Y) + 0.2:.1f},\n", "line 26"),
    "subtotals": (
        HEADER + format_rows_with_subtotals("East Total") + format_summary_row("Grand Total"),
        "lines 10, 19, 28 and 29",
    ),
    "nested subtotals": (
        HEADER
        + "".join(
            "".join(
                "".join(ROWS[index : index + 6]) + format_summary_row("Subtotal", slice(index, index + 6))
                for index in (start, start + 6)
            )
            + format_summary_row("Region total", slice(start, start + 12))
            for start in (0, 12)
        ),
        "lines 8, 15, 16, 23, 30 and 31",
    ),
    "total of a film and a name": (
        TABLE.replace("r5", "Total Recall").replace("r23", "Max") + format_summary_row("Total"),
        "line 26",
    ),
    "total and notes": (TABLE + format_summary_row("Total") + "\nSource: our survey\n", "line 28"),
    "source": (TABLE + "Source: ONS, 2024\n", "line 26"),
    "padded notes": (TABLE + ",,,\nNotes,,,\n* provisional figures,,,\n", "lines 27 and 28"),
    "wide note": (TABLE + "Figures are rounded, so sums, shares, rates, and so on may differ\n", "line 26"),
    "export details below": (TABLE + "\nExported,2024-01-01\nRows,24\n", "lines 27 and 28"),
    "code fence": ("```csv\n" + TABLE + "```\n", "line 27"),
    "comment": (HEADER + "".join(ROWS[:9]) + "# day two\n" + "".join(ROWS[9:]), "line 11"),
    "units": (HEADER + ",kg,m2,\n" + BODY, "line 2"),
    "units with digits": (HEADER + "-,1/s,10^3/uL,-\n" + BODY, "line 2"),
    "survey": (
        HEADER + "Who?,Age,Rate us from 1 to 5,g\n" + ",".join(['"{""ImportId"":""Q""}"'] * 4) + "\n" + BODY,
        "lines 2 and 3",
    ),
    "tickers": (
        "Price,x,y,g\nTicker,AAPL,AAPL,AAPL\nDate,,,\n" + "".join("2024-01-" + row[1:] for row in ROWS),
        "lines 2 and 3",
    ),
    "group names": ("Who,Measures,,\n" + TABLE, "line 1"),
    "joined files": (HEADER + "".join(ROWS[:9]) + HEADER + "".join(ROWS[9:]), "line 11"),
    "joined files with marks and units": (
        "".join("\ufeff" + HEADER + ",kg,m,\n" + "".join(part) for part in (ROWS[:9], ROWS[9:])),
        "lines 12 and 13",
    ),
    "psql": (HEADER.replace(",", " | ") + "-----+---+---+--\n" + BODY.replace(",", " | ") + "(24 rows)\n", "line 27"),
}


@pytest.mark.parametrize("case", SKIPPED_LINE_CASES)
def test_non_data_lines_are_skipped_with_a_warning(case):
    content, lines = SKIPPED_LINE_CASES[case]
    columns, dataset = read_columns(content)
    assert (columns, dataset.row_count) == ([X, Y], 24)
    assert any(warning.startswith(f"Skipped {lines},") for warning in dataset.warnings), dataset.warnings
    assert all(warning.startswith("Skipped") for warning in dataset.warnings)
    assert read_columns(content, ["y"])[0] == [Y] and read_columns(content, ["g"])[0] == [G]


STATISTICS = [("N", len), ("Mean", np.mean), ("SD", np.std), ("Max", max)]
SUSPECTED_SUMMARY_CASES = {
    **{f"sum labelled {word!r}": (TABLE + format_summary_row(word), "26") for word in ["Jami", ""]},
    "sum of one column": (TABLE + f",,{sum(Y):.1f},\n", "26"),
    "sum on top": (HEADER + format_summary_row("World") + BODY, "2"),
    "average": (TABLE + format_summary_row("Average", aggregate=np.mean), "26"),
    "average below the level N": (
        HEADER + "".join("N," + row.partition(",")[2] for row in ROWS) + format_summary_row("Mean"),
        "26",
    ),
    "standard deviation": (TABLE + format_summary_row("Std. Dev.", aggregate=np.std), "26"),
    "average in Spanish": (TABLE + format_summary_row("Media", aggregate=np.mean), "26"),
    "average in any language": (TABLE + format_summary_row("Keskiarvo", aggregate=np.mean, digits=3), "26"),
    "statistics": (
        TABLE + "".join(format_summary_row(label, aggregate=function) for label, function in STATISTICS),
        "26..29",
    ),
    "total and average": (
        TABLE + format_summary_row("Total") + format_summary_row("Average", aggregate=np.mean),
        "26,27",
    ),
    "block of totals": (
        TABLE + format_summary_row("Total: All") + format_summary_row("Total: a", slice(0, 24, 3)) * 2,
        "26..28",
    ),
    "subtotals in any language": (
        HEADER + format_rows_with_subtotals("Jami") + format_summary_row("Hammasi"),
        "10,19,28,29",
    ),
    "subtotals without a label": (HEADER + format_rows_with_subtotals(""), "10,19,28"),
    "group averages": (HEADER + format_rows_with_subtotals("Average", aggregate=np.mean), "10,19,28"),
    "subtotals of a stale total": (
        HEADER + format_rows_with_subtotals("East Total", aggregate=max) + format_summary_row("Total", aggregate=max),
        "10,19,28,29",
    ),
}


@pytest.mark.parametrize("case", SUSPECTED_SUMMARY_CASES)
def test_suspected_summaries_raise_with_a_working_remedy(case):
    content, lines = SUSPECTED_SUMMARY_CASES[case]
    assert parse_suggested_option(get_read_error(content), "skip-lines") == parse_suggested_option(
        get_read_error(content, ["y"]), "skip-lines"
    )
    assert parse_suggested_option(get_read_error(content), "skip-lines") == {"skip_lines": lines}
    columns, dataset = read_columns(content, skip_lines=lines)
    assert (columns, dataset.warnings) == ([X, Y], [])


def test_the_remedy_that_keeps_a_row_still_skips_the_other_lines():
    content = HEADER + ",kg,m2,\n" + "".join(ROWS[:9]) + "# day two\n" + "".join(ROWS[9:]) + "Mean,5,6,a\nSource: us\n"
    assert "give --lines 1..28 --skip-lines 3,2,12 to read line 28" in get_read_error(content, skip_lines="3")
    assert read_columns(content, lines="1..28", skip_lines="3,2,12")[0] == [[*X[1:], 5], [*Y[1:], 6]]


def test_a_row_named_like_an_average_is_never_dropped():
    content = "sector,x\nEnergy,2.1\nBanks,7.4\nRetail,-1.3\nMining,12.8\nMedia,{}\n"
    assert "Line 6" in get_read_error(content.format(5.2), ["x"])
    assert read_columns(content.format(5.2), ["x"], lines="1..")[0] == [[2.1, 7.4, -1.3, 12.8, 5.2]]
    assert read_columns(content.format(9.9), ["x"])[0] == [[2.1, 7.4, -1.3, 12.8, 9.9]]


@pytest.mark.parametrize(
    "content",
    [
        "| name | x | y | g |\n|---|--:|:-:|---|\n"
        + "".join(f"| {row.strip().replace(',', ' | ')} |\n" for row in ROWS),
        "+--+--+\n|x|y|\n+==+==+\n" + "".join(f"|{x}|{y}|\n+--+---+\n" for x, y in zip(X, Y, strict=True)),
        '"x" "y" "s"\n' + "".join(f'"{row}" {X[row]} {Y[row]} "5\\" nail"\n' for row in range(24)),
        "x,y,path\n" + "".join(f'{x},{y},"C:\\data\\"\n' for x, y in zip(X, Y, strict=True)),
        "x\ty\n" + "".join(f"{row * 37 % 101}\t{X[row]}\t{Y[row]}\n" for row in range(24)),
        TABLE.replace("r23", "Total Recall").replace("r0", "Mean Girls"),
        TABLE.replace("r23", "Max"),
        TABLE.replace("r23", "Star Wars: A New Hope"),
        TABLE.replace(",c\n", ",Average\n"),
        TABLE.replace(",c\n", ",Total\n"),
        TABLE.replace("r23", "\nr23").replace("r5", "#5"),
    ],
)
def test_data_rows_are_kept(content):
    assert read_columns(content)[0] == [X, Y]


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(4, 60), st.sampled_from(["normal", "poisson", "lognormal", "rating"]))
def test_random_data_has_no_summary_rows(seed, rows, kind):
    rng = np.random.default_rng(seed)
    y = rng.integers(1, 6, rows) if kind == "rating" else getattr(rng, kind)(size=rows).round(2)
    labels = np.array(["Poor", "Average", "Good"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
    content = "g,y\n" + "".join(f"{label},{value}\n" for label, value in zip(labels, y, strict=True))
    assert read_columns(content + "Average,3\n" * 2, ["y"])[0] == [[*y, 3, 3]]
    assert read_columns(content.replace("Average", "Fair"), ["y"])[0] == [list(y)]


@pytest.mark.parametrize("label", ["Total", "Weighted average", "Total (excl. r1)", "Std Dev"])
def test_a_total_that_does_not_add_up_raises(label):
    content = TABLE + f"{label},55,66.5,a\n"
    message = get_read_error(content)
    assert "Line 26" in message and read_columns(content, **parse_suggested_option(message, "skip-lines"))[0] == [X, Y]
    assert read_columns(content, **parse_suggested_option(message, "lines"))[0] == [[*X, 55], [*Y, 66.5]]


@pytest.mark.parametrize(
    "content",
    [
        "x,g\n0,a\n10,b\n20,a\n30,b\n60,a\n120,b\n",
        "x\n" + "0\n10\n20\n30\n60\n120\n" * 2,
        "x,y\n25,1\n50,2\n75,3\n100,4\n250,10\n",
        "x\n" + "".join(f"{value}\n" for value in [1, *(2**power for power in range(7))]),
        "year,x\n"
        + "".join(f"{1990 + index},{value}\n" for index, value in enumerate([289, 69, 46, 42, 41, 38, 30, 23])),
        "g,x\ntotal,1\npartial,1\ntotal,1\nnone,1\ntotal,1\npartial,1\n",
        "g,x\nsome,2\nsome,1\nall,4\nsome,4\n",
        "g,x\npartial,100\nnone,900\ntotal,400\nnone,300\npartial,900\nnone,500\npartial,300\n",
        "g,x,z\npartial,1,-2\npartial,2,-3\ntotal,3,2\npartial,4,-1\nnone,5,4\n",
        "quality,street,roof,x\nAverage,a,b,7\nGood,a,b,2\nPoor,c,d,3\nGood,c,d,9\n",
        "g,x\nAverage,0\nGood,0\nPoor,0\nAverage,0\nGood,0\nPoor,0\nAverage,0\nGood,141\n",
        "x,g\n1,good\n5,poor\n3,good\n4,poor\n7,average\n",
    ],
)
def test_clean_tables_lose_no_rows(content):
    columns, dataset = read_columns(content, ["x"])
    assert (columns, dataset.warnings) == ([pd.read_csv("d.csv").x.tolist()], [])


def test_a_total_with_rows_added_below_it():
    assert read_columns(HEADER + "".join(ROWS[:6]) + format_summary_row("Total", slice(6)) + "".join(ROWS[6:]))[0] == [
        X,
        Y,
    ]


def test_a_labeled_total_that_nearly_adds_up_raises():
    assert "--skip-lines 26" in get_read_error(TABLE + f"Total sales,{sum(X) - X[0]},{sum(Y) - Y[0]:.1f},a\n")


@pytest.mark.parametrize("cells", ["ND,ND", "ND,BDL", "<0.5,<0.1", "-,-"])
@pytest.mark.parametrize("position", [0, 9])
def test_a_row_with_text_in_its_numeric_columns_is_data(cells, position):
    content = HEADER + "".join(ROWS[:position]) + f"r99,{cells},z\n" + "".join(ROWS[position:])
    assert f"Line {position + 2}" in get_read_error(content)
    assert read_columns(content, ["g"], na=cells.split(","))[0] == [[*G[:position], "z", *G[position:]]]


def test_a_short_unlabeled_sum_raises():
    assert "--skip-lines 7" in get_read_error("y\n12\n15\n11\n19\n14\n71\n", ["y"])


def test_levels_are_not_taken_for_a_header_or_footnotes():
    assert "no column 'w'" in get_read_error("g,h\nu,v\nw,z\nq,p\n", ["w"])
    assert read_columns("c\n#fff\n#000\n#abc\n", ["c"])[0] == [["#fff", "#000", "#abc"]]


@pytest.mark.parametrize("names", [["y"], ["g"], ["."]])
@pytest.mark.parametrize(
    "second", ["name,x,y,g,note", "name,y,g", "g,y,x,name", "\nname,x,y,g", "\nSecond site\nname,x,y,g", "\nwho,u,y,g"]
)
def test_a_second_table_raises_with_a_working_remedy(second, names):
    header = second.split("\n")[-1].split(",")
    rows = [
        "".join({"y": f"{row}.5", "x": "7", "u": "8", "g": "z"}.get(name, "w") + "," for name in header)[:-1]
        for row in range(30)
    ]
    content = TABLE + format_summary_row("Total") + second + "\n" + "\n".join(rows)
    message = get_read_error(content, names)
    assert f"Line {27 + second.count(chr(10))} " in message
    second_values = [row + 0.5 for row in range(30)]
    if "Join" in message:
        assert read_columns(content, ["y"], **parse_suggested_option(message, "skip-lines"))[0] == [Y + second_values]
        return
    assert read_columns(content, ["y"], **parse_suggested_option(message, "skip-lines"))[0] == [Y]
    assert read_columns(content, ["y"], **parse_suggested_option(message, "skip"))[0] == [second_values]


def test_a_second_table_with_other_names():
    content = TABLE + "city,area,people,state\n" + BODY
    assert all("Line 26" in get_read_error(content, [name]) for name in ("y", "g", "."))


def test_years_can_name_columns():
    rows = [f"c{row},{100 + row},{200 + row}\n" for row in range(30)]
    content = "country,2019,2020\n" + "".join(rows[:9]) + "c,NA,NA\n" + "".join(rows[9:])
    for names in (["."], ["2019,2020"]):
        assert read_columns(content, names)[0][-2:] == [list(range(100, 130)), list(range(200, 230))]
    assert read_columns(content * 2, ["2019"])[0] == [list(range(100, 130)) * 2]
    assert "Line 33" in get_read_error(content + content.replace("2020", "2021"), ["2019"])


@pytest.mark.parametrize("values", [range(1, 9), range(1990, 2000), [2000, 150, 3000], [1.5, 2.5, 9]])
def test_a_column_with_no_header_keeps_its_first_value(values):
    content = "".join(f"{value}\n" for value in values)
    assert all("--names" in get_read_error(content, [name]) for name in (".", str(values[0])))
    assert read_columns(content, ["a"], names=["a"])[0] == [list(values)]
    assert read_columns(content, ["."], **parse_suggested_option(get_read_error(content, ["."]), "lines"))[0] == [
        list(values[1:])
    ]


def test_names_option(cli):
    assert "--names" in get_read_error(BODY, ["."])
    for content in (BODY, "A title\n" + BODY, TABLE, BODY + format_summary_row("Total")):
        write_data_file(content)
        assert cli.values("bootstrap d.csv -B 20 --names n,u --names v,w --x v") == [pytest.approx(np.mean(Y))]
    cli.refuses("bootstrap d.csv --names u,v --x v", 1, "2 names")
    cli.refuses("bootstrap d.csv --names u,u --x u", 2, "different name")


def test_lines_and_skip_lines(cli):
    content = "Title\n" + TABLE + format_summary_row("Total")
    columns, dataset = read_columns(content, lines="2..10", skip_lines="3,5..6")
    assert (columns[0], list(dataset.table.get_line_numbers()), dataset.warnings) == (
        [X[1], *X[4:8]],
        [4, 7, 8, 9, 10],
        [],
    )
    columns, dataset = read_columns(content, lines="2..")
    assert columns[0] == [*X, sum(X)] and "line 27" in dataset.warnings[0]
    assert "Line 2" in get_read_error(HEADER + ",kg,m,\n" + BODY, lines="1..")
    assert "only 25 lines" in get_read_error(TABLE, lines="26..") and "line 99" in get_read_error(
        TABLE, skip_lines="2,99"
    )
    for option in ("--lines 5", "--lines 9..3", "--lines 0..", "--skip-lines a", "--skip-lines 2,,3"):
        cli.refuses(f"bootstrap d.csv --x x {option}", 2, option.split()[0])


def test_a_first_row_with_text_for_a_number_is_data():
    assert "Line 2" in get_read_error("x,g\npending,a\n1,b\n2,a\n", ["x"])
    assert "Line 2" in get_read_error("x\nca. 130\n1\n2\n", ["x"])


@pytest.mark.parametrize(
    ("content", "lines"), [('x\n1\n""\n\n4\n\n', [2, 3, 4, 5]), ("x,g\n1,a\n,\n\n,\n4,b\n", [2, 3, 5, 6])]
)
def test_empty_rows_can_keep_their_positions(content, lines):
    write_data_file(content)
    dataset = load_dataset("d.csv", ReadOptions(), ColumnRequest(["x"], {}, keep_missing=True, keep_all_rows=True))
    assert np.array_equal(dataset.x[0].values, [1, np.nan, np.nan, 4], equal_nan=True)
    assert list(dataset.table.get_line_numbers()) == lines


def test_every_row_to_predict_keeps_its_position():
    write_data_file("name,x\nunits,approx 3\nsmall,100\nlarge,200\nAverage,150\nhuge,inf\n# hm\nlast,9\nSource: us,\n")
    for source in ("d.csv", {"x": ["approx 3", 100, 200, 150, np.inf, None, 9, ""]}):
        dataset = load_dataset(source, ReadOptions(), ColumnRequest(["x"], {}, keep_missing=True, keep_all_rows=True))
        assert np.array_equal(dataset.x[0].values, [np.nan, 100, 200, 150, np.nan, np.nan, 9, np.nan], equal_nan=True)


def test_a_survey_with_only_categorical_columns():
    content = 'q1,q2\nWhy?,How?\n"{""ImportId"":""1""}","{""ImportId"":""2""}"\n' + "yes,no\nno,no\n" * 4
    assert read_columns(content, ["q1"])[0] == [["yes", "no"] * 4]
    assert read_columns("q1,q2\nyes,no\nno,no\nq1,q2\nno,yes\n", ["q1"])[0] == [["yes", "no", "no"]]


@pytest.mark.parametrize("position", ["above each group", "last, and stale"])
def test_rows_with_an_empty_level_that_nearly_sum_the_others_raise(cli, rng, position):
    sales = rng.uniform(5, 15, (3, 8)).round(2)
    groups = [[f"shop {group}{index},{value},urban" for index, value in enumerate(sales[group])] for group in range(3)]
    if position == "above each group":
        lines = [line for group in range(3) for line in [f"region {group},{sales[group].sum():.2f},", *groups[group]]]
    else:
        lines = [*groups[0], *groups[1], *groups[2], f"World,{1.02 * sales.sum():.2f},"]
    Path("d.csv").write_text("\n".join(["name,sales,kind", *lines]) + "\n")
    cli.refuses("bootstrap d.csv --x sales", 1, "--skip-lines")
