"""The options of `validate`, with the two that replace its random split: --test and --bootstrap."""

from typing import Any

from resample_cli.io.paths import get_paths
from resample_cli.option_parsing import declare_option, format_flag, make_integer_parser, parse_any, reject_if
from resample_cli.options.common import DataSource
from resample_cli.options.validation import DEFAULT_HOLDOUT, HoldoutOptions, ValidationOptions

_MIN_REPLICATES, _MAX_REPLICATES = 10, 100_000
_NEEDS_FOLDS = "that option needs held-out rows of the data itself. Use kfold"
# By the keyword of each option that doesn't apply: the reason, and the remedy.
_TEST_CONFLICTS = {
    "bootstrap": "they are two ways to validate. Run them apart",
    "repeats": "it fixes the split, so each repeat would be the same. Leave one of them out",
    "stratify": "it fixes the split, so there are no proportions to keep. Leave one of them out",
    "time": "it fixes the split. Leave out --time or, to score a time series, join the files and use --holdout",
}
_BOOTSTRAP_CONFLICTS = {
    "repeats": "it gives the number of resamples itself. Leave out --repeats",
    "time": "a resample would train on the future. Use kfold with --time",
    "predictions": "a row has no single held-out prediction. Use kfold",
}
_SHARED_CONFLICTS = dict.fromkeys(("fold_column", "importance", "learning_curve"), _NEEDS_FOLDS)


class ValidateOptions(HoldoutOptions, ValidationOptions):
    """The options of `validate`."""

    test: "DataSource | None" = declare_option(
        "Splits", "Train on all rows, and score on this table.", "TABLE", parse_any
    )
    bootstrap: int | None = declare_option(
        "Splits",
        "In place of a split: the optimism-corrected and .632+ estimates, from N resamples.",
        "N",
        make_integer_parser(_MIN_REPLICATES, _MAX_REPLICATES),
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.test is not None:
            self._reject_conflicts("--test", _TEST_CONFLICTS)
            reject_if(
                self.paths == ["-"] == get_paths(self.test), "Standard input holds one table. Give --test a file."
            )
        elif self.bootstrap:
            self._reject_conflicts("--bootstrap", _BOOTSTRAP_CONFLICTS)
            self.check_rng("bootstrap")

    def _reject_conflicts(self, flag: str, conflicts: dict[str, str]) -> None:
        for keyword, reason in (conflicts | _SHARED_CONFLICTS).items():
            reject_if(getattr(self, keyword, None), f"{flag} can't go with {format_flag(keyword)}: {reason}.")
        reject_if(
            self.holdout != DEFAULT_HOLDOUT, f"{flag} trains on all rows, so --holdout doesn't apply. Leave it out."
        )
        reject_if(
            self.uses_dask, f"{flag} needs all rows at once. Run it in memory, without --dask or a Dask DataFrame."
        )

    def list_input_paths(self) -> list[str]:
        return [*super().list_input_paths(), *get_paths(self.test)]
