"""The registry of tuning parameters. Each declaration gives a keyword, a flag, a result field and a plot axis."""

from collections.abc import Iterable
from dataclasses import field, fields
from typing import Any, NamedTuple, TypeAlias

from resample_cli import limits
from resample_cli.errors import UsageError
from resample_cli.option_parsing import (
    Options,
    ValueParser,
    declare_option,
    make_integer_list_parser,
    make_value_error,
    parse_float,
    parse_list,
)

TuningValues: TypeAlias = str | float | Iterable[float] | None


class TuningParameter(NamedTuple):
    """How a tuning parameter is displayed, and how its values order the candidates by complexity."""

    heading: str  # of its column in a table
    phrase: str  # a format string that follows a model's name; `{s}` is the plural suffix
    axis_label: str
    larger_is_simpler: bool = False
    is_regularizer: bool = False  # it only trades bias for variance, so a simpler value gives no smaller model


def _declare_parameter(help: str, parse: ValueParser, default_help: str, parameter: TuningParameter) -> Any:
    """Return the dataclass field of an option whose metadata also holds `parameter`."""
    declaration = declare_option("Model", help, "SPEC", parse, default_help=default_help)
    return field(default=None, metadata={**declaration.metadata, "parameter": parameter})


def declare_degree_option() -> Any:
    """Return the dataclass field of --degree, which `bootstrap` takes too."""
    return _declare_parameter(
        "Powers of each numeric predictor: 3, 1..10 or 1,2,5.",
        make_integer_list_parser(0, limits.MAX_DEGREE),
        "1",
        TuningParameter("degree", "at degree {}", "Degree of the polynomial"),
    )


def _parse_penalties(value: Any, flag: str) -> list[float]:
    """Parse positive numbers, or a comma-separated string. Keep their order and drop duplicates."""
    parts = value.split(",") if isinstance(value, str) else parse_list(value, flag)
    penalties = list(dict.fromkeys(parse_float(part, flag) for part in parts))
    if not penalties or min(penalties) <= 0:
        raise make_value_error(
            flag, value, "Give numbers above 0, such as 1,0.1,0.01. For none, use --model linear or logistic."
        )
    limits.check_limit(len(penalties), limits.MAX_PENALTIES, "The number of penalties", "Give fewer.", UsageError)
    return penalties


class TuningOptions(Options):
    """An option for each tuning parameter, whose values define the candidates to compare."""

    degree: TuningValues = declare_degree_option()
    neighbors: TuningValues = _declare_parameter(
        "For knn; written like --degree.",
        make_integer_list_parser(1, limits.MAX_NEIGHBORS),
        "5",
        TuningParameter(
            "neighbours",
            "with {} neighbour{s}",
            "Neighbours (fewer is more flexible)",
            larger_is_simpler=True,
            is_regularizer=True,
        ),
    )
    penalty: TuningValues = _declare_parameter(
        "λ for ridge and lasso: 0.1 or 1,0.1,0.01.",
        _parse_penalties,
        "100 values that span the path",
        TuningParameter(
            "penalty",
            "with penalty {}",
            "Penalty λ (less is more flexible)",
            larger_is_simpler=True,
            is_regularizer=True,
        ),
    )
    size: TuningValues = _declare_parameter(
        "The number of columns that forward selects; written like --degree.",
        make_integer_list_parser(0, limits.MAX_SELECTED_COLUMNS),
        "every size up to 100, and below half the rows",
        TuningParameter("size", "with {} column{s}", "Columns selected"),
    )
    leaves: TuningValues = _declare_parameter(
        "The most leaves in a tree of boosting or forest; written like --degree.",
        make_integer_list_parser(2, limits.MAX_LEAVES),
        "4,16 for boosting; 256 for forest",
        TuningParameter("leaves", "with {} leaves", "Leaves in a tree", is_regularizer=True),
    )
    trees: TuningValues = _declare_parameter(
        "The number of trees of boosting or forest; written like --degree.",
        make_integer_list_parser(1, limits.MAX_TREES),
        "a path past the best for boosting; 200 for forest",
        TuningParameter("trees", "with {} tree{s}", "Trees", is_regularizer=True),
    )

    def get_tuning_values(self) -> dict[str, Any]:
        """Return the values of each tuning parameter that was set, by its keyword."""
        return {name: getattr(self, name) for name in TUNING_PARAMETERS if getattr(self, name) is not None}


TUNING_PARAMETERS: dict[str, TuningParameter] = {
    option_field.name: option_field.metadata["parameter"] for option_field in fields(TuningOptions)
}
REGULARIZERS = [name for name, parameter in TUNING_PARAMETERS.items() if parameter.is_regularizer]
