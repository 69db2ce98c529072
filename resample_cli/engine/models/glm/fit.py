"""The `FittedModel` of a generalized linear model, with its warnings about separation."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from resample_cli.columns import Array, Column, Rows
from resample_cli.engine.backend import ColumnSet
from resample_cli.engine.design_matrix.fit_warnings import FitWarning, explain_not_estimable
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.base import (
    CandidateGrid,
    FastPath,
    FittedModel,
    GridRequest,
    Predictions,
    Predictor,
    TrainingData,
    build_grid_per_design,
)
from resample_cli.engine.models.glm.coefficients import GlmCoefficientTransform
from resample_cli.engine.models.glm.continuity import ContinuityCorrection
from resample_cli.engine.models.glm.distributed import DistributedEstimate, fit_glm
from resample_cli.engine.models.glm.fast_paths import FoldRefitter, SeparatedLeaveOneOut, build_fold_refitter
from resample_cli.engine.models.glm.separation import SeparationDiagnosis
from resample_cli.engine.models.glm.split_estimate import SplitEstimate
from resample_cli.engine.numerics.glm.newton import SEPARATION_THRESHOLD, is_series_cheaper
from resample_cli.engine.splitters.distributed import DistributedSplits
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import format_count, format_list, quote
from resample_cli.messages.models import describe_dask_iteration_limit, describe_separated_terms

_MAX_PLAUSIBLE_OFFSET_RANGE = 30  # odds or means that differ by a factor of 1e13 are seldom meant
_MAX_NAMED_PREDICTORS = 3
_MAX_DUMMY_LEVELS = 300  # up to this many, the fast path on dummy variables beats refitting many folds


class GlmFit(FittedModel):
    """One design's maximum-likelihood fit. A subclass sets the wording below, and implements `build_predictions`."""

    name: str
    separation: str  # what separation is, in this model's terms
    limit: str  # what it does to the fitted values
    loss: str  # the name of the metric that comes from the likelihood
    finite_metric: str  # a metric that stays finite under separation
    link: str  # what an offset is added to
    ratio_name: str  # the name of a coefficient's exponential

    def __init__(
        self, training_data: TrainingData, rows: Rows, design: DesignMatrixSpec, allows_level_codes: bool = False
    ) -> None:
        """If `allows_level_codes`, predictors with many levels get no dummy variables where that is accurate."""
        super().__init__(training_data, rows)
        self.design = design
        split_estimate = SplitEstimate.try_fit(training_data, rows, design) if allows_level_codes else None
        self.estimate = split_estimate or fit_glm(training_data, rows, design)
        problem = self.estimate.problem
        self.floats_per_row = problem.basis.width + 2 * problem.equation_count
        if reason := explain_not_estimable(problem.basis, problem.design):
            self.failure_reasons[0] = reason
        else:
            self.warnings = self.estimate.find_dropped_columns()
        self._correction: ContinuityCorrection | None = None
        if self.estimate.is_separated:
            self.estimate.average_without_separated_rows()
            diagnosis = SeparationDiagnosis(self.estimate, design)
            if indices := [*diagnosis.crosstabs, *diagnosis.dummy_indices]:
                self._correction = ContinuityCorrection(self.estimate, indices)
        if not self.estimate.solution.converged:
            self.failure_reasons.setdefault(0, self._explain_nonconvergence(design))
        elif self.estimate.is_separated and not self.failure_reasons:
            self.warnings += self._describe_separation(diagnosis)

    @classmethod
    def build_grids(cls, request: GridRequest) -> list[CandidateGrid]:
        """Return a grid for each design of `request`."""
        return build_grid_per_design(cls.name, request, partial(cls, allows_level_codes=True))

    def _explain_nonconvergence(self, design: DesignMatrixSpec) -> str:
        reason = f"the {self.name} fit did not converge"
        if not self.backend.is_in_memory:
            reason += describe_dask_iteration_limit(self.separation)
        if (offset := design.compute_offset(self.data.predictors, self.rows)) is None or np.ptp(
            offset
        ) < _MAX_PLAUSIBLE_OFFSET_RANGE:
            return reason
        return f"{reason}. Its offset runs from {offset.min():.4g} to {offset.max():.4g}, and is added to {self.link}"

    def _describe_separation(self, diagnosis: SeparationDiagnosis) -> list[FitWarning]:
        """Tell a predictor that decides every row, which may be a leak, from a rare level that affects a few."""
        causes, training_count = diagnosis.find_causes(), self.backend.row_count
        consequence = f" (separation), so {self.limit}"
        counts_by_column: Counter[str] = Counter()
        for cause in causes:
            counts_by_column[cause.column] += cause.row_count
        decisive = [name for name, count in counts_by_column.items() if count == training_count]
        if decisive and len(self.data.y.levels) == 2:
            advice = ". A column that isn't known before the response is a leak: leave it out"
            template = ("every row's class follows from ", f" alone{consequence}{advice}")
            return [FitWarning(template, quote(name)) for name in decisive]
        separated_count, warnings = diagnosis.count_separated_rows(), []
        if separated_count < training_count:
            template = (f"{self.separation} where ", f"{consequence} in those rows")
            level_template = (template[0], f"{template[1]}. Predictions for such a level use a continuity correction")
            warnings = [
                FitWarning(
                    level_template if cause.is_level else template,
                    cause.condition,
                    f" ({format_count(cause.row_count, 'row')})",
                )
                for cause in causes
            ]
        if warnings and separated_count <= counts_by_column.total():
            return warnings
        parameters = dict(self.design.parameters)
        preposition = "in" if "formula" in parameters else "at degree"
        model = quote(parameters["formula"]) if "formula" in parameters else str(parameters.get("degree", 1))
        names = [quote(column.name) for column in diagnosis.predictors.values()]
        by_names = f", by {format_list(names)}" if 0 < len(names) <= _MAX_NAMED_PREDICTORS else ""
        detail = f" ({separated_count:,} of {format_count(training_count, 'row')}{by_names})"
        return [*warnings, FitWarning((f"{self.separation} {preposition} ", consequence), model, detail)]

    @abstractmethod
    def build_predictions(self, eta: Array) -> Predictions:
        """Return the predictions for the linear predictor `eta`, of shape (folds, rows) or (classes, folds, rows)."""

    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        eta = self.estimate.compute_linear_predictor(self.estimate.solution.coefficients, predictors, rows)
        return self.build_predictions(self._correction.correct_eta(eta, predictors, rows) if self._correction else eta)

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        if self.estimate.is_separated:
            is_mispredicted = self.estimate.compute_margins(data, rows).min(axis=0) < -SEPARATION_THRESHOLD
            if self._correction:
                is_mispredicted &= ~self._correction.find_corrected_rows(data, rows).ravel()
            if is_mispredicted.any():
                reason = f"{self.separation} (separation), so a held-out row's {self.loss} is infinite"
                self.infinite_loss_reasons[0] = describe_separated_terms(reason, self.finite_metric)
        return self.predict(data.predictors, rows)

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        if isinstance(self.estimate, SplitEstimate):
            return self.estimate.compute_named_coefficients()
        transform = GlmCoefficientTransform(self.estimate)
        return list(zip(transform.names, transform.compute_coefficients(self.estimate), strict=True))

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath | None:
        if isinstance(self.estimate, SplitEstimate):
            # The power series needs dummy variables, and is faster where there are very many rows for each.
            has_series = is_series_cheaper(splits.fold_count, len(self.estimate.split.is_free))
            if splits.is_leave_one_out and self.estimate.problem.equation_count == 1 and not has_series:
                from resample_cli.engine.numerics.glm.split_leave_one_out import BATCH_SIZE, SplitLeaveOneOut

                refitter = SplitLeaveOneOut(self.estimate.split_solution)
                return self._build_leave_one_out_path(splits, refitter.predict_left_out_rows, lambda _: BATCH_SIZE)
            level_count = sum(map(len, self.estimate.split.level_sizes))
            has_fast_path = splits.is_leave_one_out or not self.estimate.is_separated
            if has_fast_path and level_count <= min(splits.fold_count, _MAX_DUMMY_LEVELS):
                return self._dummy_fit.build_fast_path(data, splits)
            return None
        if self.estimate.is_separated:
            if not (splits.is_leave_one_out and self.estimate.is_fully_converged):
                return None
            separated = SeparatedLeaveOneOut(self.estimate)
            return self._build_leave_one_out_path(splits, separated.predict_left_out_rows, separated.get_batch_size)
        if isinstance(self.estimate, DistributedEstimate) and isinstance(splits, DistributedSplits):
            fold_coefficients, converged = self.estimate.refit_without_folds(splits)
            refit_without_folds, get_batch_size = FoldRefitter(
                lambda folds: (fold_coefficients[folds], converged[folds]), lambda _: 1
            )
        else:
            refit_without_folds, get_batch_size = build_fold_refitter(self.estimate.solution, splits)

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            coefficients, is_reliable = refit_without_folds(folds)
            return is_reliable, lambda data, rows: self.build_predictions(
                self.estimate.compute_linear_predictor(coefficients, data.predictors, rows)
            )

        return FastPath(fit_folds, get_batch_size)

    @cached_property
    def _dummy_fit(self) -> "GlmFit":
        return type(self)(self.data, self.rows, self.design)

    def _build_leave_one_out_path(
        self,
        splits: Splits,
        predict_left_out_rows: Callable[[Array], tuple[Array, Array]],
        get_batch_size: Callable[[int], int],
    ) -> FastPath:
        """`predict_left_out_rows` maps (folds, 1) rows to the mask of the reliable folds, and the linear predictors."""

        def fit_folds(folds: Array) -> tuple[Array, Predictor]:
            rows = splits.get_test_rows(folds)
            is_reliable, eta = predict_left_out_rows(rows)
            if self._correction:
                eta = self._correction.correct_eta(eta, self.data.predictors, rows, is_left_out=True)
            return is_reliable, lambda *_: self.build_predictions(eta)

        return FastPath(fit_folds, get_batch_size)
