"""Validate the options for splitting, and build the splitter of each method that a command runs."""

from collections.abc import Iterable

from resample_cli import limits
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.registry import SPLITTERS, SplitSettings, SplitterSpec, find_splitter
from resample_cli.errors import UsageError, format_list
from resample_cli.io.dataset import Dataset
from resample_cli.io.frequency_weights import expand_rows, get_frequencies
from resample_cli.option_parsing import format_flag, reject_if
from resample_cli.options.validation import (
    DEFAULT_FOLDS,
    DEFAULT_HOLDOUT,
    FoldOptions,
    HoldoutOptions,
    ValidationOptions,
)

SPLIT_COLUMN_OPTIONS = ("stratify", "group", "time", "fold_column")  # each names a column that shapes the splits


class SplitterFactory:
    """The splitting options of one command. The constructor rejects those that conflict.

    `methods` lists the methods to run: one or more of validate, loocv and kfold.
    """

    def __init__(self, command: str, options: ValidationOptions) -> None:
        self.options, self.repeat_count = options, options.repeats or 1
        self.fold_options = options if isinstance(options, FoldOptions) else FoldOptions()
        folds = self.fold_options.folds
        self.fold_count = folds if isinstance(folds, int) else DEFAULT_FOLDS
        self.command = command
        self.holdout = options.holdout if isinstance(options, HoldoutOptions) else None
        self._check_options(command)
        self.methods = {"cv": ["validate", "loocv", "kfold"], "predict": ["kfold"]}.get(command, [command])
        self.warnings = []
        if command == "cv" and options.time:
            self.methods.remove("loocv")
            self.warnings.append("LOOCV is left out: it would train on the future, which --time forbids.")
        if command == "cv" and options.fold_column:
            self.warnings.append("--fold-column sets the k-fold splits alone; the other two methods split by row.")
        self._reject_unused_keywords()

    def find_splitters(self, extra_keywords: Iterable[str] = ()) -> list[SplitterSpec]:
        """Return the registry's entry for each method, by the options that are set and `extra_keywords`."""
        return [find_splitter(method, self._get_keywords().union(extra_keywords)) for method in self.methods]

    def _get_keywords(self) -> set[str]:
        keywords = {keyword for spec in SPLITTERS for keyword in spec.keywords if getattr(self.options, keyword, None)}
        return keywords if self.options.rng == "r" else keywords - {"rng"}

    def _reject_unused_keywords(self) -> None:
        """Refuse an option that no selected splitter takes. `rng` is exempt, since LOOCV draws nothing."""
        used = sorted({keyword for spec in self.find_splitters() for keyword in spec.keywords})
        unused = format_list(map(format_flag, sorted(self._get_keywords() - {*used, "rng"})))
        splits = " ".join([self.command, *map(format_flag, used)])
        reject_if(unused, f"The splits of {splits} can't follow {unused}. Leave one of them out.")

    def make_splitters(self, dataset: Dataset) -> list[Splitter]:
        """Return a splitter of the rows of `dataset` for each of `methods`."""
        if self.options.has_external_splits:
            from resample_cli.workflows.external_splits import build_external_splitter

            splitter = build_external_splitter(self.command, self.fold_options.folds, dataset)
            self.repeat_count = splitter.repeats
            return [splitter]
        holdout, frequencies = self.holdout or DEFAULT_HOLDOUT, get_frequencies(dataset)
        settings = SplitSettings(
            dataset.used_row_count,
            self.repeat_count,
            self.options.seed,
            self.fold_count,
            holdout,
            dataset.named,
            self.options,
            dataset.format_time,
        )

        def build_splitter(spec: SplitterSpec) -> Splitter:
            if frequencies is None:
                return spec.build(settings)
            assert spec.build_for_frequencies
            return spec.build_for_frequencies(settings, frequencies, spec)

        # Duplicate rows add a column of groups that no option names.
        return list(map(build_splitter, self.find_splitters(dataset.named)))

    def expand_if_needed(self, dataset: Dataset, unweighted_model: str | None) -> Dataset:
        """Return a table of counts with a row for each observation, if a model or an option can't use frequencies."""
        if unweighted_model:
            return expand_rows(
                dataset, unweighted_model, "Use a --model that takes weights, such as linear or logistic."
            )
        options, fold_options = self.options, self.fold_options
        needs_expansion = {
            "--nested": fold_options.nested,
            "--interval": fold_options.interval,
            "--predictions": options.predictions,
            "--importance": options.importance,
            "--learning-curve": options.learning_curve,
            "--rng r": options.rng == "r",
        }
        if flag := next(filter(needs_expansion.get, needs_expansion), None):
            return expand_rows(dataset, flag, "Leave that option out.")
        for spec in self.find_splitters():
            if not spec.build_for_frequencies:
                flags = format_list(map(format_flag, spec.keywords))
                remedy = "Use kfold." if spec.keywords == ("group",) else "Leave that option out."
                return expand_rows(dataset, f"{spec.method} with {flags}", remedy)
        return dataset

    def _check_options(self, command: str) -> None:
        options, fold_options, is_repeated = self.options, self.fold_options, self.repeat_count > 1
        if options.has_external_splits:
            from resample_cli.workflows.external_splits import check_external_options

            check_external_options(command, options, fold_options)
        column_flags = [format_flag(keyword) for keyword in SPLIT_COLUMN_OPTIONS if getattr(options, keyword)]
        for flag in sorted({"--time", "--fold-column"}.intersection(column_flags)):
            other_flags = format_list(other for other in column_flags if other != flag)
            reject_if(
                other_flags, f"{flag} fixes the splits, so {other_flags} can't shape them too. Leave one of them out."
            )
            reject_if(is_repeated, f"{flag} fixes the splits, so --repeats would repeat the same ones. Leave it out.")
        reject_if(options.gap is not None and not options.time, "--gap counts times, so it needs --time.")
        reject_if(options.window and not options.time, "--window counts times, so it needs --time.")
        reject_if(options.fold_column and fold_options.folds, "--fold-column sets the number of folds. Leave out -k.")
        reject_if(
            options.fold_column and command == "validate",
            "validate has one split, so --fold-column doesn't apply. Use kfold.",
        )
        if command == "loocv":
            reject_if(
                options.importance,
                "--importance permutes a test set, and that of loocv is one row or group. Use kfold.",
            )
            reject_if(
                options.learning_curve, "--learning-curve would refit loocv's every split at each size. Use kfold."
            )
            reject_if(is_repeated, "loocv has no randomness, so --repeats would repeat the same splits. Leave it out.")
            reject_if(
                options.stratify,
                "loocv holds out one row or group at a time, so --stratify has no proportions to keep.",
            )
            reject_if(options.time, "loocv would train on the future, which --time forbids. Use kfold with --time.")
            reject_if(
                options.fold_column, "loocv makes its own folds. Use kfold with --fold-column, or loocv with --group."
            )
        options.check_rng(*SPLIT_COLUMN_OPTIONS)
        remedy = "Lower -k or --repeats, or use loocv."
        limits.check_limit(
            self.fold_count * self.repeat_count, limits.MAX_SPLITS, "Folds times repeats", remedy, UsageError
        )
        if fold_options.interval:
            reject_if(
                column_flags,
                f"--interval is for plain folds of independent rows, so it can't go with {format_list(column_flags)}.",
            )
            reject_if(
                options.has_sampling_weights, "--interval is for rows of equal weight. Leave it out, or --weights."
            )
            reject_if(self.fold_count == 2, "--interval leaves out two folds at a time, so -k must be at least 3.")
            limits.check_limit(
                self.fold_count, limits.MAX_INTERVAL_FOLDS, "With --interval, -k", "Lower it.", UsageError
            )
        has_level = fold_options.interval or options.explains_pick or command == "predict"
        reject_if(fold_options.level and not has_level, "--level is the level of --interval, so it needs --interval.")
