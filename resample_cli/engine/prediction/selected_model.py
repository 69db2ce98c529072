"""The selected candidate: which predictors it uses, and its point predictions."""

import copy
from collections.abc import Sequence
from itertools import compress

import numpy as np

from resample_cli.columns import Column
from resample_cli.engine.design_matrix.imputation import impute_training_means
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.design_matrix.terms import count_model_columns
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.models.base import FittedModel, Predictions
from resample_cli.engine.models.penalized.path import PathFit
from resample_cli.engine.numerics.chunks import split_for_cache
from resample_cli.engine.splitters.splits import Splits


class SelectedModel:
    """One candidate of `run.grid`. `used_predictors` index the predictors on which its full fit depends."""

    def __init__(self, run: CrossValidationRun, candidate_index: int, design: DesignMatrixSpec) -> None:
        self.run, self.candidate_index = run, candidate_index
        fit, predictors = run.full_fit, run.data.predictors
        terms = [term for term in design.get_all_terms(predictors) if term]
        sources = [{factor.predictor for factor in term} for term in terms]
        self._unavailable_columns: set[str] = set()
        if isinstance(fit, PathFit):
            sources_by_column = [
                source
                for source, term in zip(sources, terms, strict=True)
                for _ in range(count_model_columns([term], predictors))
            ]
            if len(sources_by_column) == len(fit.training_set.column_names):  # a window may lack a level's column
                sources = list(compress(sources_by_column, fit.is_used[candidate_index]))
            used = set().union(*sources)
            self._unavailable_columns = set(
                compress(fit.training_set.column_names, (source - used for source in sources_by_column))
            )
        self.used_predictors = sorted(set(design.offsets).union(*sources))

    def align_with_splits(self, splits: Splits) -> "SelectedModel":
        """Return the same candidate, with its run on the rows that `splits` index."""
        aligned = copy.copy(self)
        aligned.run = self.run.align_with_splits(splits)
        return aligned

    def can_predict(self, fit: FittedModel) -> bool:
        """Return whether a fold's fit needs only `used_predictors`. New rows hold placeholders for the others."""
        if not isinstance(fit, PathFit):
            return True
        return self._unavailable_columns.isdisjoint(
            compress(fit.training_set.column_names, fit.is_used[self.candidate_index])
        )

    def predict(self, predictors: Sequence[Column], row_count: int) -> Predictions:
        """Predict by the fit to all rows. The values are (rows,), and any class scores (classes, rows)."""
        with self.run.locate_errors():
            return self.predict_with(self.run.full_fit, predictors, row_count)

    def predict_with(self, fit: FittedModel, predictors: Sequence[Column], row_count: int) -> Predictions:
        """Predict as `predict` does, by any fit of `run.grid`."""
        predictors = impute_training_means(fit.data.predictors, fit.rows, fit.data.weights, predictors)
        rows, values, class_scores = np.arange(row_count)[None], [], []
        for batch in split_for_cache(row_count, fit.floats_per_row, min_length=64):
            predictions = fit.apply_threshold(fit.predict(predictors, rows[:, batch]))
            values.append(predictions.values[self.candidate_index, 0].copy())  # a view would keep every candidate's
            if predictions.class_scores is not None:
                class_scores.append(predictions.class_scores[:, self.candidate_index, 0].copy())
        return Predictions(np.concatenate(values), np.hstack(class_scores) if class_scores else None)
