"""The simulation studies of chapter 5 of An Introduction to Statistical Learning (ISL)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from resample_cli.columns import Array, Column
from resample_cli.engine.bootstrap.replicates import RandomStream, compute_replicates
from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
from resample_cli.engine.model_selection.cross_validation import (
    Evaluation,
    compute_training_scores,
    cross_validate,
    score_splits,
)
from resample_cli.engine.model_selection.metrics import METRICS
from resample_cli.engine.model_selection.runs import CrossValidationRun
from resample_cli.engine.models.base import GridRequest, TrainingData
from resample_cli.engine.models.builtin import get_model_spec
from resample_cli.engine.sampling.design import SamplingDesign
from resample_cli.engine.splitters.holdout import Holdout
from resample_cli.engine.splitters.kfold import KFold, LeaveOneOut
from resample_cli.engine.statistics.moments import Alpha
from resample_cli.progress import track_progress

# Each class is an equal mixture of four spherical normal clusters, which make a zigzag decision boundary.
_CLUSTER_CENTERS = np.array(
    [[[-2.1, -1.3], [-0.7, 0.1], [0.7, -1.3], [2.1, 0.1]], [[-2.1, 0.0], [-0.7, 1.4], [0.7, 0.0], [2.1, 1.4]]]
)
_CLUSTER_SD = 0.55


# x is uniform on [-1, 1], and the noise is standard normal.
_CURVES: dict[str, Callable[[Array], Array]] = {
    "nearly linear": lambda x: 3 * x + 0.3 * x**2,
    "curved": lambda x: 3 * np.sin(2.5 * x) + x**2,
    "wiggly": lambda x: 3 * np.sin(6 * x),
}
_FOLD_COUNTS = (2, 5, 10)
ESTIMATORS = [("validate", None), *(("kfold", fold_count) for fold_count in _FOLD_COUNTS), ("loocv", None)]


@dataclass(frozen=True)
class AlphaStudy:
    """The sampling distribution of alpha, the minimum-variance allocation, and its bootstrap approximation."""

    true_alpha: float
    estimates: Array  # the estimate from each data set
    replicates: Array  # the bootstrap replicates of the first data set


def simulate_alpha(
    var_x: float, var_y: float, cov: float, row_count: int, dataset_count: int, replicate_count: int, seed: int
) -> AlphaStudy:
    """Estimate alpha on many bivariate normal data sets, and bootstrap the first (ISL figure 5.10)."""
    rng = np.random.default_rng(seed)
    cholesky_factor = np.linalg.cholesky([[var_x, cov], [cov, var_y]])

    def draw_statistic() -> Alpha:
        x, y = cholesky_factor @ rng.standard_normal((2, row_count))
        return Alpha(Column("X", x), Column("Y", y))

    first = draw_statistic()
    other_estimates = [draw_statistic().estimate for _ in track_progress(range(dataset_count - 1), dataset_count)]
    [((resampled,), _)] = compute_replicates(
        [first], [None], SamplingDesign.from_row_count(row_count), replicate_count, RandomStream(seed)
    )
    true_alpha = (var_y - cov) / (var_x + var_y - 2 * cov)
    return AlphaStudy(true_alpha, np.concatenate([first.estimate, *other_estimates]), resampled[np.isfinite(resampled)])


@dataclass(frozen=True)
class ClassificationStudy:
    """The cross-validated, training and true error rates of each candidate."""

    evaluation: Evaluation
    training_errors: Array
    true_errors: list[float]  # each candidate's error on the population; NaN if it is not estimable
    bayes_rate: float


def simulate_classification(
    row_count: int, degrees: Sequence[int], neighbors: Sequence[int], seed: int
) -> ClassificationStudy:
    """Compare the training, 10-fold and true error of logistic regression and kNN (ISL figures 5.7 and 5.8)."""
    rng, metric = np.random.default_rng(seed), METRICS["error"]
    classes = np.arange(row_count) % 2
    points = _CLUSTER_CENTERS[classes, rng.integers(0, 4, row_count)] + _CLUSTER_SD * rng.standard_normal(
        (row_count, 2)
    )
    population, masses = _discretize_population()
    data = TrainingData(Column("class", classes, ("A", "B")), _build_predictors(points))

    def compute_true_errors(run: CrossValidationRun) -> Array:
        predicted = run.full_fit.predict(_build_predictors(population), np.arange(len(population))[None]).values[:, 0]
        errors: Array = np.where(predicted == 1, masses[0], masses[1]).sum(axis=1)
        errors[list(run.full_fit.failure_reasons)] = np.nan
        return errors

    grids = get_model_spec("logistic").build_grids(GridRequest(data, list(map(DesignMatrixSpec.from_degree, degrees))))
    grids += get_model_spec("knn").build_grids(GridRequest(data, [DesignMatrixSpec()], {"neighbors": neighbors}))
    runs = [CrossValidationRun(data, candidate_grid) for candidate_grid in grids]
    evaluation = cross_validate(runs, KFold(row_count=row_count, seed=seed), [metric])
    true_errors = np.concatenate(list(map(compute_true_errors, runs)))
    return ClassificationStudy(
        evaluation, compute_training_scores(runs, [metric])[0], true_errors.tolist(), float(masses.min(axis=0).sum())
    )


def _build_predictors(points: Array) -> list[Column]:
    return [Column("x1", points[:, 0].copy()), Column("x2", points[:, 1].copy())]


def _discretize_population() -> tuple[Array, Array]:
    """Return a fine grid of shape (cells, 2), and the joint probabilities of shape (classes, cells)."""
    x1, x2 = np.meshgrid(np.linspace(-4.6, 4.6, 185), np.linspace(-3.8, 3.9, 155))
    grid = np.column_stack([x1.ravel(), x2.ravel()])
    masses = np.exp(-np.square(grid - _CLUSTER_CENTERS[:, :, None]).sum(axis=3) / (2 * _CLUSTER_SD**2)).sum(axis=1)
    return grid, masses / masses.sum()


@dataclass(frozen=True)
class CurveStudy:
    """The true and estimated test MSE for one regression curve. The estimators are those of `ESTIMATORS`."""

    curve: str
    true_errors: Array  # (data sets, degrees): the test MSE of the fit to all rows
    estimates: Array  # (estimators, data sets, degrees)


def simulate_curves(row_count: int, degrees: Sequence[int], dataset_count: int, seed: int) -> list[CurveStudy]:
    """Compare cross-validation estimates with the true test MSE of polynomials, for three curves (ISL figure 5.6)."""
    rng, metric = np.random.default_rng(seed), METRICS["mse"]
    designs = list(map(DesignMatrixSpec.from_degree, degrees))
    kfolds = [KFold(row_count=row_count, fold_count=fold_count, seed=seed) for fold_count in _FOLD_COUNTS]
    splitters = [Holdout(row_count=row_count, seed=seed), *kfolds, LeaveOneOut(row_count=row_count)]
    # The rows come in random order, so every data set can use the same splits.
    splits = [next(splitter.generate_splits()) for splitter in splitters]
    nodes, weights = np.polynomial.legendre.leggauss(100)  # integrates these errors to full precision
    studies = []
    for name, curve in track_progress(_CURVES.items(), len(_CURVES)):
        true_errors, estimates = (
            np.empty((dataset_count, len(degrees))),
            np.empty((len(splits), dataset_count, len(degrees))),
        )
        for index in track_progress(range(dataset_count), dataset_count):
            x = rng.uniform(-1, 1, row_count)
            data = TrainingData(Column("y", curve(x) + rng.standard_normal(row_count)), [Column("x", x)])
            [candidate_grid] = get_model_spec("linear").build_grids(GridRequest(data, designs))
            run = CrossValidationRun(data, candidate_grid)
            fitted = run.full_fit.predict([Column("x", nodes)], np.arange(len(nodes))[None]).values[:, 0]
            true_errors[index] = 1 + (curve(nodes) - fitted) ** 2 @ weights / 2
            estimates[:, index] = [
                score_splits([run], estimator_splits, [metric], with_standard_errors=False)[0].compute_scores().estimate
                for estimator_splits in splits
            ]
        studies.append(CurveStudy(name, true_errors, estimates))
    return studies
