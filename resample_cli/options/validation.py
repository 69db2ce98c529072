"""The options of `validate`, `loocv`, `kfold` and `cv`."""

from collections.abc import Iterable
from typing import Any, Literal

from resample_cli import limits
from resample_cli.engine.model_selection.metrics import list_metrics
from resample_cli.engine.models import builtin
from resample_cli.errors import UsageError
from resample_cli.option_parsing import (
    OptionalPath,
    Options,
    declare_option,
    make_choice_parser,
    make_integer_parser,
    make_proportion_parser,
    make_value_error,
    parse_bool,
    parse_float,
    parse_list,
    parse_path,
    parse_string,
    split_at_commas,
)
from resample_cli.options.common import AnalysisOptions, declare_column_option, declare_level_option
from resample_cli.tuning import TuningOptions

DEFAULT_FOLDS, DEFAULT_HOLDOUT = 10, 0.5


def _parse_holdout(value: Any, flag: str) -> float:
    """Return a proportion below 1 as a float, or a row count as an int."""
    size = parse_float(value, flag)
    if not (0 < size < 1 or (size >= 1 and size.is_integer())):
        raise make_value_error(flag, value, "Give a proportion such as 0.3, or a number of rows.")
    return int(size) if size >= 1 else size


def _parse_folds(value: Any, flag: str) -> Any:
    """Return a number of folds, a scikit-learn splitter, or a list of (train, test) pairs."""
    if isinstance(value, type):
        raise UsageError(f"{flag} takes an instance of a splitter, and {value.__name__} is a class. Call it first.")
    if isinstance(value, str | bytes) or not (hasattr(value, "split") or isinstance(value, Iterable)):
        return make_integer_parser(2)(value, flag)
    return value if hasattr(value, "split") else list(value)


def _parse_path_or_bool(value: Any, flag: str) -> OptionalPath | bool:
    return value if isinstance(value, bool) else parse_path(value, flag)


class ValidationOptions(TuningOptions, AnalysisOptions):
    """The options of every cross-validation command. `loocv` has no others."""

    model: str | object | Iterable[str | object] | None = declare_option(
        "Model",
        f"auto, to compare those that suit; any of {', '.join(builtin.NAMES)}; "
        "or your own, as FILE.py:NAME or, in Python, an estimator.",
        "LIST",
        parse_list,
        default_help="to suit --y",
    )
    metric: str | object | Iterable[str | object] | None = declare_option(
        "Model",
        f"{list_metrics(lambda metric: not metric.is_classification)}; "
        f"for classes {list_metrics(lambda metric: metric.is_classification)}. Of several, the first decides. "
        "In Python, also a function or a scorer.",
        "LIST",
        parse_list,
        default_help="mse; for classes error, with brier deciding",
    )
    select: Literal["auto", "best", "one-se"] = declare_option(
        "Model",
        "How to pick. auto: the best penalty or neighbours, then the simplest model within one SE of its paired "
        "difference from the best. best: the best score. one-se: the simplest within one SE of the best score.",
        "RULE",
        make_choice_parser("auto", "best", "one-se"),
        default="auto",
    )
    missing: Literal["auto", "drop", "impute"] = declare_option(
        "Model",
        "For rows that lack a predictor. impute: a number's mean with an indicator, or a level of its own. "
        "auto: drop them if that loses at most 5% of the rows with a response, else impute.",
        "RULE",
        make_choice_parser("auto", "drop", "impute"),
        default="auto",
    )
    positive: str | float | None = declare_option(
        "Model",
        "Of two classes, the one to detect.",
        "CLASS",
        parse_string,
        default_help="1, true or yes; else the rarer",
    )
    threshold: float | None = declare_option(
        "Model",
        "Predict the positive class above this probability.",
        "P",
        make_proportion_parser(0.2),
        default_help="0.5",
    )
    importance: bool = declare_option(
        "Model", "Which columns the pick relies on, by permuting held-out rows.", "", parse_bool, default=False
    )
    learning_curve: bool = declare_option(
        "Model", "The pick's error by the number of training rows.", "", parse_bool, default=False
    )
    repeats: int | None = declare_option(
        "Splits",
        "Number of repeats, each with new random splits.",
        "N",
        make_integer_parser(1, limits.MAX_REPEATS),
        default_help="1",
    )
    fold_column: str | None = declare_column_option(
        "Splits", "Your own folds, one for each level; -1 is never held out."
    )
    time: str | None = declare_column_option("Dependent rows", "Train on the past alone, by this column.")
    gap: int | None = declare_option(
        "Dependent rows", "Distinct times to leave out before each test set.", "N", make_integer_parser(0, 2**31)
    )
    window: int | None = declare_option(
        "Dependent rows", "With --time: train on the last N distinct times only.", "N", make_integer_parser(1, 2**31)
    )
    date_format: str | None = declare_option(
        "Reading", "How dates are written, such as %d/%m/%Y.", "FORMAT", parse_string
    )
    predictions: OptionalPath | bool = declare_option(
        "Output", "Write each held-out prediction, as CSV. In Python, True keeps them.", "FILE", _parse_path_or_bool
    )

    @property
    def explains_pick(self) -> bool:
        """Whether --importance or --learning-curve is set."""
        return self.importance or self.learning_curve

    def list_model_or_statistic_specs(self) -> list[Any]:
        from resample_cli.usercode import expand_named_objects

        return expand_named_objects(split_at_commas(self.model))

    def get_detail_paths(self) -> dict[str, OptionalPath]:
        return {"predictions": None if isinstance(self.predictions, bool) else self.predictions}


class HoldoutOptions(Options):
    """The options of the validation-set method."""

    holdout: float = declare_option(
        "Splits", "Proportion or number of rows to hold out.", "F|N", _parse_holdout, default=DEFAULT_HOLDOUT
    )


class FoldOptions(Options):
    """The options of the k-fold method."""

    folds: int | object | None = declare_option(
        "Splits",
        "Number of folds. In Python, also a splitter or index pairs.",
        "N",
        _parse_folds,
        "-k",
        default_help=str(DEFAULT_FOLDS),
    )
    nested: bool = declare_option(
        "Interval", "Also estimate the error of choosing by CV, then fitting.", "", parse_bool, default=False
    )
    interval: bool = declare_option(
        "Interval", "An interval for each error, from 200 repetitions, or --repeats.", "", parse_bool, default=False
    )
    level: float | None = declare_level_option()


class KFoldOptions(FoldOptions, ValidationOptions):
    """The options of `kfold`."""


class CVOptions(FoldOptions, HoldoutOptions, ValidationOptions):
    """The options of `cv`, which runs all three methods."""
