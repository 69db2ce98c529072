"""The terminal view of validate, loocv, kfold and cv."""

from collections.abc import Sequence
from itertools import zip_longest
from string import ascii_uppercase

from resample_cli.errors import format_count, format_list
from resample_cli.reporting.axis_limits import find_outlier_cutoff
from resample_cli.reporting.candidates import (
    CandidateNamer,
    describe_variables,
    format_method_name,
    format_parameter_value,
    get_formula_rhs,
    group_by_method,
)
from resample_cli.reporting.formatting import format_at_scale, format_percent
from resample_cli.reporting.path_summary import is_auto_comparison, select_displayed_rows
from resample_cli.reporting.report import Report, Row
from resample_cli.reporting.terminal.common import format_subtitle
from resample_cli.reporting.terminal.explanations import print_explanations
from resample_cli.reporting.terminal.page import Page, TableColumn
from resample_cli.reporting.validation_verdict import ValidationVerdict
from resample_cli.tuning import TUNING_PARAMETERS

_MAX_CONFUSION_CLASSES = 10
_MAX_NAMED_COLUMNS = 12  # of those that the pick keeps
_MAX_SPLIT_SCORES = 30  # folds or repeats
_MAX_CANDIDATES_WITH_SPLITS = 10  # with more, a table of every fold would obscure the recommendation
_WIDE_BAR_WIDTH, _NARROW_BAR_WIDTH = 10, 5
_MARK_BY_KEY = {"best": "best", "pick": "pick", "clearly_worse": "worse"}
_SETTING_TEMPLATES = {
    "positive": "positive class {}",
    "threshold": "threshold {}",
    "weights": "weighted by {}",
    "holdout": "holdout {}",
    "stratify": "stratified by {}",
    "group": "grouped by {}",
    "time": "in order of {}",
    "gap": "gap {}",
    "window": "window {}",
    "fold_column": "folds from {}",
}


def print_report(report: Report, page: Page) -> None:
    """Print the candidates' scores, the baseline, any confusion matrix, and the recommendation."""
    verdict = ValidationVerdict(report)
    print_heading(report, page, verdict, _format_title(report))
    _ScoreTable(report, verdict, page).print_scores()
    page.print_text(verdict.describe_baselines())
    _print_confusion_matrix(report, page, verdict)
    page.print_text()
    if selected_columns := _describe_selected_columns(report, verdict.pick):
        page.print_text(selected_columns)
    for note in verdict.list_notes():
        page.print_text(note)
    page.print_text(verdict.format_conclusion(), "bold")
    print_explanations(report, page, verdict.selection_metric)


def print_heading(report: Report, page: Page, verdict: ValidationVerdict, title: str) -> None:
    """Print `title` with the variables, and under it the settings that all candidates share."""
    settings, data = report.settings, report.data
    page.print_text(f"{title}: {describe_variables(settings)}", "bold")
    details = [f"the latest {data['scored']:,} scored"] if settings["time"] else []
    if settings["fold_column"] and data["scored"] < data["used"]:
        details.append(f"{data['scored']:,} scored")
    if settings.get("test"):
        details.append(f"scored on {format_count(data['scored'], 'test row')}")
    if not verdict.namer.has_multiple_models:
        details += settings["model"]
    if verdict.pick["formula"] and not verdict.namer.has_multiple_formulas:
        details.append(verdict.pick["formula"])
    if settings["classes"] and not settings["positive"]:
        details.append(f"{len(settings['classes'])} classes")
    details += [*verdict.namer.constant_parameters, verdict.metric.display_name]
    if settings["repeats"] > 1:
        details.append(format_count(settings["repeats"], "repeat"))
    page.print_text(format_subtitle(report, details, _SETTING_TEMPLATES), "dim")
    if settings["scale"]:
        page.print_text(f"Every figure is on the scale of {settings['scale']}.", "dim")


