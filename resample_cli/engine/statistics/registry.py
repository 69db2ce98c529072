"""The registry of statistics: what each is computed from, what it supports, and how to build it.

The help text is made from it, so importing it must not import numpy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from resample_cli.engine.design_matrix.spec import DesignMatrixSpec
    from resample_cli.engine.statistics.base import Statistic, StatisticFactory, StatisticInputs
    from resample_cli.usercode import UserCode


class StatisticSpec(NamedTuple):
    """One entry of `STATISTICS`. A capability that it doesn't declare is refused or emulated, never ignored."""

    # Each predictor; each predictor with the response; a model of the response on all of them; or a DataFrame.
    input_kind: Literal["column", "pair", "model", "frame"]
    # From one sample's inputs and, for a model, its design matrices.
    build: Callable[[StatisticInputs, Sequence[DesignMatrixSpec]], list[Statistic]]
    supports_weights: bool = False  # sampling weights, in `StatisticInputs.weights`
    supports_frequencies: bool = False  # otherwise a table of counts is expanded first
    supports_dask: bool = False
    supports_stacking: bool = False  # whether it takes the columns of many samples side by side
    is_shift_invariant: bool = False  # whether adding a constant to the response changes nothing

    def make_factory(self, designs: Sequence[DesignMatrixSpec]) -> StatisticFactory:
        """Return the function from one sample to its statistics, for these designs."""
        from resample_cli.engine.statistics.base import StatisticFactory

        return StatisticFactory(
            lambda inputs: self.build(inputs, designs), self.supports_weights, self.supports_stacking
        )


def _import_class(class_path: str) -> Any:
    module, _, name = class_path.rpartition(".")
    return getattr(import_module(module), name)


def declare_statistic(input_kind: Literal["column", "pair"], class_path: str, **capabilities: bool) -> StatisticSpec:
    """Declare a subclass of `Statistic`, which is imported when it is first built.

    Its constructor takes the column `x`, then `y` for a pair, and a keyword for each of these `capabilities` that it
    declares: `weights` for `supports_weights`, `frequencies` for `supports_frequencies`, `buckets` for `supports_dask`.
    """

    def build(inputs: StatisticInputs, _: Sequence[DesignMatrixSpec]) -> list[Statistic]:
        statistic_class, y = _import_class(class_path), [inputs.y] if input_kind == "pair" else []
        optional_inputs = [
            ("weights", inputs.weights, spec.supports_weights),
            ("frequencies", inputs.frequencies, spec.supports_frequencies),
            ("buckets", inputs.buckets, spec.supports_dask),
        ]
        keywords = {name: value for name, value, is_supported in optional_inputs if is_supported}
        return [statistic_class(x, *y, **keywords) for x in inputs.x]

    spec = StatisticSpec(input_kind, build, **capabilities)
    return spec


# A subclass of `MomentStatistic` inherits all of these.
_declare_moment = partial(
    declare_statistic, supports_weights=True, supports_frequencies=True, supports_dask=True, supports_stacking=True
)


def _build_coefficients(
    inputs: StatisticInputs, designs: Sequence[DesignMatrixSpec], is_poisson: bool = False
) -> list[Statistic]:
    import numpy as np

    from resample_cli.engine.models.base import TrainingData
    from resample_cli.engine.statistics.regression import LinearCoefficients

    y, weights = inputs.y, inputs.weights
    assert y

    def build(design: DesignMatrixSpec) -> Statistic:
        if y.levels or is_poisson:
            from resample_cli.engine.statistics.glm import GlmCoefficients

            normalized_weights = None if weights is None else weights / np.average(weights, weights=inputs.frequencies)
            return GlmCoefficients(TrainingData(y, inputs.x, weights=normalized_weights), design, inputs.frequencies)
        if inputs.buckets:
            from resample_cli.engine.statistics.bucket_regression import BucketCoefficients

            return BucketCoefficients(inputs.x, y, design, weights, inputs.buckets)
        if any(column.levels for column in inputs.x):
            from resample_cli.engine.design_matrix.split_design import find_coded_factors
            from resample_cli.engine.statistics.split_regression import SplitLinearCoefficients

            if find_coded_factors(design, inputs.x):
                return SplitLinearCoefficients(inputs.x, y, design, weights, frequencies=inputs.frequencies)
        return LinearCoefficients(inputs.x, y, design, weights, frequencies=inputs.frequencies)

    return list(map(build, designs))


def declare_quantile(name: str, probability: float) -> StatisticSpec:
    """Declare the quantile at a probability between 0 and 1."""

    def build(inputs: StatisticInputs, _: Sequence[DesignMatrixSpec]) -> list[Statistic]:
        from resample_cli.engine.statistics.quantiles import Quantile, WeightedQuantile

        if inputs.weights is None:
            return [Quantile(name, probability, x, inputs.frequencies) for x in inputs.x]
        return [WeightedQuantile(name, probability, x, inputs.weights, inputs.frequencies) for x in inputs.x]

    return StatisticSpec("column", build, supports_weights=True, supports_frequencies=True)


def declare_user_statistic(code: UserCode) -> StatisticSpec:
    """Declare the user's own function of a DataFrame."""
    from resample_cli.engine.statistics.user import UserStatistic

    return StatisticSpec("frame", lambda inputs, _: [UserStatistic(code, inputs.frame, inputs.cluster_name)])


STATISTICS = {
    "mean": _declare_moment("column", "resample_cli.engine.statistics.moments.Mean"),
    "median": declare_quantile("median", 0.5),
    "sd": _declare_moment("column", "resample_cli.engine.statistics.moments.StandardDeviation"),
    "var": _declare_moment("column", "resample_cli.engine.statistics.moments.Variance"),
    "alpha": _declare_moment("pair", "resample_cli.engine.statistics.moments.Alpha", is_shift_invariant=True),
    "cor": _declare_moment("pair", "resample_cli.engine.statistics.moments.Correlation", is_shift_invariant=True),
    "cov": _declare_moment("pair", "resample_cli.engine.statistics.moments.Covariance", is_shift_invariant=True),
    "ratio": _declare_moment("pair", "resample_cli.engine.statistics.moments.Ratio"),
    "coef": StatisticSpec(
        "model", _build_coefficients, supports_weights=True, supports_frequencies=True, supports_dask=True
    ),
}
POISSON_COEFFICIENTS = StatisticSpec(
    "model", partial(_build_coefficients, is_poisson=True), supports_weights=True, supports_frequencies=True
)


def list_statistics(*input_kinds: str) -> str:
    """Return the names of the statistics that take one of these kinds of input, for help and messages."""
    return ", ".join(name for name, spec in STATISTICS.items() if spec.input_kind in input_kinds)
