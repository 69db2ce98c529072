"""Splitters for the tests that call the engine directly."""

from types import SimpleNamespace

from resample_cli.columns import Column
from resample_cli.engine.splitters.registry import SplitSettings, find_splitter

# One command line for each shape of split. `g` is a column of groups or times.
SPLIT_COMMANDS = ["kfold", "validate", "loocv", "loocv --group g", "kfold --time g -k 3"]


def make_splitter(method, row_count, fold_count=10, holdout=0.5, repeats=1, seed=0, gap=0, **columns):
    """Return the splitter that a command selects for the `stratify`, `group` and `time` columns that aren't None."""
    columns = {keyword: column for keyword, column in columns.items() if column}
    options = SimpleNamespace(gap=gap, window=None)
    settings = SplitSettings(row_count, repeats, seed, fold_count, holdout, columns, options, "{:g}".format)
    return find_splitter(method, columns).build(settings)


def make_splits(command, codes, seed):
    """Return the splits of one of `SPLIT_COMMANDS`, with three folds. `codes` is each row's group or time."""
    column = Column("g", codes, tuple(map(str, range(codes.max() + 1))))
    columns = {keyword: column for keyword in ("group", "time") if f"--{keyword}" in command}
    return next(make_splitter(command.split()[0], len(codes), 3, seed=seed, **columns).generate_splits())
