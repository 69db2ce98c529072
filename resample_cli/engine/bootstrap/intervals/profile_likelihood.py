"""Profile likelihood intervals for GLM coefficients, widened where the model understates the variance."""

import math
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np

from resample_cli.engine.bootstrap.distributions import TermDistribution
from resample_cli.engine.bootstrap.intervals.base import Interval, IntervalBounds, make_missing_interval
from resample_cli.engine.bootstrap.intervals.pivotal import compute_t_interval
from resample_cli.engine.bootstrap.summaries import StandardError
from resample_cli.engine.numerics.distributions import (
    compute_normal_critical_value,
    compute_normal_tail,
    compute_t_critical_value,
    compute_t_tail,
)
from resample_cli.engine.numerics.root_finding import find_root_near

if TYPE_CHECKING:  # importing the GLMs would slow every run
    from resample_cli.engine.statistics.glm import GlmCoefficients

_QUADRATIC_TOLERANCE = 0.02  # a profile this close to a parabola moves a bound by 2% of the margin
_BOUND_TOLERANCE = 1e-5  # of a bound, in standard errors
_MIN_ROOT_DEVIANCE = 1e-3  # a root deviance that is within the fit's rounding error


def compute_profile_interval(term: TermDistribution, tail: float) -> Interval:
    """Return the profile interval of a finite coefficient, or a t interval if the profile is nearly quadratic.

    The signed root deviance is scaled by the jackknife standard error over the model's (Rao and Scott).
    """
    glm = cast("GlmCoefficients", term.statistic)
    assert glm.finite_fit
    jackknife, profile, estimate = (
        term.parent.regression_jackknife[term.index],
        glm.make_profile(term.index),
        term.estimate,
    )
    # With few events the jackknife can come out far too small, so the model's own variance is the floor.
    scale = max(jackknife.se / profile.step_size, math.sqrt(min(glm.dispersion, 1)))
    error = StandardError(scale * profile.step_size, jackknife.degrees_of_freedom)
    if term.sample.has_formula_se and not glm.has_dispersion:
        error = error._replace(degrees_of_freedom=math.inf)  # a categorical response has no dispersion to estimate
    critical_root = scale * compute_t_critical_value(tail, error.degrees_of_freedom)
    solution = glm.finite_fit.solution
    roots = [
        profile.compute_root_deviance_at(solution.coefficients + side * critical_root * profile.direction)
        for side in (-1, 1)
    ]
    if (
        all(abs(root - critical_root) <= _QUADRATIC_TOLERANCE * critical_root for root in roots)
        or critical_root < _MIN_ROOT_DEVIANCE
    ):
        return compute_t_interval("jackknife", estimate, error)

    def find_bound(side: int, root: float) -> float:
        def compute_residual(steps: float) -> float:
            return root - math.copysign(
                profile.compute_root_deviance(estimate + side * steps * profile.step_size), steps
            )

        return estimate + side * profile.step_size * find_root_near(
            compute_residual, root, root / 4, _BOUND_TOLERANCE * scale
        )

    @cache
    def compute_bounds(tail: float) -> IntervalBounds:
        root = scale * compute_t_critical_value(tail, error.degrees_of_freedom)
        return (find_bound(-1, root), find_bound(1, root)) if root else (estimate, estimate)

    return Interval(
        "profile",
        compute_bounds,
        compute_tail_at_zero=lambda: compute_t_tail(profile.compute_root_deviance(0) / scale, error.degrees_of_freedom),
    )


def compute_separated_interval(term: TermDistribution) -> Interval:
    """Return the one-sided interval of a coefficient that is infinite because of separation.

    The likelihood increases monotonically on one side, and still gives a bound on the other.
    """
    glm = cast("GlmCoefficients", term.statistic)
    assert term.failure_reason
    sign = float(np.sign(glm.limits[term.index]))
    # With clusters, blocks or weights, the design effect is not estimable.
    if math.isnan(sign) or term.sample.explain_too_small() or not term.sample.has_formula_se:
        return make_missing_interval(term.failure_reason)
    profile, scale = glm.make_profile(term.index), math.sqrt(max(glm.dispersion, 1))
    root_at_zero = profile.compute_root_deviance(0)
    if root_at_zero < _MIN_ROOT_DEVIANCE:  # other coefficients separate the rows without this one
        return make_missing_interval(term.failure_reason)
    # One step moves a typical row's linear predictor by about 1.
    step_size = sign * profile.step_size * math.sqrt(term.sample.row_count)

    @cache
    def compute_bounds(tail: float) -> IntervalBounds:
        root = scale * compute_normal_critical_value(tail)
        bound = step_size * find_root_near(
            lambda steps: profile.compute_root_deviance(steps * step_size) - root, 0, 0.5, _BOUND_TOLERANCE
        )
        return (bound, math.inf) if sign > 0 else (-math.inf, bound)

    reason = f"{glm.fit.separation} (separation)"
    return Interval(
        "profile", compute_bounds, None, reason, compute_tail_at_zero=lambda: compute_normal_tail(root_at_zero / scale)
    )
