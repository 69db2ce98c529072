"""Forward selection by least squares, repeated in each training set."""

import numpy as np

from resample_cli.columns import Array, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import FitWarning
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import (
    Candidate,
    CandidateGrid,
    FastPath,
    GridRequest,
    ModelSpec,
    Predictor,
    TrainingData,
)
from resample_cli.engine.models.penalized.path import LeastSquaresPathFit
from resample_cli.engine.models.penalized.solvers.forward_selection import (
    solve_forward_path,
    solve_forward_path_by_gram_schmidt,
)
from resample_cli.engine.models.penalized.solvers.problems import QrProblems, RowProblems
from resample_cli.engine.models.penalized.training_set import CenteredTrainingSet
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import format_count

_MAX_DEFAULT_SIZE = 100
_EARLY_STOP_TEMPLATE = (
    "forward selection stops at ",
    ", and a larger size repeats that fit: the other columns add nothing, or are too nearly collinear with those",
)


class ForwardFit(LeastSquaresPathFit):
    """The selected model of each of `sizes`."""

    def __init__(self, training_set: CenteredTrainingSet, sizes: Array, column_count: int) -> None:
        """`column_count` is that of all rows. A training set that lacks some of the columns stops early."""
        reasons = [_explain_invalid_size(size, column_count, training_set.row_count) for size in sizes.tolist()]
        failures = {index: reason for index, reason in enumerate(reasons) if reason}
        sizes = sizes.copy()
        sizes[list(failures)] = 0
        super().__init__(training_set, solve_forward_path, sizes)
        self.failure_reasons = failures
        if (selected_count := max(self.nonzero_counts)) < min(sizes.max(), training_set.standardized.is_varying.sum()):
            self.warnings.append(FitWarning(_EARLY_STOP_TEMPLATE, format_count(selected_count, "column")))

    def _fit_path(self, training_set: CenteredTrainingSet) -> Array:
        path = super()._fit_path(training_set)
        if np.isnan(path).any():
            problems = (
                training_set.standardized
                if training_set.is_wide
                else QrProblems(training_set.qr_factor[None], np.zeros(()))
            )
            assert isinstance(problems, RowProblems)
            path = problems.unstandardize_coefficients(
                solve_forward_path_by_gram_schmidt(problems, self.tuning_values)
            )[0]
        return path

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath:
        fast_path = super().build_fast_path(data, splits)
        train_counts = splits.row_count - splits.fold_sizes if splits.train_ends is None else splits.train_ends

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            is_reliable, predict = fast_path.fit_folds(folds)
            return is_reliable & (train_counts[folds] > self.tuning_values.max()), predict

        return fast_path._replace(fit_folds=fit_folds)


def _explain_invalid_size(size: int, column_count: int, row_count: int) -> str | None:
    if size > column_count:
        return (
            f"there {'is' if column_count == 1 else 'are'} only {format_count(column_count, 'column')} to select from"
        )
    if size >= row_count:
        return f"{format_count(row_count, 'row')} can't determine {size + 1:,} coefficients"
    return None


def _build_grid(request: GridRequest, design: DesignMatrixSpec) -> CandidateGrid:
    full_set = CenteredTrainingSet(request.data, request.data.all_rows, design)
    # Fewer than half the rows, so that the training half of a validation split can fit every size.
    max_size = min(int(full_set.standardized.is_varying.sum()), full_set.row_count // 2 - 1, _MAX_DEFAULT_SIZE)
    sizes = request.tuning.get("size", range(1, max_size + 1) or [0])

    def fit(training_data: TrainingData, rows: Rows) -> ForwardFit:
        return ForwardFit(full_set.restrict_to_rows(training_data, rows), np.array(sizes), len(full_set.column_names))

    return CandidateGrid([Candidate.from_design("forward", design, size=size) for size in sizes], fit)


def _build_grids(request: GridRequest) -> list[CandidateGrid]:
    return [_build_grid(request, design) for design in request.designs]


MODEL_SPEC = ModelSpec(
    _build_grids,
    ("degree", "size"),
    supports_regression=True,
    max_class_count=0,
    supports_weights=True,
    supports_dask=True,
)
