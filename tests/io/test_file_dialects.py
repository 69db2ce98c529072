"""Reading a table in each supported dialect, encoding, compression and format."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reading import read_columns, write_data_file

pytestmark = pytest.mark.usefixtures("csv_parser")

CLEAN = "x,y,name\n1.5,2000,Zoë\n-2.25,3100.5,b c\n30,1.234,d\n4,5,e\n"
EXPECTED_COLUMNS = [[1.5, -2.25, 30, 4], [2000, 3100.5, 1.234, 5]]
BODY = CLEAN.partition("\n")[2]
BOOTSTRAP_COMMAND = "bootstrap d.csv -B 20 --x"


def make_zip(content, *names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


FILE_VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": 'x\ty name\n  1.5   2000.\t"Zoë"\n-2.25 3100.5 "b c"  \n30 1.234 d\n4 5 e',
    "space after comma": CLEAN.replace(",", ", "),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "line break in quotes": CLEAN.replace("b c", '"b\n7,8,9,""c"""'),
    "inch mark": CLEAN.replace("b c", '5" disk'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "junk in an unused column": CLEAN.encode().replace(b"b c", b"\x81\x00\xff"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas with tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'x,y\n"1,5",2000\n"-2,25","3100,5"\n30,"1,234"\n4,5\n',
    "thousands commas": CLEAN.replace("2000", '"2,000"').replace("3100", '"3,100').replace("00.5", '00.5"'),
    "thousands points": "x;y\n1,5;2.000\n-2,25;3.100,5\n30;1,234\n4;5\n",
    "thousands spaces": "x;y\n1,5;2\u00a0000\n−2,25;3 100,5\n30;1,234\n4;5\n",
    "title": "Sales, by year\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-01\nRows,4\nSource,lab,3\n\n" + CLEAN,
    "comments": "# x and y\n" * 300 + "\n# x,y\n" + CLEAN,
    "commented header": "# made by numpy\n# " + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n\n" + CLEAN.replace("d\n", "d\n\n  \n,,\n") + ",,,,,\n\n",
    "trailing separator": "x,y,name\n" + BODY.replace("\n", ",\n"),
    "trailing separator everywhere": CLEAN.replace("\n", ",\n"),
    "row names": '"","x","y"\n"1",1.5,2000\n"2",-2.25,3100.5\n"3",30,1.234\n"7",4,5\n',
    "row names without a header cell": '"x" "y"\n"1" 1.5 2000\n"2" -2.25 3100.5\n"3" 30 1.234\n"7" 4 5\n',
    "trailing separator on one row": CLEAN.replace(",e", ",e,"),
    "title that holds the names": "Regression of y on x\n" + CLEAN.replace("b c", "b").replace(",", " "),
    "many export details": "".join(f"Setting {number},{number}\n" for number in range(60)) + CLEAN,
    "case and spaces": " X , Y ,name\n" + BODY,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": make_zip(CLEAN, "data/a.csv", "__MACOSX/data/._a.csv"),
    "json lines": '{"x": 1.5, "y": 2e3}\n\n{"y": 3100.5, "x": -2.25, "z": [1]}\n'
    '{"x": "30", "y": 1.234}\n{"x": 4, "y": 5}',
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_each_variant_reads_like_the_clean_file(variant):
    columns, dataset = read_columns(FILE_VARIANTS[variant])
    expected_warning = "Skipped line" if re.search("title|details|comment", variant) else "isn't UTF-8"
    assert (columns, dataset.row_count) == (EXPECTED_COLUMNS, 4)
    assert [expected_warning in warning for warning in dataset.warnings] == [True] * bool(
        re.search("title|details|comment|1252", variant)
    )


@pytest.mark.parametrize(
    "content",
    ["x\n1.5\n\n2\n3.25\n", "x\n1,5\n2\n3,25\n", '"x"\n"1",1.5\n"2",2\n"3",3.25\n', "My data\nx\n1.5\n2\n3.25"],
)
def test_single_column_files(content):
    assert read_columns(content, ["x"])[0] == [[1.5, 2, 3.25]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Größe", "año", "prix €", "µm²", "Œuvre “A”", "é", "°C", "ÅÄÖ"])
def test_accented_names(encoding, name):
    assert read_columns(f"{name},y\n1,2\n3,4\n".encode(encoding), [name])[1].x[0].name == name


def test_column_name_matching(cli):
    content = 'a,A,"a,b",b,Weight,weight \n1,2,3,4,5,6\n'
    assert read_columns(content, ["A", "a,b,B"])[0] == [[2], [3], [4]]
    cli.refuses(f"{BOOTSTRAP_COMMAND} WEIGHT", 1, "column 5", "column 6")
    cli.refuses("kfold auto.csv --y mpg --x horsepwer", 1, "Did you mean 'horsepower'?")


@pytest.mark.parametrize("token", ["", "NA", "NaN", "n/a", "null", "?", ".", "#N/A", "#DIV/0!", "None", " NA "])
def test_missing_numbers(token):
    columns, dataset = read_columns(CLEAN + f"{token},7,f\n")
    assert (columns, dataset.row_count, dataset.used_row_count) == (EXPECTED_COLUMNS, 5, 4)
    assert f"'x' has {repr(token.strip()) if token else 'an empty cell'} in 1 row" in dataset.warnings[0]


def test_custom_missing_tokens():
    assert read_columns(CLEAN + "-999.0,7,f\n1,lost,g\n", na=["-999", "lost"])[0] == EXPECTED_COLUMNS


def test_none_is_a_level_and_na_is_missing_unless_kept():
    content = "x,y\nNone,1\nNA,2\nEU,3\n,4\n"
    columns, dataset = read_columns(content)
    assert columns[0] == ["None", "EU"] and all(word in dataset.warnings[0] for word in ("'x'", "'NA'", "--not-na"))
    assert read_columns(content, not_na=["NA"])[0][0] == ["None", "NA", "EU"]


def test_ids_keep_their_spelling(cli):
    ids = ["9007199254740992", "9007199254740993", "007", "7", "7.0", "1.1", "1.10"]
    write_data_file("x,id\n" + "".join(f"{row},{name}\n" for row, name in enumerate(ids * 2)))
    assert cli.values(f"{BOOTSTRAP_COMMAND} x --by id", "group") == ["1.1", "1.10", "007", "7", *ids[:2]]


@pytest.mark.parametrize("length", [7, 8, 9, 32, 600])
def test_long_levels_are_not_truncated(length):
    levels = ["a", "NA ok", *("é" + "x" * (length - 3) + line_terminator for line_terminator in "pq")]
    assert read_columns("x,y\n" + "".join(f"{level},1\n" for level in levels))[0][0] == levels


def test_space_aligned_auto_with_question_marks(cli):
    auto = pd.read_csv("auto.csv")
    lines = [f'{car.mpg}   {car.horsepower}.0      {car.weight}.\t"{car.name}"' for car in auto.itertuples()]
    lines[32:32] = ['25.0   ?      2046.\t"ford pinto"'] * 5
    write_data_file("mpg\thorsepower weight\tname\n" + "\n".join(lines) + "\n")
    report = cli.json("kfold d.csv --y mpg --x horsepower")
    assert report["data"].items() >= {"source": "d.csv", "rows": 397, "used": 392, "dropped": 5}.items()
    assert report["results"] == cli.rows("kfold auto.csv --y mpg --x horsepower")


def test_row_and_line_numbers_refer_to_the_file(cli):
    write_data_file('Title\n\nx,y,note\n1,2,"two\nlines"\n\nNA,3,\n2,5,\n4,4,\n')
    predictions = cli.predictions("loocv d.csv --y y --x x --missing drop")
    assert (list(predictions.row), list(predictions.line)) == ([1, 3, 4], [4, 8, 9])


@pytest.mark.parametrize("names", ["1234", "abcd"])
def test_unquoted_row_names_are_read_with_a_warning(names):
    columns, dataset = read_columns(
        "x\ty\n" + "".join(f"{name}\t{x}\t{y}\n" for name, x, y in zip(names, *EXPECTED_COLUMNS, strict=True))
    )
    assert columns == EXPECTED_COLUMNS and "row name" in dataset.warnings[0]


def test_ditto_marks_that_merge_rows_cause_a_warning():
    assert "lines 3 to 5" in read_columns(CLEAN.replace("b c", '"').replace(",e", ',"'))[1].warnings[0]


def test_numbers_among_levels_cause_a_warning():
    assert "'4'" in read_columns("x,y\n4,1\nmany,2\nnone at all,3\nfew,4\n")[1].warnings[0]


def test_a_short_row_has_missing_trailing_values():
    columns, dataset = read_columns(CLEAN.replace("1.234,d", "1.234"))
    assert columns == EXPECTED_COLUMNS and "Line 4" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("\n\n" + CLEAN.replace("b c", '"b\nc"').replace("30,", "ca. 130,"), ["Line 7", "'x'", "'ca. 130'", "plain"]),
        (CLEAN + "-inf,1,f\n", ["Line 6", "'-inf'", "infinite"]),
        (CLEAN + "1e999,1,f\n", ["Line 6", "infinite"]),
        (CLEAN + "1e200,1,f\n", ["Line 6", "limit"]),
        ("x,y\n<3,1\n<5,2\n7,3\n", ["Line 2", "'<3'"]),
        ("x,y\n2024-01-01,2,3\n2024-01-02,5,6\n", ["Line 2", "3 fields"]),
        ("x,y\n$1,1\n$2,2\n€30,3\n", ["Line 4", "'€30'", "one unit"]),
        ("x,y\n" + "<LOD,1\n" * 5 + "1.2,2\n3.4,3\n", ["Line 2", "'<LOD'"]),
        ('x,y\n"1,234",1\n"5,678",2\n', ["'x'", "'1,234'", "--decimal"]),
        ("x;y\n1.234;1\n850;2\n", ["'x'", "'1.234'", "--decimal"]),
        ("x;y\n1,5;1\n2.5;2\n3,5;3\n", ["Line 3", "'2.5'"]),
        (CLEAN + "1,2,3,f\n", ["Line 6", "4 fields", "'f'"]),
        (CLEAN.replace(",e", ",") + "1,2,3,\n", ["Line 6", "4 fields"]),
        ("x,y,name\n1,2,3,f\n" + BODY, ["Line 2", "4 fields"]),
        ("x,y\n1,2,3\n4,5,6\n7,8,9\n", ["Line 2", "3 fields"]),
        (CLEAN.replace("\n", ",\n") + "1,2,3,f\n", ["Line 6", "'f'"]),
        ("x y z\n1 2 3\n4 6\n7 8 9\n", ["Line 3", "2 fields"]),
        (CLEAN.replace("b c", '"b c'), ["Line 3", "quote"]),
        (CLEAN.replace("b c", '"b c').replace(",e", ',"e"'), ["Line 3", "quote"]),
        (BODY, ["no header", "line 1"]),
        ("x,y\n", ["no rows"]),
        ("", ["empty"]),
        ("x,y\nNA,1\n2,\n", ["No rows are left", "'NA'"]),
        (gzip.compress(CLEAN.encode())[:-12], ["truncated"]),
        (make_zip(CLEAN, "a.csv")[:-9], ["truncated"]),
        (make_zip(CLEAN, "a.csv", "b.csv"), ["a.csv and b.csv"]),
        (np.random.default_rng(0).bytes(3000), ["binary"]),
        (b"PAR1\x15\x04" + bytes(50), ["Parquet"]),
        ('{"x": 1, "y": 2}\n{"x": 1, "y"\n{"x": 1, "y": 2}\n', ["Line 2", "JSON"]),
        ("x,y\n1," + "2" * 4_000_100 + "\n", ["Line 2", "limit"]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_errors_name_the_cause_and_the_location(cli, content, fragments):
    write_data_file(content)
    cli.refuses("loocv d.csv --y y --x x", 1, "d.csv", *fragments)


def test_paths_that_are_not_files(cli):
    cli.refuses("bootstrap absent.csv --x x", 1, "No such file")
    cli.refuses("bootstrap https://example.org/a.csv --x x", 1, "URL")


def test_explicit_read_options():
    assert read_columns('x,y\n"1,234",1\n', decimal=".")[0][0] == [1234]
    assert read_columns("x;y\n1.234;1,500\n", decimal=",")[0] == [[1234], [1.5]]
    assert read_columns("x,y\n9,9\nx:y\n1:2\n", skip=2, sep=":")[0] == [[1], [2]]
    assert read_columns("重さ,y\n1,2\n".encode("shift_jis"), ["重さ"], encoding="shift_jis")[0] == [[1]]


def test_excel_and_parquet(cli, monkeypatch):
    frame = pd.read_csv(io.StringIO(CLEAN + "NA,1,f\n"))
    with pd.ExcelWriter("d.xlsx") as workbook:
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=2)
        frame.assign(x=[1, 2, "oops", 4, 5]).to_excel(workbook, sheet_name="Other", index=False, startrow=1)
    frame.to_parquet("d.parquet")
    for name in ("d.xlsx", "d.parquet"):
        assert read_columns(Path(name).read_bytes(), ["x,y,name"])[0] == [*EXPECTED_COLUMNS, ["Zoë", "b c", "d", "e"]]
    assert "--sheet" in cli.json("bootstrap d.xlsx --x x")["warnings"][0]
    cli.refuses("bootstrap d.xlsx --x x --sheet other", 1, "Line 5", "'oops'")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    cli.refuses("bootstrap d.xlsx --x x", 1, 'pip install ".[xlsx]"')
    cli.refuses("bootstrap d.parquet --x x --dask local", 1, 'pip install ".[dask]"')


TEXT_CELLS = st.text('abé ,;|"\n', max_size=6).map(lambda text: f"w{text}z")
NUMBER_CELLS = st.floats(-1e9, 1e9).filter(lambda value: abs(value) > 1e-9) | st.integers(-9999, 9999).map(float)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(NUMBER_CELLS, TEXT_CELLS, NUMBER_CELLS), min_size=1, max_size=8),
    st.sampled_from(",;\t| "),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "A title", "# a comment, with a comma"]),
    st.sampled_from(".,"),
)
def test_a_table_in_any_dialect_round_trips(rows, separator, line_terminator, quoting, encoding, preamble, mark):
    rows = [(0.5, "first", 0.25), *rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\r\n", quoting=quoting)
    writer.writerows(
        [("x", "label", "y"), *((repr(x).replace(".", mark), word, repr(y).replace(".", mark)) for x, word, y in rows)]
    )
    content = (preamble + line_terminator + text.getvalue().replace("\r\n", line_terminator)).encode(encoding)
    assert read_columns(content, ["x", "label", "y"])[0] == [list(column) for column in zip(*rows, strict=True)]
