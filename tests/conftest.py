import json
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from resample_cli.cli.app import run_cli

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Cli:
    """Runs the program in this process, in a directory that holds the sample data."""

    def __init__(self, capture):
        self.capture = capture

    def __call__(self, line):
        status = run_cli(shlex.split(line))
        return Outcome(status, *self.capture.readouterr())

    def json(self, line):
        outcome = self(line + " --json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out, parse_constant=pytest.fail)

    def rows(self, line):
        return self.json(line)["results"]

    def values(self, line, key="estimate"):
        return [row[key] for row in self.rows(line)]

    def refuses(self, line, status, *words):
        outcome = self(line)
        assert (outcome.status, outcome.out) == (status, ""), outcome
        assert outcome.err.startswith("Error: ") and outcome.err.count("\n") == 1, outcome.err
        assert all(word in outcome.err for word in words), outcome.err

    def predictions(self, line):
        self.json(line + " --predictions predictions.csv")
        return pd.read_csv("predictions.csv")

    def replicates(self, line):
        rows = self.rows(line + " --save-replicates replicates.csv")
        return rows, pd.read_csv("replicates.csv")

    @staticmethod
    def save(name="d.csv", **columns):
        pd.DataFrame(columns).to_csv(name, index=False)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for sample in (ROOT / "sample_data").glob("*.csv"):
        (tmp_path / sample.name).write_bytes(sample.read_bytes())
    return Cli(capsys)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def undefined_values_are_nan():
    """As the command line runs the engine."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="session")
def client():
    import distributed

    from tests.support.clusters import start_cluster

    with start_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as connected:
        yield connected
