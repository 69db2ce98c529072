"""Group and name the result rows of a cross-validation: its methods and its candidates."""

from collections.abc import Sequence
from itertools import pairwise

from resample_cli.errors import format_list, quote
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.tuning import TUNING_PARAMETERS

DISPLAYED_ESTIMATORS = ("validation set", "LOOCV", "10-fold CV")  # beside the true error, in simulate cv


def group_by_method(report: Report, metric: str | None = None) -> dict[str, list[Row]]:
    """Return each method's candidate rows in `metric`, by default the first reported one. Nested CV is excluded."""
    metric = metric or report.settings["metric"]
    if metric not in report.settings["metrics"]:
        return {method: list(map(_to_selection_row, rows)) for method, rows in group_by_method(report).items()}
    return group_rows([row for row in report.results if row["model"] and row["metric"] == metric], "method")


def _to_selection_row(row: Row) -> Row:
    """Return the row that the deciding metric would have, if it were reported."""
    unknown = dict.fromkeys(("train", "folds", "repeats", "ci_low", "ci_high"))
    suffixes = {"metric": "metric", "estimate": "score", "se": "se", "baseline": "baseline"}
    return row | unknown | {name: row[f"selection_{suffix}"] for name, suffix in suffixes.items()}


def get_deciding_method(report: Report) -> str:
    """Return the last method that picked a candidate."""
    methods = reversed(group_by_method(report).items())
    return next(method for method, rows in methods if any(row["pick"] for row in rows))


def format_method_name(method: str, fold_count: int | None) -> str:
    """Return the display name of a row's `method`, such as '10-fold CV'."""
    names = {"validate": "validation set", "loocv": "LOOCV", "kfold": f"{fold_count}-fold CV", "truth": "true error"}
    return names["validate" if method == "kfold" and fold_count == 1 else method]


def group_by_estimator(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Group the rows of simulate cv by their method's display name, which includes the fold count."""
    return group_rows(rows, lambda row: format_method_name(row["method"], row["k"]))


def describe_variables(settings: Row) -> str:
    """Name the response and the predictors, as in 'mpg from weight and year'."""
    return f"{settings['y']} from {format_list(settings['x'], 4) or 'no predictor'}"


def list_parameters(row: Row) -> list[str]:
    """Return the names of the tuning parameters that the row's candidate has."""
    return [name for name in TUNING_PARAMETERS if row.get(name) is not None]


def has_multiple_values(rows: Sequence[Row], key: str) -> bool:
    """Return whether the field `key` takes more than one value, not counting None."""
    return len({row.get(key) for row in rows} - {None}) > 1


def find_path_parameter(rows: Sequence[Row]) -> str | None:
    """Return the tuning parameter with the most values among one model's candidates, or None if none varies."""
    varying = [name for name in reversed(list_parameters(rows[0])) if has_multiple_values(rows, name)]
    return max(varying, key=lambda name: len({row[name] for row in rows}), default=None)


def format_parameter_value(value: object) -> str:
    """Format a tuning parameter's value; a float gets three significant digits."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _describe_parameter(row: Row, parameter: str) -> str:
    """Return a phrase such as 'at degree 2' or 'with 5 neighbours'."""
    value = row[parameter]
    return TUNING_PARAMETERS[parameter].phrase.format(format_parameter_value(value), s="" if value == 1 else "s")


def _describe_parameters(row: Row, parameters: Sequence[str]) -> list[str]:
    """Return a phrase for each parameter, such as 'with 4 leaves' and then 'and 100 trees'."""
    phrases = [_describe_parameter(row, name) for name in parameters]
    return [
        f"and {phrase.removeprefix('with ')}" if phrase.startswith("with ") and previous.startswith("with ") else phrase
        for previous, phrase in pairwise(["", *phrases])
    ]


def get_formula_rhs(row: Row) -> str:
    """Return the right-hand side of the candidate's formula. All candidates have the same left-hand side."""
    return str(row["formula"]).partition("~")[2].strip()


class CandidateNamer:
    """Gives each candidate of `rows` the shortest name that distinguishes it: 'degree 2', 'knn with 5 neighbours'."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.has_multiple_models = has_multiple_values(rows, "model")
        self.has_multiple_formulas = has_multiple_values(rows, "formula")
        self.varying_parameters = [name for name in TUNING_PARAMETERS if has_multiple_values(rows, name)]
        constant = {name: row for row in rows for name in list_parameters(row) if name not in self.varying_parameters}
        # Phrases without their preposition, such as 'degree 2'.
        self.constant_parameters = [_describe_parameter(row, name).partition(" ")[2] for name, row in constant.items()]

    def format_name(self, row: Row, quote_formula: bool = True) -> str:
        """Return the name of the candidate in `row`."""
        phrases = _describe_parameters(row, [name for name in self.varying_parameters if row.get(name) is not None])
        formula = ""
        if self.has_multiple_formulas:
            formula = quote(get_formula_rhs(row), 200) if quote_formula else get_formula_rhs(row)
        if not self.has_multiple_models and formula and not phrases:
            return formula
        if not self.has_multiple_models and not formula and len(phrases) == 1 and phrases[0].startswith("at "):
            return phrases[0].removeprefix("at ")
        return " ".join([row["model"], *phrases, *([f"on {formula}"] if formula else [])])


def format_candidate_name(row: Row, omitted_parameter: str | None = None) -> str:
    """Return the candidate's model, parameters and formula. Without `omitted_parameter`, that names a whole path."""
    phrases = _describe_parameters(row, [name for name in list_parameters(row) if name != omitted_parameter])
    formula = [f"on {quote(get_formula_rhs(row), 200)}"] if row.get("formula") else []
    return " ".join([row["model"], *phrases, *formula])


def describe_missing_estimates(results: Sequence[Row]) -> list[str]:
    """Return a sentence for each reason that some candidates have no estimate."""
    sentences = []
    missing = [row for row in results if row["estimate"] is None]
    for reason, rows in group_rows(missing, "note").items():
        methods, metrics = (list(group_rows(rows, key)) for key in ("method", "metric"))
        metric_phrase = f"the {format_list(metrics)} of " if len(metrics) < len(group_rows(results, "metric")) else ""
        method_phrase = f" by {format_list(methods)}" if len(methods) < len(group_rows(results, "method")) else ""
        names = format_list(dict.fromkeys(map(format_candidate_name, rows)), 3)
        sentences.append(f"The data can't determine {metric_phrase}{names}{method_phrase}: {reason}.")
    return sentences