def build_candidate_columns(rows: Sequence[Row], namer: CandidateNamer) -> list[TableColumn]:
    """Return the key columns of a table of candidates: those of model, formula and parameters that vary."""
    columns = []
    if namer.has_multiple_formulas:
        columns.append(TableColumn("formula", list(map(get_formula_rhs, rows)), is_text=True))
    for name in namer.varying_parameters:
        cells = ["" if row[name] is None else format_parameter_value(row[name]) for row in rows]
        columns.append(TableColumn(TUNING_PARAMETERS[name].heading, cells))
    if namer.has_multiple_models or not columns:
        columns.insert(0, TableColumn("model", [row["model"] for row in rows], is_text=True))
    return columns


def _format_title(report: Report) -> str:
    methods = list(group_by_method(report))
    if methods == ["loocv"] and report.settings["group"]:
        return "Leave-one-group-out CV"
    if report.settings.get("test"):
        return "Test set"
    title = ", ".join(format_method_name(method, report.settings["folds"]) for method in methods)
    return title[0].upper() + title[1:]


def _print_confusion_matrix(report: Report, page: Page, verdict: ValidationVerdict) -> None:
    confusion = report.summary["confusion"]
    if not confusion or len(confusion["labels"]) > _MAX_CONFUSION_CLASSES:
        return
    classes = confusion["labels"]
    columns = [TableColumn("", [f"is {name}" for name in classes], is_text=True)]
    for index, name in enumerate(classes):
        columns.append(TableColumn(f"says {name}", [f"{counts[index]:,}" for counts in confusion["counts"]]))
    if page.can_fit(columns):
        page.print_text()
        page.print_text(f"The confusion matrix of {verdict.namer.format_name(verdict.pick)}", "dim")
        page.print_grid(columns)


def _describe_selected_columns(report: Report, pick: Row) -> str | None:
    """Name the columns with a nonzero coefficient, if the pick is a model that selects or shrinks columns."""
    if pick["nonzero"] is None:
        return None
    coefficients = report.get_standardized_coefficients(pick)
    names = sorted((name for name, value in coefficients.items() if value), key=lambda name: -abs(coefficients[name]))
    if not names:
        return "Fitted to all rows, the pick keeps no column."
    keeps_all = len(names) == len(coefficients)
    count = "every column" if keeps_all else f"{len(names):,} of {len(coefficients):,} columns"
    order = ", largest standardised coefficient first" if len(names) > 1 else ""
    caveat = "" if keeps_all else " Being kept is no proof of an effect."
    return f"Fitted to all rows, the pick keeps {count}{order}: {format_list(names, _MAX_NAMED_COLUMNS)}.{caveat}"


