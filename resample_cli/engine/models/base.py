"""The interface between a model and the rest of the engine.

A `ModelSpec` builds `CandidateGrid`s. Fitting a grid to rows of `TrainingData` gives a `FittedModel`, which returns
`Predictions` for all of the grid's `Candidate`s at once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from resample_cli.columns import Array, Column, Rows, compute_frequency_scale
from resample_cli.engine.backend import Backend, ColumnSet, MemoryBackend, format_row_number
from resample_cli.engine.design_matrix.fit_warnings import FitWarning, find_unseen_levels
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.models.source_schema import SourceSchema
from resample_cli.engine.splitters.splits import Splits
from resample_cli.errors import DataError
from resample_cli.tuning import REGULARIZERS, TUNING_PARAMETERS

BASELINE_MODEL = "baseline"  # the `Candidate.model` of every baseline
LOG_ODDS_TIE_TOLERANCE = 1e-9  # log odds this close to a threshold count as equal to it, whatever the rounding error


class TrainingData(NamedTuple):
    """The response, predictors and weights of all rows. `locate_row` describes a row index for a message."""

    y: Column
    predictors: Sequence[Column]
    locate_row: Callable[[int], str] = format_row_number
    weights: Array | None = None  # all positive, with a mean of about 1
    threshold: float | None = None  # of two classes, the second is predicted above this probability
    backend: Backend | None = None  # of all rows; required if the columns hold only a pilot sample
    observation_count: int | None = None  # for a table of counts: the sum of its frequencies
    has_imputed_interaction: bool = False  # whether a formula multiplies an imputed number by another predictor

    @property
    def row_count(self) -> int:
        """The number of rows that the columns hold."""
        return len(self.y.values)

    @property
    def all_rows(self) -> Rows:
        """The index of every row."""
        return slice(0, self.row_count)

    @property
    def column_set(self) -> ColumnSet:
        """The columns, in the form that a backend's functions read."""
        return ColumnSet(self.predictors, self.y, self.weights)

    @property
    def is_in_memory(self) -> bool:
        """Whether the columns hold every row, and not a pilot sample."""
        return self.backend is None or self.backend.is_in_memory

    def get_backend(self, rows: Rows) -> Backend:
        """Return the backend of `rows`. Of a pilot sample they must be `all_rows`, which stand for the whole set."""
        if self.backend is None or self.backend.is_in_memory:
            return MemoryBackend(rows)
        assert isinstance(rows, slice) and rows == self.all_rows
        return self.backend

    def with_columns(self, data: ColumnSet) -> "TrainingData":
        """Return a copy with other values of the same columns, such as those of one partition."""
        assert data.y
        return TrainingData(data.y, data.predictors, weights=data.weights, threshold=self.threshold)

    def read_from(self, backend: Backend) -> "TrainingData":
        """Return the training data whose columns `backend.rows` index."""
        return self.with_columns(backend.read(self.column_set))._replace(locate_row=backend.locate_row, backend=backend)

    def restrict_to_rows(self, rows: Array) -> "TrainingData":
        """Return the training data of `rows` alone. `locate_row` still names the original rows."""
        predictors = [column.take(rows) for column in self.predictors]
        weights = None if self.weights is None else self.weights[rows]
        return TrainingData(
            self.y.take(rows), predictors, lambda row: self.locate_row(int(rows[row])), weights, self.threshold
        )

    def align_with_splits(self, splits: Splits) -> "TrainingData":
        """Return the training data whose rows `splits` index. It differs from this one only for a table of counts."""
        if not (copies := splits.copies):
            return self
        weights = copies.train_counts / compute_frequency_scale(copies.train_counts)
        return self.restrict_to_rows(copies.rows)._replace(
            weights=weights, observation_count=int(copies.train_counts.sum())
        )


class Candidate(NamedTuple):
    """One model with one value of each parameter, which is scored as one row of the results."""

    model: str
    parameters: tuple[tuple[str, Any], ...] = ()
    complexity: tuple[float, ...] = ()  # orders one model's candidates, simplest first

    @staticmethod
    def from_design(model: str, design: DesignMatrixSpec, **tuning_values: float) -> "Candidate":
        """Return the candidate of `model` with this `design` and these values of its tuning parameters."""
        flexibility = (
            -value if TUNING_PARAMETERS[name].larger_is_simpler else value for name, value in tuning_values.items()
        )
        return Candidate(model, (*design.parameters, *tuning_values.items()), (design.complexity, *flexibility))

    @property
    def structure(self) -> Hashable:
        """Equal for candidates that differ only in a regularization parameter."""
        return self.model, tuple((name, value) for name, value in self.parameters if name not in REGULARIZERS)

    @property
    def structural_complexity(self) -> tuple[float, ...]:
        """`complexity` without the part that comes from a regularization parameter."""
        is_regularized = any(name in REGULARIZERS for name, _ in self.parameters)
        return self.complexity[:1] if is_regularized else self.complexity

    def to_result_fields(self) -> dict[str, Any]:
        """Return the fields that identify it in a result: every parameter, with None where one doesn't apply."""
        return {"model": self.model, "formula": None, **dict.fromkeys(TUNING_PARAMETERS), **dict(self.parameters)}


