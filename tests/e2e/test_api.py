"""The public functions return the same results as the commands, and leave the process state unchanged."""

import doctest
import gc
import inspect
import os
import random
import re
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

import resample_cli as rs
from resample_cli.api.command import COMMANDS
from resample_cli.api.keywords import replace_flags_with_keywords
from tests.conftest import ROOT
from tests.support.oracles import AUTO

MPG = {"y": "mpg", "x": "horsepower"}


@pytest.mark.parametrize(
    ("command", "options", "flags"),
    [
        ("validate", {"holdout": 0.3, "repeats": 2}, "--holdout 0.3 --repeats 2"),
        ("loocv", {"degree": range(1, 4), "group": "year"}, "--degree 1..3 --group year"),
        ("kfold", {"fold_column": "origin", "model": ["linear", "KNN"]}, "--fold-column origin --model linear,knn"),
        ("cv", {"folds": 5, "degree": np.arange(2)}, "-k 5 --degree 0,1"),
        ("predict", {"at": {"horsepower": [98, 120]}}, "--at horsepower=98 --at horsepower=120"),
        ("bootstrap", {"replicates": 100, "stat": "cor", "by": "origin"}, "-B 100 --stat cor --by origin"),
    ],
)
def test_path_dataframe_and_mapping_give_the_cli_document(cli, command, options, flags):
    expected, frame = cli.json(f"{command} {AUTO} {flags}"), pd.read_csv("auto.csv")
    function = getattr(rs, command)
    assert function(Path("auto.csv"), **MPG, **options).to_dict() == expected
    for data in (frame, {name: column.to_numpy() for name, column in frame.items()}):
        result = function(data, **MPG, **options)
        assert result.to_dict()["results"] == expected["results"] and len(result.to_frame()) == len(expected["results"])
    assert repr(result).startswith(cli(f"{command} {AUTO} {flags}").out.partition("\n")[0])
    assert result.plot()._repr_png_().startswith(b"\x89PNG") and result._repr_html_().startswith("<pre")


@pytest.mark.parametrize("name", COMMANDS)
def test_each_docstring_has_its_parameters_and_an_example_that_runs(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    function = getattr(rs, name)
    assert all(f"\n{keyword}\n    " in function.__doc__ for keyword in inspect.signature(function).parameters)
    assert "wrong" in function.__doc__ and " --" not in function.__doc__
    test = doctest.DocTestParser().get_doctest(function.__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_objects_as_models_and_statistics(cli):
    Path("custom.py").write_text("from sklearn.linear_model import Ridge\nmodel = Ridge(5000)\n")
    rows = rs.kfold("auto.csv", **MPG, model=[Ridge(5000), Ridge(1), "linear"]).to_frame()
    assert list(rows.model) == ["Ridge", "Ridge 2", "linear"]
    assert rows.estimate[0] == cli.values(f"kfold {AUTO} --model custom.py:model")[0]

    def mean(cars):
        return cars.mpg.median()

    result = rs.bootstrap("auto.csv", x="mpg", stat=["mean", mean, lambda cars: 1 / cars.mpg.mean()], replicates=50)
    assert list(result.to_frame().estimate.round(2)) == [23.45, 22.75, 0.04] and result.replicates.shape == (50, 3)


def test_output_files_and_stored_predictions(cli):
    result = rs.loocv("auto.csv", **MPG, output="r.json", plot="p.svg", predictions="p.csv")
    assert Path("r.json").read_text() == cli(f"loocv {AUTO} --json").out and Path("p.svg").exists()
    assert list(result.predictions.predicted) == list(pd.read_csv("p.csv", converters={"predicted": float}).predicted)
    with pytest.raises(rs.UsageError, match="predictions=True"):
        _ = rs.loocv("auto.csv", **MPG).predictions


def get_thread_counts():
    return [library["num_threads"] for library in threadpool_info()]


def get_process_state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    return dict(os.environ), generators, np.geterr(), collector, list(sys.path), list(warnings.filters)


def test_functions_print_nothing_and_restore_process_state(cli, capsys):
    Path("custom.py").write_text("import numpy as np\ndef noisy(cars):\n    return np.random.normal()\n")
    thread_counts = []

    def record_thread_counts(_):
        thread_counts.append(get_thread_counts())
        return 1

    def run_commands():
        rs.kfold("auto.csv", y="mpg", x=".", model=["linear", RandomForestRegressor(2)], folds=2).plot()
        rs.bootstrap("auto.csv", x="mpg", stat=["custom.py:noisy", record_thread_counts], replicates=2, ci="percentile")
        with pytest.raises(rs.DataError):
            rs.loocv({"x": [1, 1], "y": [0, 1]}, y="y", x="x")

    run_commands()  # importing a library may change the process
    with threadpool_limits(2), np.errstate(all="raise"):
        expected_state, expected_thread_counts = get_process_state(), get_thread_counts()
        run_commands()
        assert get_process_state() == expected_state
        assert get_thread_counts() == thread_counts[-1] == expected_thread_counts
    assert capsys.readouterr() == ("", "")


def test_concurrent_calls_match_sequential_calls(cli):
    data = pd.read_csv("default.csv")

    def run_kfold(seed):
        return rs.kfold(data, y="income", x="balance", degree="1..9", seed=seed).to_dict()

    before = get_thread_counts()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_kfold, range(8))) == list(map(run_kfold, range(8)))
    assert get_thread_counts() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "`folds` must be at least 2"),
        ({"folds": 2.5}, "`folds` can't be"),
        ({"folds": 3, "fold_column": "origin"}, "`fold_column` sets the number of folds. Leave out `folds`."),
        ({"nested": True}, 'as in `degree="1..10"`.'),
        ({"neighbors": 3}, '`neighbors` needs `model="knn"`.'),
        ({"degree": []}, "`degree` can't be"),
        ({"group": ["a", "b"]}, "`group` takes one name"),
        ({"time": ""}, "`time` is empty"),
    ],
)
def test_errors_name_keywords(cli, options, message):
    with pytest.raises(rs.UsageError, match=re.escape(message)):
        rs.kfold("auto.csv", **MPG, **options)


