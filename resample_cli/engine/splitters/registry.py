"""The registry of splitters: which options select each one, and what it supports."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from resample_cli.columns import Array, Column
from resample_cli.engine.splitters.base import Splitter
from resample_cli.engine.splitters.holdout import GroupHoldout, Holdout, RCompatibleHoldout, StratifiedHoldout
from resample_cli.engine.splitters.kfold import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    PredefinedSplit,
    RCompatibleKFold,
    StratifiedKFold,
)
from resample_cli.engine.splitters.time_series import TimeSeriesHoldout, TimeSeriesSplit


class SplitSettings(NamedTuple):
    """What a splitter is built from."""

    row_count: int
    repeats: int
    seed: int
    fold_count: int
    holdout: float  # a proportion below 1, else a row count
    columns: Mapping[str, Column]  # by the keyword of the option that names each
    options: Any  # the command's options, for a splitter that has one of its own
    format_time: Callable[[float], str]

    @property
    def common(self) -> dict[str, Any]:
        """The arguments that every shuffling splitter takes."""
        return {"row_count": self.row_count, "repeats": self.repeats, "seed": self.seed}

    @property
    def time_arguments(self) -> dict[str, Any]:
        """The arguments that every time-ordered splitter takes."""
        gap, window = self.options.gap or 0, self.options.window
        return {"times": self.columns["time"], "gap": gap, "window": window, "format_time": self.format_time}


class SplitterSpec(NamedTuple):
    """One entry of `SPLITTERS`. A capability that it doesn't declare is refused or emulated, never ignored."""

    method: str  # validate, loocv or kfold
    keywords: tuple[str, ...]  # the options that select it, if all of them are set
    build: Callable[[SplitSettings], Splitter]
    supports_dask: bool = False
    # Builds it for a table of counts, given each row's frequency. If None, the table is expanded first.
    build_for_frequencies: Callable[[SplitSettings, Array, "SplitterSpec"], Splitter] | None = None


def _deal_copies(settings: SplitSettings, frequencies: Array, spec: SplitterSpec) -> Splitter:
    """Split single observations, so that a row's copies may fall in different folds."""
    from resample_cli.engine.splitters.frequency_weights import FrequencyHoldout, FrequencyKFold, FrequencyLeaveOneOut

    row_count, strata = int(frequencies.sum()), settings.columns.get("stratify")
    if spec.method == "loocv":
        return FrequencyLeaveOneOut(row_count=row_count, frequencies=frequencies)
    common = settings._replace(row_count=row_count).common
    if spec.method == "kfold":
        return FrequencyKFold(**common, frequencies=frequencies, strata=strata, fold_count=settings.fold_count)
    return FrequencyHoldout(**common, frequencies=frequencies, strata=strata, holdout=settings.holdout)


def _keep_copies_together(settings: SplitSettings, frequencies: Array, spec: SplitterSpec) -> Splitter:
    """Split the stored rows, for a splitter that goes by a column's values."""
    from resample_cli.engine.splitters.frequency_weights import FrequencyGroupSplitter

    splitter = spec.build(settings)
    return FrequencyGroupSplitter(
        row_count=settings.row_count, repeats=splitter.repeats, splitter=splitter, frequencies=frequencies
    )


def _build_time_holdout(settings: SplitSettings) -> Splitter:
    return TimeSeriesHoldout(**settings.common, **settings.time_arguments, holdout=settings.holdout)


def _build_time_folds(settings: SplitSettings) -> Splitter:
    return TimeSeriesSplit(**settings.common, **settings.time_arguments, fold_count=settings.fold_count)


def _build_group_holdout(settings: SplitSettings) -> Splitter:
    groups, strata = settings.columns["group"], settings.columns.get("stratify")
    return GroupHoldout(**settings.common, holdout=settings.holdout, groups=groups, strata=strata)


def _build_group_folds(settings: SplitSettings) -> Splitter:
    groups, strata = settings.columns["group"], settings.columns.get("stratify")
    return GroupKFold(**settings.common, fold_count=settings.fold_count, groups=groups, strata=strata)


# The first entry whose method matches, and whose keywords are all set, is used. `rng` counts as set if it is "r".
SPLITTERS = [
    SplitterSpec("validate", ("time",), _build_time_holdout),
    SplitterSpec("validate", ("group", "stratify"), _build_group_holdout),
    SplitterSpec("validate", ("group",), _build_group_holdout, supports_dask=True),
    SplitterSpec(
        "validate",
        ("stratify",),
        lambda settings: StratifiedHoldout(
            **settings.common, holdout=settings.holdout, strata=settings.columns["stratify"]
        ),
        build_for_frequencies=_deal_copies,
    ),
    SplitterSpec(
        "validate", ("rng",), lambda settings: RCompatibleHoldout(**settings.common, holdout=settings.holdout)
    ),
    SplitterSpec(
        "validate",
        (),
        lambda settings: Holdout(**settings.common, holdout=settings.holdout),
        supports_dask=True,
        build_for_frequencies=_deal_copies,
    ),
    SplitterSpec(
        "loocv",
        ("group",),
        lambda settings: LeaveOneGroupOut(row_count=settings.row_count, groups=settings.columns["group"]),
        supports_dask=True,
        build_for_frequencies=_keep_copies_together,
    ),
    SplitterSpec(
        "loocv",
        (),
        lambda settings: LeaveOneOut(row_count=settings.row_count),
        supports_dask=True,
        build_for_frequencies=_deal_copies,
    ),
    SplitterSpec(
        "kfold",
        ("fold_column",),
        lambda settings: PredefinedSplit(**settings.common, column=settings.columns["fold_column"]),
        supports_dask=True,
        build_for_frequencies=_keep_copies_together,
    ),
    SplitterSpec("kfold", ("time",), _build_time_folds),
    SplitterSpec("kfold", ("group", "stratify"), _build_group_folds),
    SplitterSpec(
        "kfold", ("group",), _build_group_folds, supports_dask=True, build_for_frequencies=_keep_copies_together
    ),
    SplitterSpec(
        "kfold",
        ("stratify",),
        lambda settings: StratifiedKFold(
            **settings.common, fold_count=settings.fold_count, strata=settings.columns["stratify"]
        ),
        build_for_frequencies=_deal_copies,
    ),
    SplitterSpec(
        "kfold", ("rng",), lambda settings: RCompatibleKFold(**settings.common, fold_count=settings.fold_count)
    ),
    SplitterSpec(
        "kfold",
        (),
        lambda settings: KFold(**settings.common, fold_count=settings.fold_count),
        supports_dask=True,
        build_for_frequencies=_deal_copies,
    ),
]


def find_splitter(method: str, keywords: Collection[str]) -> SplitterSpec:
    """Return the entry for `method` that the options with these `keywords` select."""
    return next(spec for spec in SPLITTERS if spec.method == method and set(spec.keywords) <= set(keywords))
