"""The sentences that conclude a cross-validation: which candidate to use, and whether it beats the baseline."""

from collections.abc import Sequence
from typing import NamedTuple

from resample_cli.engine.model_selection.metrics import Metric
from resample_cli.errors import format_list, quote
from resample_cli.reporting.axis_limits import find_outlier_cutoff
from resample_cli.reporting.candidates import (
    CandidateNamer,
    find_path_parameter,
    format_candidate_name,
    format_method_name,
    format_parameter_value,
    get_deciding_method,
    group_by_method,
)
from resample_cli.reporting.formatting import format_at_scale
from resample_cli.reporting.report import Report, Row, group_rows
from resample_cli.tuning import REGULARIZERS, TUNING_PARAMETERS

_RARE_CLASS_PROPORTION = 0.2  # below this, always predicting the majority class is hard to beat
_POOLED_TOLERANCE = 0.1  # relative; the mean of unequal folds can be far from the score of all rows
_MIN_USEFUL_AUC = 0.6  # above this, a model that fails by the Brier score may only be miscalibrated
_BASELINE_DESCRIPTIONS = {
    "mean": "with no predictors",
    "last": "that repeats the last training value",
    "lag": "that repeats the lagged response",
}


class _Caveat(NamedTuple):
    sentence: str = ""
    applies_to_all: bool = False  # to every one of several candidates, so that it precedes the recommendation