class _ScoreTable:
    """The table of scores, with a line for each candidate.

    If each fold's or repeat's score is shown, or the table is too wide, it is transposed where that fits the page.
    """

    def __init__(self, report: Report, verdict: ValidationVerdict, page: Page) -> None:
        self.report, self.verdict, self.page = report, verdict, page
        self.rows_by_method = group_by_method(report)
        displayed_ids = set(map(id, select_displayed_rows(verdict.rows)))
        self.indices = [  # of the displayed candidates
            index
            for index, row in enumerate(verdict.rows)
            if id(row) in displayed_ids or any(rows[index]["best"] for rows in self.rows_by_method.values())
        ]
        self.rows = [verdict.rows[index] for index in self.indices]
        self.key_columns = build_candidate_columns(self.rows, verdict.namer)

    def print_scores(self) -> None:
        """Print the table in the most complete layout that fits, and then its footnotes."""
        is_auto = is_auto_comparison(self.rows)
        split_columns = [] if is_auto else self._build_fold_columns() + self._build_repeat_columns()
        columns, narrow_bars = self._build_score_columns(), self._build_bar_columns(_NARROW_BAR_WIDTH)
        test_columns = [column for column in columns if column.header != "training"]
        marks = self._build_joined_mark_columns()
        layouts = [  # from the widest to the narrowest
            [*columns, *self._build_bar_columns(_WIDE_BAR_WIDTH), *marks],
            [*test_columns, *narrow_bars, *marks],
            [*test_columns, *marks],
        ]
        layout = next((layout for layout in layouts if self.page.can_fit([*self.key_columns, *layout])), None)
        transposed_columns = [*columns, *narrow_bars, *self._build_stacked_mark_columns()]
        prefers_transposed = split_columns or not (layout or is_auto)
        if not (prefers_transposed and self._try_print_transposed(split_columns, transposed_columns)):
            if split_columns and len(self.rows) <= _MAX_CANDIDATES_WITH_SPLITS:
                self._print_split_table(split_columns)
            pick_indices = [index for index, row in enumerate(self.rows) if row["pick"]]
            self.page.print_table(self.key_columns, layout or layouts[-1], pick_indices)
            if split_columns and len(self.rows) > _MAX_CANDIDATES_WITH_SPLITS:
                self._print_pick_split_scores()
        self.page.print_text()
        for footnote in self._list_footnotes():
            self.page.print_text(footnote, "dim")

    def _list_footnotes(self) -> list[str]:
        verdict, rows, metric, notes = self.verdict, self.rows, self.verdict.selection_metric, []
        if len(rows) < len(verdict.rows):
            notes.append(f"These are {len(rows)} of {len(verdict.rows):,} candidates; JSON and CSV have all.")
        if len(self.rows_by_method) > 1 and len(rows) > 1:
            notes.append("* marks each method's best.")
        if len(rows) > 1 and metric is not verdict.metric:
            reason = "it sees more than the error rate" if verdict.metric.can_rank_models else "a slope ranks no model"
            notes.append(f"The {metric.display_name} decides, as {reason}.")
        if any(row["clearly_worse"] for row in rows):
            notes.append("Those marked worse lose clearly to the best on the same rows.")
        losses = (metric.sign * row["selection_score"] for row in rows if row["selection_score"] is not None)
        cutoff = find_outlier_cutoff(losses)
        if any(row["clearly_worse"] is False and metric.sign * row["selection_score"] > cutoff for row in rows):
            notes.append("A far larger error that isn't marked worse comes from a few rows, so it is uncertain.")
        return notes

    def _try_print_transposed(self, split_columns: list[TableColumn], columns: list[TableColumn]) -> bool:
        """Print the transposed table, with letters for the candidates if their names are too long, or return False."""
        if self.page.try_print_transposed(self.key_columns, split_columns, columns):
            return True
        if not split_columns or len(self.rows) > len(ascii_uppercase):
            return False
        letters = list(ascii_uppercase[: len(self.rows)])
        if not self.page.try_print_transposed([TableColumn("", letters)], split_columns, columns):
            return False
        self.page.print_text()
        for letter, row in zip(letters, self.rows, strict=True):
            self.page.print_text(f"{letter}: {self.verdict.namer.format_name(row, quote_formula=False)}")
        return True

    def _print_split_table(self, split_columns: list[TableColumn]) -> None:
        noun = "fold" if self._build_fold_columns() else "repeat"
        columns = [column._replace(header=column.header.removeprefix("fold ")) for column in split_columns]
        self.page.print_text()
        self.page.print_text(f"{self.verdict.metric.display_name} of each {noun}")
        self.page.print_table(self.key_columns, columns, leading_blank_line=False)

    def _print_pick_split_scores(self) -> None:
        index, fold_columns = self.rows.index(self.verdict.pick), self._build_fold_columns()
        noun, columns = ("fold", fold_columns) if fold_columns else ("repeat", self._build_repeat_columns())
        scores = " ".join(column.cells[index] or column.header for column in columns)
        self.page.print_text()
        self.page.print_text(f"The pick's {self.verdict.metric.display_name} in each {noun}: {scores}")

    def _build_fold_columns(self) -> list[TableColumn]:
        # A fold's R² is measured against its own mean, so it says little of the pooled one.
        if self.report.command != "kfold" or self.verdict.metric.aggregation == "explained":
            return []
        fold_count, names = self.report.settings["folds"], self.report.summary["fold_names"]
        if fold_count == 1:
            return []
        if self.report.settings["fold_column"]:
            names = [f"fold {name}" for name in names]
        headers = names or [f"fold {index + 1}" for index in range(min(fold_count, _MAX_SPLIT_SCORES + 1))]
        return self._build_split_columns("folds", headers)

    def _build_repeat_columns(self) -> list[TableColumn]:
        headers = [f"repeat {index + 1}" for index in range(len(self.verdict.pick["repeats"]))]
        return self._build_split_columns("repeats", headers) if len(headers) > 1 else []

    def _build_split_columns(self, key: str, headers: list[str]) -> list[TableColumn]:
        """Return a column for each of the first scores in the list-valued field `key`."""
        if not self.verdict.pick[key]:
            return []
        columns = [
            TableColumn(header, [self.verdict.format_score(row[key] and row[key][index]) for row in self.rows])
            for index, header in enumerate(headers[:_MAX_SPLIT_SCORES])
        ]
        if len(headers) > _MAX_SPLIT_SCORES:
            columns.append(TableColumn("...", [""] * len(self.rows)))
        return columns

    def _build_column(self, header: str, key: str, all_rows: Sequence[Row] | None = None) -> TableColumn:
        """Format the field `key`. `all_rows` has every candidate's row for another method or metric."""
        rows = self.rows if all_rows is None else [all_rows[index] for index in self.indices]
        return TableColumn(header, [self.verdict.format_score(row[key], row["metric"]) for row in rows])

    def _build_method_column(self, method: str, all_rows: Sequence[Row]) -> TableColumn:
        header = format_method_name(method, self.report.settings["folds"]).removesuffix(" set") + " "
        column = self._build_column(header, "estimate", all_rows)
        stars = ["*" if all_rows[index]["best"] and len(all_rows) > 1 else " " for index in self.indices]
        return column._replace(cells=[cell + star for cell, star in zip(column.cells, stars, strict=True)])

    def _build_score_columns(self) -> list[TableColumn]:
        settings, verdict = self.report.settings, self.verdict
        if len(self.rows_by_method) > 1:
            columns = [self._build_method_column(method, rows) for method, rows in self.rows_by_method.items()]
        else:
            columns = [self._build_column(verdict.metric.display_name, "estimate")._replace(style="bold")]
        columns.append(self._build_column("SE", "se")._replace(keep_with_previous=True))
        if settings["interval"]:
            columns.append(self._build_column(f"{format_percent(settings['level'])} from", "ci_low"))
            columns.append(self._build_column("to", "ci_high")._replace(keep_with_previous=True))
        for metric in verdict.metrics[1:]:
            rows = verdict.rows_by_metric[metric.name]
            if metric.name in settings["metrics"]:
                columns.append(self._build_column(metric.display_name, "estimate", rows))
                columns.append(self._build_column("SE", "se", rows)._replace(keep_with_previous=True))
            else:
                columns.append(self._build_column(metric.display_name.removesuffix(" score"), "estimate", rows))
        if any(row["auc"] is not None for row in self.rows):
            columns.append(TableColumn("AUC", [format_at_scale(row["auc"], 0.1, 3) for row in self.rows]))
        if len(settings["metrics"]) == 1:
            columns.insert(0, self._build_column("training", "train"))
        count_headers = {"nonzero": "columns"} | ({"chosen": "chosen"} if len(self.rows) == len(verdict.rows) else {})
        return columns + [
            TableColumn(header, ["" if row[key] is None else f"{row[key]:,}" for row in self.rows])
            for key, header in count_headers.items()
            if any(row.get(key) is not None for row in self.rows)
        ]

    def _build_bar_columns(self, width: int) -> list[TableColumn]:
        """Return the bar chart of the deciding metric; nothing for a single candidate."""
        scores = [row["selection_score"] for row in self.rows]
        max_score = 1 if self.verdict.selection_metric.higher_is_better else find_outlier_cutoff(scores)
        return [self.page.make_bar_column(scores, max_score, width)] if len(scores) > 1 else []

    def _build_joined_mark_columns(self) -> list[TableColumn]:
        """Return one column with cells such as 'best, pick'; nothing for a single candidate."""
        cells = [", ".join(_list_marks(row)) for row in self.rows]
        return [TableColumn("", cells, is_text=True, keep_with_previous=True)] if len(self.rows) > 1 else []

    def _build_stacked_mark_columns(self) -> list[TableColumn]:
        """Return the fewest columns that hold one mark in each cell; nothing for a single candidate."""
        stacked = zip_longest(*map(_list_marks, self.rows), fillvalue="")
        return [TableColumn("", cells) for cells in stacked] if len(self.rows) > 1 else []


def _list_marks(row: Row) -> list[str]:
    return [mark for key, mark in _MARK_BY_KEY.items() if row[key]]