class Predictions(NamedTuple):
    """The predictions of all candidates of one grid, for some rows of each of some folds."""

    values: Array  # (candidates, folds, rows): the predicted number or class
    # (classes, candidates, folds, rows): log probabilities, up to a constant for each row.
    class_scores: Array | None = None
    # If True, `values` are observed − predicted, which keeps the digits that a prediction would lose to a large y.
    are_residuals: bool = False
    # In the shape of `values`, for a binary classifier without probabilities: higher favors the second class.
    decision_scores: Array | None = None

    @staticmethod
    def from_class_scores(class_scores: Array) -> "Predictions":
        """Predict one candidate's classes from scores of shape (classes, folds, rows). The first class wins a tie."""
        if len(class_scores) == 2:  # many times as fast as argmax
            return Predictions((class_scores[1:] > class_scores[:1]).astype(np.int8), class_scores[:, None])
        return Predictions(class_scores.argmax(axis=0)[None], class_scores[:, None])

    @staticmethod
    def from_log_odds(log_odds: Array) -> "Predictions":
        """Predict from the second class's log odds, of shape (candidates, folds, rows). The first class wins a tie."""
        return Predictions(
            (log_odds > LOG_ODDS_TIE_TOLERANCE).astype(np.int8), np.stack([np.zeros_like(log_odds), log_odds])
        )

    @staticmethod
    def from_residuals(residuals: Array) -> "Predictions":
        """Wrap `residuals` of shape (candidates, folds, rows)."""
        return Predictions(residuals, are_residuals=True)

    def compute_residuals(self, observed: Array) -> Array:
        """Return observed − predicted, in the shape of `values`."""
        return self.values if self.are_residuals else observed - self.values

    def compute_predicted_values(self, observed: Array) -> Array:
        """Return the predicted values, in the shape of `values`."""
        return observed - self.values if self.are_residuals else self.values

    def compute_log_probabilities(self) -> Array:
        """Return the normalized `class_scores`."""
        assert self.class_scores is not None
        shifted = self.class_scores - self.class_scores.max(axis=0)
        log_probabilities: Array = shifted - np.log(np.exp(shifted).sum(axis=0))
        return log_probabilities

    def compute_log_odds(self) -> Array:
        """Return the log odds of the second of two classes, in the shape of `values`, or else `decision_scores`."""
        if self.decision_scores is not None:
            return self.decision_scores
        assert self.class_scores is not None
        log_odds: Array = self.class_scores[1] - self.class_scores[0]
        return log_odds

    def apply_threshold(self, threshold: float | None) -> "Predictions":
        """Predict the second of two classes where its probability exceeds `threshold`, unless that is None."""
        if threshold is None:
            return self
        cutoff = np.log(threshold / (1 - threshold)) + LOG_ODDS_TIE_TOLERANCE
        return self._replace(values=(self.compute_log_odds() > cutoff).astype(np.int8))

    def select(self, candidates: slice, folds: Array) -> "Predictions":
        """Return the predictions of some candidates, for the folds at these positions."""
        scores = None if self.class_scores is None else self.class_scores[:, candidates][:, :, folds]
        decisions = None if self.decision_scores is None else self.decision_scores[candidates][:, folds]
        return self._replace(values=self.values[candidates][:, folds], class_scores=scores, decision_scores=decisions)


# From the columns and the (folds, rows) index of held-out rows to their predictions.
Predictor: TypeAlias = Callable[[ColumnSet, Array], Predictions]


class FastPath(NamedTuple):
    """A way to predict test rows without refitting. The folds that it marks as unreliable are refitted."""

    # Maps folds of one size to the mask of those whose result is reliable, and the predictor of their test rows.
    fit_folds: Callable[[Array], tuple[Array, Predictor]]
    get_batch_size: Callable[[int], int]  # maps the folds' size to the number of folds for one call