class ValidationVerdict:
    """The rows of the method that selects the model, and the sentences that describe them.

    `metric` is the first reported metric, `rows` has each candidate's row in it, and `pick` is one of those.
    `selection_metric` decides between the candidates, and for classes may be an unreported one.
    """

    def __init__(self, report: Report) -> None:
        self.report, self.method = report, get_deciding_method(report)
        selection_name = report.settings["selection_metric"]
        names = list(dict.fromkeys([*report.settings["metrics"], selection_name]))
        self.metrics = list(map(report.get_metric, names))
        self.selection_metric = self.metrics[names.index(selection_name)]
        self.rows_by_metric = {name: group_by_method(report, name)[self.method] for name in names}
        self.metric = self.metrics[0]
        self.rows = self.rows_by_metric[self.metric.name]
        self.namer, self.pick = CandidateNamer(self.rows), _find_pick(self.rows)
        self._scales = {
            name: 0.1
            if report.get_metric(name).higher_is_better or not report.get_metric(name).can_rank_models
            else _find_pick(rows)["estimate"]
            for name, rows in self.rows_by_metric.items()
        }

    def format_score(self, value: float | None, metric: str | None = None) -> str:
        """Format a score in `metric`, by default the first, with the same decimals for every candidate."""
        return format_at_scale(value, self._scales[metric or self.metric.name])

    def describe_baselines(self) -> str:
        """Describe the baseline and its scores. With --time, each metric has its own better baseline."""
        rows = [self.rows_by_metric[metric.name][0] for metric in self.metrics]
        by_kind = group_rows([row for row in rows if row["baseline"] is not None], "baseline_method")
        if not by_kind:
            return f"The baseline with no predictors has no {self.metric.display_name}."
        return " ".join(self._describe_baseline(kind, rows) for kind, rows in by_kind.items())

    def _describe_baseline(self, kind: str, rows: Sequence[Row]) -> str:
        description = _BASELINE_DESCRIPTIONS[kind]
        if kind == "mean" and any("offset(" in (row["formula"] or "") for row in self.rows):
            description += " but the offset"
        majority_class = (self.report.summary["confusion"] or {}).get("baseline_answer")
        if kind == "mean" == self.pick["baseline_method"] and majority_class is not None:
            description += f", which always answers {majority_class}"
        scores = (
            f"{self.report.get_metric(row['metric']).display_name} {self.format_score(row['baseline'], row['metric'])}"
            for row in rows
        )
        return f"The baseline {description}: {', '.join(scores)}."

    def list_notes(self) -> list[str]:
        """Return the lines on the pick's note, on unequal folds, and on --interval and --nested."""
        pick, metric_name, lines = self.pick, self.metric.display_name, []
        if pick["note"]:
            lines.append(f"Note: {pick['note']}.")
        pooled = pick["pooled"]
        if pooled is not None and abs(pooled - pick["estimate"]) > _POOLED_TOLERANCE * pick["estimate"] > 0:
            lines.append(
                f"The folds differ in size, and each counts alike in the {metric_name}. "
                f"If each row counts alike, it is {self.format_score(pooled)}."
            )
        if self.report.command == "predict" and len(self.rows) > 1 and pick.get("ci_low") is not None:
            lines.append(f"The pick's {metric_name} has {self._describe_interval(pick)}.")
        nested = next((row for row in self.report.results if row["method"] == "nested"), None)
        if nested and nested["estimate"] is not None:
            lines.append(self._describe_nested_estimate(nested))
        return lines

    def _describe_interval(self, row: Row) -> str:
        return f"a confidence interval from {self.format_score(row['ci_low'])} to {self.format_score(row['ci_high'])}"

    def _describe_nested_estimate(self, nested: Row) -> str:
        score = f"{self.format_score(nested['estimate'])} (SE {self.format_score(nested['se'])})"
        text = f"Nested CV puts the {self.metric.display_name} of choosing in this way and then fitting at {score}."
        parameter = find_path_parameter(self.rows)
        if not parameter or self.namer.has_multiple_models:
            return text
        values = sorted(row[parameter] for row in group_by_method(self.report)["kfold"] if row["chosen"])
        value_range = " to ".join(dict.fromkeys(map(format_parameter_value, [values[0], values[-1]])))
        return f"{text} The folds chose {TUNING_PARAMETERS[parameter].heading} {value_range}."

    def format_conclusion(self) -> str:
        """Return the closing paragraph: the recommended candidate, with a caveat unless it beats the baseline."""
        estimable = [row for row in self.rows_by_metric[self.selection_metric.name] if row["estimate"] is not None]
        is_single = len(estimable) == 1
        text = self._describe_single_candidate() if is_single else self._describe_selection(estimable)
        if len(group_by_method(self.report)) > 1:
            text = f"by {format_method_name(self.method, self.report.settings['folds'])}, {text}"
        if self.report.settings["positive"] and any(metric.depends_on_positive_class for metric in self.metrics):
            text = f"with {quote(self.report.settings['positive'])} as the positive class, {text}"
        text = f"{text} {self._describe_more_accurate()}".strip()
        if not is_single:
            text += self._describe_corrected_estimate()
        caveat = self._compare_with_baseline(is_single)
        if caveat.applies_to_all:
            return f"{caveat.sentence} Among them, {text}"
        return f"{text[0].upper()}{text[1:]} {caveat.sentence}".strip()

    def _describe_corrected_estimate(self) -> str:
        """Return the sentence on what to expect of the pick of --model auto, after a space, or else nothing."""
        if "corrected_estimate" not in self.pick or not self.metric.can_rank_models:
            return ""
        if (corrected := self.pick["corrected_estimate"]) is None:
            return " Its score may be optimistic, since it was chosen on the same splits."
        se = "" if self.pick["se"] is None else f" (SE {self.format_score(self.pick['se'])})"
        return (
            f" Corrected for choosing among {len(self.rows):,} candidates, "
            f"its estimated test {self.metric.display_name} is {self.format_score(corrected)}{se}."
        )

    def _describe_single_candidate(self) -> str:
        row, uncertainty = self.pick, ""
        if row.get("ci_low") is not None:
            uncertainty = f", with {self._describe_interval(row)}"
        elif row["se"] is not None:
            uncertainty = f", with a standard error of {self.format_score(row['se'])}"
        text = (
            f"the estimated test {self.metric.display_name} of {format_candidate_name(row)} "
            f"is {self.format_score(row['estimate'])}{uncertainty}."
        )
        if self.metric is self.selection_metric or not row["beats_baseline"]:
            return text
        # With a rare class the error rate can equal the baseline's, and would alone suggest that the model is useless.
        auc = "" if row.get("auc") is None else f", and its AUC is {format_at_scale(row['auc'], 0.1, 3)}"
        return f"{text} It clearly beats the baseline's {self.selection_metric.display_name}{auc}."

    def _describe_selection(self, rows: Sequence[Row]) -> str:
        """Explain the pick. `rows` are those of the deciding metric that have an estimate."""
        pick, format_name, metric = _find_pick(rows), self.namer.format_name, self.selection_metric
        criterion = f"{'highest' if metric.higher_is_better else 'lowest'} {metric.display_name}"
        best_rows = [row for row in rows if row["best"]]
        best_names = format_list(map(format_name, best_rows))
        if pick["best"] and len(best_rows) == 1:
            return f"choose {format_name(pick)}{self._compare_with_alternatives(rows, criterion)}."
        if pick["best"]:
            return (
                f"there is no winner: {best_names} tie for the {criterion}. "
                f"Use {format_name(pick)}, as no other is simpler."
            )
        closeness = "within one standard error of it" if pick["clearly_worse"] is None else "not clearly worse"
        pick_score = self.format_score(pick["estimate"], metric.name)
        if metric is not self.metric:
            pick_score = f"{metric.display_name} {pick_score}"
        best_score = self.format_score(best_rows[0]["estimate"], metric.name)
        return (
            f"choose {format_name(pick)} ({pick_score}). It is simpler than {best_names}, "
            f"which {'has' if len(best_rows) == 1 else 'share'} the {criterion} ({best_score}), and is {closeness}."
        )

    def _compare_with_alternatives(self, rows: Sequence[Row], criterion: str) -> str:
        """Return the clause that follows the pick's name, where the pick has the best score."""
        pick, format_name = _find_pick(rows), self.namer.format_name
        alternatives = sorted((row for row in rows if not row["pick"] and not row["clearly_worse"]), key=self._get_loss)
        if not alternatives:
            others = "every other candidate" if len(rows) > 2 else format_name(max(rows, key=self._get_loss))
            return f": it has the {criterion}, and {others} is clearly worse"
        if alternatives[0]["estimate"] == pick["estimate"]:
            return f", the simplest of those that tie for the {criterion}"
        # A candidate whose error is dominated by a few rows isn't clearly worse either, but it is no alternative.
        cutoff = find_outlier_cutoff(map(self._get_loss, [pick, *alternatives]))
        # A path of penalties or neighbors counts as one alternative, and the pick's own path as none.
        paths = group_rows([row for row in alternatives if self._get_loss(row) <= cutoff], _get_structure)
        names = [format_name(path[0]) for structure, path in paths.items() if structure != _get_structure(pick)]
        if not names:
            return f": it has the {criterion}"
        if alternatives[0]["clearly_worse"] is None:
            return f": it has the {criterion}, but the data can't say how sure its lead is"
        verb = "are" if len(names) > 1 else "is"
        return f": it has the {criterion}, though {format_list(names, 3)} {verb} not clearly worse"

    def _get_loss(self, row: Row) -> float:
        """Return the row's score in the deciding metric, with the sign that makes lower better."""
        return float(self.selection_metric.sign * row["estimate"])

    def _compare_with_baseline(self, is_single: bool) -> _Caveat:
        """Return the caveat, empty if the pick clearly beats the baseline. `is_single`: it is the only candidate."""
        metric = next((metric for metric in [self.selection_metric, *self.metrics] if metric.shows_skill), None)
        if metric is None:
            return _Caveat(
                f"Guessing can also give a high {self.metric.display_name}: "
                "to see if it has skill, add auc to --metric."
            )
        rows = self.rows_by_metric[metric.name]
        pick = _find_pick(rows)
        if pick["beats_baseline"]:
            return _Caveat()
        baseline = f"the baseline's {metric.display_name} of {self.format_score(pick['baseline'], metric.name)}"
        skilled_rows = [row for row in rows if row["beats_baseline"]]
        if self.report.summary["group_is_predictor"] and not skilled_rows:
            return _Caveat(
                f"It does not clearly beat {baseline}: {quote(self.report.settings['group'])} can't help, "
                "since --group holds out all the rows of each of its levels."
            )
        if metric is self.selection_metric is not self.metric and (promising := self._list_promising_metrics()):
            is_worse = pick["baseline"] is not None and pick["estimate"] > pick["baseline"]
            return _Caveat(
                f"Its probabilities {'are worse than' if is_worse else 'do not clearly beat'} {baseline}, but it may "
                f"still rank or classify well: test that with --metric {' or '.join(promising)}."
            )
        single_subject = "It"
        if metric is not self.metric:
            single_subject = f"Its {metric.display_name} of {self.format_score(pick['estimate'], metric.name)}"
        losses = [metric.sign * row["estimate"] for row in rows if row["estimate"] is not None]
        if losses and pick["baseline"] is not None and min(losses) > metric.sign * pick["baseline"]:
            subject = f"{single_subject} is" if is_single else "No candidate is of use: each is"
            advice = self._suggest_rare_class_metric(metric)
            return _Caveat(f"{subject} worse than {baseline}{advice}.", applies_to_all=not is_single)
        if pick["beats_baseline"] is None:
            return _Caveat("The data can't say whether it beats the baseline.")
        if skilled_rows:
            best = min(skilled_rows, key=lambda row: metric.sign * row["estimate"])
            # A candidate that is nearly the baseline can beat it by a significant but useless margin.
            if metric.sign * best["estimate"] > metric.sign * (pick["estimate"] or 0):
                return _Caveat(f"Its lead over {baseline} is not certain.")
            name, score = self.namer.format_name(best), self.format_score(best["estimate"], metric.name)
            return _Caveat(f"It doesn't clearly beat {baseline}, though {name} ({score}) does.")
        subject = f"{single_subject} does not clearly beat" if is_single else "No candidate clearly beats"
        differs_from_baseline = any(row["estimate"] not in (None, pick["baseline"]) for row in rows)
        reason = ": these data are too few or too noisy to rule out chance" if differs_from_baseline else ""
        advice = self._suggest_rare_class_metric(metric)
        return _Caveat(f"{subject} {baseline}{reason}{advice}.", applies_to_all=not is_single)

    def _list_promising_metrics(self) -> list[str]:
        """Return the metrics by which the pick looks useful, whatever its Brier score."""
        pick = self.pick
        has_error_se = pick["metric"] == "error" and pick["se"] is not None
        has_low_error = has_error_se and pick["estimate"] + 2 * pick["se"] < pick["baseline"]
        return ["auc"] * ((pick["auc"] or 0) > _MIN_USEFUL_AUC) + ["error"] * has_low_error

    def _describe_more_accurate(self) -> str:
        """Name a candidate that loses by the Brier score, though its error rate is clearly below the best one's."""
        alternatives = [row for row in self.rows if (row["diff_high"] or 0) < 0 and not row["pick"]]
        if self.metric.name != "error" or self.metric is self.selection_metric or not alternatives:
            return ""
        row = min(alternatives, key=lambda row: row["estimate"])
        return (
            f"But {self.namer.format_name(row)} has a clearly lower error rate ({self.format_score(row['estimate'])}): "
            "if only the predicted class matters, give --metric error."
        )

    def _suggest_rare_class_metric(self, metric: Metric) -> str:
        is_rare = metric.name == "error" and self.rows_by_metric["error"][0]["baseline"] < _RARE_CLASS_PROPORTION
        if is_rare and self.report.settings["positive"]:
            return " (with a rare class, --metric auc or balanced shows more)"
        return ""


def _find_pick(rows: Sequence[Row]) -> Row:
    return next(row for row in rows if row["pick"])


def _get_structure(row: Row) -> tuple[object, ...]:
    """Return a key that is equal for candidates that differ only in a regularization parameter."""
    return tuple(row[name] for name in ("model", "formula", *TUNING_PARAMETERS) if name not in REGULARIZERS)