def test_flags_in_quoted_text_are_not_replaced():
    message = "It can't use '--x' or 'a --y b'. Give --x . for all, or --level 0.9."
    assert (
        replace_flags_with_keywords(message)
        == "It can't use '--x' or 'a --y b'. Give `x=\".\"` for all, or `level=0.9`."
    )


def test_html_escapes_column_names():
    html = rs.loocv({"<b>x": [5, 6, 4], "y": [50, 60, 20]}, y="y", x="<b>x")._repr_html_()
    assert "&lt;b&gt;x" in html and "<b>" not in html


SHRUNK_MODEL_SOURCE = """
import numpy as np
from resample_cli.engine.models.base import Candidate, CandidateGrid, FittedModel, ModelSpec, Predictions

class ShrunkMean(FittedModel):
    def __init__(self, data, rows, tenths):
        super().__init__(data, rows)
        self.means = data.y.values[rows].mean() * np.array(tenths) / 10
    def predict(self, predictors, rows):
        return Predictions(np.multiply.outer(self.means, np.ones(rows.shape)))

def build_grids(request):
    tenths = request.tuning.get("tenths", [10])
    candidates = [Candidate.from_design("shrunk", request.designs[0], tenths=value) for value in tenths]
    return [CandidateGrid(candidates, lambda data, rows: ShrunkMean(data, rows, tenths))]

MODEL_SPEC = ModelSpec(build_grids, ("tenths",), supports_regression=True)
"""
TENTHS_DECLARATION = """
    tenths: TuningValues = _declare_parameter(
        "", make_integer_list_parser(0, 20), "", TuningParameter("tenths", "at {} tenths", "Tenths")
    )"""


def test_new_model_with_a_tuning_parameter_needs_one_file_and_one_declaration(cli):
    package = Path(shutil.copytree(ROOT / "resample_cli", "resample_cli"))
    (package / "engine/models/builtin/shrunk.py").write_text(SHRUNK_MODEL_SOURCE)
    tuning_path, next_declaration = package / "tuning.py", "\n    neighbors: TuningValues"
    source = tuning_path.read_text("utf-8").replace(next_declaration, TENTHS_DECLARATION + next_declaration)
    tuning_path.write_text(source, "utf-8")
    arguments = f"-m resample_cli kfold {AUTO} --model shrunk --tenths 5,10,15 --nested --plot p.svg".split()
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert "choose 10 tenths" in " ".join(process.stdout.split()), process.stderr
    assert "Tenths" in Path("p.svg").read_text()


def test_the_package_is_typed():
    assert (ROOT / "resample_cli" / "py.typed").exists()


def test_unexpected_keyword_error_names_the_function():
    with pytest.raises(TypeError, match=r"kfold\(\) got an unexpected keyword argument 'degre'"):
        rs.kfold({"x": [1, 2]}, degre=2)