class FittedModel(ABC):
    """The candidates of one grid, fitted to `rows`. A subclass fits in `__init__`, and implements `predict`."""

    is_slow = False  # whether a fit is slow even on few rows, so that the folds always run on threads
    floats_per_row = 1  # the working memory of a prediction, which sets the chunk size
    ratio_name: str | None = None  # the name of a coefficient's exponential, such as "odds ratio"

    def __init__(self, training_data: TrainingData, rows: Rows) -> None:
        self.data, self.rows, self.backend = training_data, rows, training_data.get_backend(rows)
        self.failure_reasons: dict[int, str] = {}  # why a candidate is not estimable, by its index
        self.infinite_loss_reasons: dict[int, str] = {}  # why a candidate gives a test response probability 0
        self.warnings: list[FitWarning] = []
        self.nonzero_counts: Sequence[int] | None = None  # by candidate, if the model selects columns

    @abstractmethod
    def predict(self, predictors: Sequence[Column], rows: Array) -> Predictions:
        """Predict `rows`, of shape (folds, rows), of any predictors that have the training data's levels.

        It is called only if some candidate has no entry in `failure_reasons`.
        """

    def predict_observed(self, data: ColumnSet, rows: Array) -> Predictions:
        """Predict `rows` of the training data's columns. The response may be used for accurate residuals only."""
        return self.predict(data.predictors, rows)

    def apply_threshold(self, predictions: Predictions) -> Predictions:
        """Return `predictions` with the classes that the training data's threshold gives."""
        return predictions.apply_threshold(self.data.threshold)

    def count_parameters(self, candidate: int) -> float:
        """Return the candidate's effective number of parameters, which orders different models by simplicity."""
        coefficients = self.compute_coefficients(candidate)
        return sum(value != 0 for _, value in coefficients) if coefficients else float("inf")

    def compute_coefficients(self, candidate: int) -> Sequence[tuple[str, float]]:
        """Return the name and coefficient of each term on the scale of the data, or nothing if there are none."""
        return ()

    def standardize_coefficients(self) -> tuple[Sequence[str], Array] | None:
        """Return the column names and standardized coefficients (candidates, columns), if the model selects columns."""
        return None

    def has_unresolved_columns(self) -> bool:
        """Return whether a penalized fit treats as collinear some columns that an unpenalized one can separate."""
        return False

    def get_test_row_warnings(self, test_rows: Array) -> list[FitWarning]:
        """Return the warnings about `test_rows`, such as levels that the training rows lack."""
        return find_unseen_levels(self.data.predictors, self.backend, test_rows)

    def build_fast_path(self, data: ColumnSet, splits: Splits) -> FastPath | None:
        """Return a faster way to the test predictions than refitting, or None. It is called on the fit to all rows.

        `data` holds the training data's columns, which `splits` index.
        """
        return None

    def compute_training_rss(self) -> Array | None:
        """Return each candidate's weighted residual sum of squares, or None if that takes a pass over the rows."""
        return None

    def compute_fold_pair_rss(self, splits: Splits) -> Array | None:
        """Return the errors of fits without two folds, or None if they take refits.

        Entry [candidate, i, j] is fold j's sum of squared errors under the fit without folds i and j, or 0 if i = j.
        """
        return None


class CandidateGrid(NamedTuple):
    """Candidates that one call of `fit` serves, such as every penalty of a path."""

    candidates: Sequence[Candidate]
    fit: Callable[[TrainingData, Rows], FittedModel]
    is_user_code: bool = False  # if so, it runs on one thread and gets its rows in the splitter's order


class GridRequest(NamedTuple):
    """The data, designs and tuning values from which a `ModelSpec` builds its grids."""

    data: TrainingData
    designs: Sequence[DesignMatrixSpec]
    tuning: Mapping[str, Sequence[Any]] = {}  # the values that the user gave, by parameter
    seed: int = 0
    is_count: bool = False  # whether the response is modeled as counts, by the Poisson deviance
    schema: SourceSchema | None = None  # set if the run has a user-defined model


class ModelSpec(NamedTuple):
    """A kind of model, and what it supports. Each module of `builtin` holds one, and is named after the model."""

    build_grids: Callable[[GridRequest], list[CandidateGrid]]
    parameters: tuple[str, ...] = ("degree",)  # the names of its tuning parameters, from `TUNING_PARAMETERS`
    supports_regression: bool = False
    max_class_count: float = float("inf")
    supports_weights: bool = False
    supports_offset: bool = False  # and a formula without an intercept
    supports_dask: bool = False  # whether it is fitted from summaries that partitions can merge
    supports_dask_loocv: bool = False  # whether it can leave out each row without a pass for it
    predicts_counts: bool = False  # whether an offset is a log exposure, and the variance grows with the mean
    has_probabilities: bool = True  # when it predicts classes
    default_metric: str | None = None  # None for the usual default of regression or classification
    supports_counts: bool = False  # whether it predicts counts when `GridRequest.is_count` is true
    supports_count_offset: bool = False  # whether it then takes an offset, even without `supports_offset`
    needs_expanded_rows: bool = False  # whether a weight of 2 differs from two copies of a row, as in subsampling
    extra: tuple[str, str] | None = None  # the optional module that it imports, and the extra that installs it
    estimator: Any = None  # an unfitted instance, for a user-defined model


def build_grid_per_design(
    name: str, request: GridRequest, fit: Callable[[TrainingData, Rows, DesignMatrixSpec], FittedModel]
) -> list[CandidateGrid]:
    """Return a grid of one candidate for each design, for a model with no other tuning parameter."""

    def build_grid(design: DesignMatrixSpec) -> CandidateGrid:
        return CandidateGrid(
            [Candidate.from_design(name, design)], lambda training_data, rows: fit(training_data, rows, design)
        )

    return list(map(build_grid, request.designs))


class ExternalModelError(Exception):
    """The user's model raised an error. The arguments are the model's name and a description of that error."""

    def to_data_error(self, location: str) -> DataError:
        """Return the error for the user. `location` names the split."""
        name, error = self.args
        return DataError(f"The model {name} failed in {location}: {error}")
