"""The exact lasso: its whole path by homotopy, and single fits by an active-set method.

Between the knots where a column enters or leaves, the coefficients are linear in the penalty (Efron, Hastie, Johnstone
and Tibshirani, 2004). All training sets step from knot to knot together. Every fit is then checked against the
Karush-Kuhn-Tucker (KKT) conditions. One that fails, through rounding error among nearly collinear columns, is solved
again by the active-set method of Osborne, Presnell and Turlach (2000).
"""

import numpy as np

from resample_cli.columns import Array
from resample_cli.engine.models.penalized.solvers.problems import (
    BLOCK_SOLVE_COUNT,
    MIN_BLOCK_LEVELS,
    GramProblems,
    StandardizedProblems,
)
from resample_cli.engine.models.penalized.solvers.quadratic import solve_lasso
from resample_cli.engine.models.penalized.solvers.sweep import (
    ALIASING_THRESHOLD,
    ZERO_TOLERANCE,
    create_sweep_operator,
    find_first_maximum,
)
from resample_cli.engine.numerics.chunks import split_range

_MAX_SIGN_UPDATES = 6  # the updates can cycle
_KKT_TOLERANCE = 1e-13  # relative to 1 + ‖β‖₁, as the rounding error is
_MAX_KNOTS_PER_COLUMN = 8  # a path seldom has 2, but tied knots could cycle
_MAX_REFINEMENTS = 50
_CHECK_BATCH_SIZE = 20  # penalties; the check allocates several arrays of their coefficients


def solve_lasso_path(problems: StandardizedProblems, penalties: Array) -> Array:
    """Return the coefficients, of shape (training sets, penalties, columns). `penalties` are on the scale of y."""
    order = np.argsort(-penalties)
    scaled_penalties = penalties[order] / problems.scales[:, -1:]
    if isinstance(problems, GramProblems) and len(problems.dummy_columns) >= MIN_BLOCK_LEVELS:
        path = np.array([_solve_by_blocks(problems, index, row) for index, row in enumerate(scaled_penalties)])
    else:
        path = _follow_knots(problems, scaled_penalties)
    is_optimal = np.empty(scaled_penalties.shape, bool)
    for batch in split_range(len(penalties), _CHECK_BATCH_SIZE):
        fits = path[:, batch]
        violations = compute_kkt_violations(
            problems.compute_gradients(slice(None), fits), fits, scaled_penalties[:, batch, None]
        )
        is_optimal[:, batch] = violations.max(axis=2) <= _compute_tolerance(fits)
    for index, position in np.argwhere(~is_optimal):
        start = path[index, position - 1] if position else np.zeros(path.shape[2])
        path[index, position] = _refine_fit(problems, index, scaled_penalties[index, position], start)
    return path[:, order.argsort()]


def _compute_tolerance(coefficients: Array) -> Array:
    tolerance: Array = _KKT_TOLERANCE * (1 + np.abs(coefficients).sum(axis=-1))
    return tolerance


def _solve_by_blocks(problems: GramProblems, index: int, penalties: Array) -> Array:
    """Fit training set `index` at decreasing `penalties` in turn. Many levels enter between one and the next."""
    quadratic, correlations = problems.build_block_quadratic(index)
    coefficients, path = np.zeros(len(correlations)), []
    for penalty in penalties:
        column_penalties = np.append(0, np.full(len(correlations) - 1, penalty))
        for _ in range(BLOCK_SOLVE_COUNT):
            gradient, tolerance = correlations - quadratic.multiply(coefficients), _compute_tolerance(coefficients[1:])
            coefficients += quadratic.solve_lasso(gradient, coefficients, column_penalties, float(tolerance) / 2)
        path.append(coefficients[1:].copy())
    return np.array(path)


def _follow_knots(problems: StandardizedProblems, penalties: Array) -> Array:
    """Run the homotopy for decreasing `penalties` of shape (training sets, penalties)."""
    set_count, column_count = problems.correlations.shape
    all_sets, signs = np.arange(set_count), np.zeros((set_count, column_count))
    path = np.zeros((set_count, penalties.shape[1], column_count))
    sweep = create_sweep_operator(problems, right_hand_side_count=2)
    # At penalty λ, intercept − λ slope is an active column's coefficient, or another's covariance with the residual.
    intercept, slope = sweep.right_hand_sides[:, 0], sweep.right_hand_sides[:, 1]
    knots = np.full(set_count, np.inf)
    for _ in range(_MAX_KNOTS_PER_COLUMN * column_count + 1):
        # As λ falls, a coefficient can reach 0 and a covariance ±λ. None does so above the last knot.
        is_inactive = signs == 0
        direction = np.where(is_inactive, np.sign(intercept), -signs)
        distance = direction * intercept
        is_eligible = (distance > ZERO_TOLERANCE) & (~is_inactive | (sweep.diagonal > ALIASING_THRESHOLD))
        candidate_knots = distance / np.maximum(direction * slope + is_inactive, distance / knots[:, None])
        columns, next_knots = find_first_maximum(np.where(is_eligible, candidate_knots, 0))

        sets, positions = np.nonzero((penalties < knots[:, None]) & (penalties >= next_knots[:, None]))
        if len(sets):
            path[sets, positions] = np.where(
                is_inactive[sets], 0, intercept[sets] - penalties[sets, positions, None] * slope[sets]
            )
        knots, is_unfinished = next_knots, next_knots > penalties[:, -1]
        if not is_unfinished.any():
            break

        leaving = signs[all_sets, columns] * is_unfinished
        entering = direction[all_sets, columns] * (is_unfinished & (leaving == 0))
        slope[all_sets, columns] += entering
        sweep.sweep_columns(columns, np.abs(entering) - np.abs(leaving))
        slope[all_sets, columns] -= leaving
        signs[all_sets, columns] += entering - leaving
    return path


def _refine_fit(problems: StandardizedProblems, index: int, penalty: float, start: Array) -> Array:
    """Solve training set `index` at one penalty, among the columns that are active or violate the KKT conditions."""
    coefficients = start.copy()
    for _ in range(_MAX_REFINEMENTS):
        gradient, tolerance = (
            problems.compute_gradients(index, coefficients[None])[0],
            float(_compute_tolerance(coefficients)),
        )
        is_violated = compute_kkt_violations(gradient, coefficients, penalty) > tolerance
        if not is_violated.any():
            break
        working = np.flatnonzero(is_violated | (coefficients != 0))
        hessian, penalties = problems.compute_gram_block(index, working), np.full(len(working), penalty)
        coefficients[working] = solve_lasso(hessian, gradient[working], coefficients[working], penalties, tolerance / 2)
    return coefficients


def compute_kkt_violations(gradient: Array, coefficients: Array, penalties: Array | float) -> Array:
    """Return each coefficient's violation of its KKT condition. `gradient` is the negative gradient of the loss."""
    return np.where(coefficients, np.abs(gradient - penalties * np.sign(coefficients)), np.abs(gradient) - penalties)


def compute_lasso_steps(
    hessians: Array, gradients: Array, starts: Array, penalties: Array, relative_tolerance: float
) -> Array:
    """Return the δ of `solve_lasso`, of shape (problems, columns), for problems that start near their solutions.

    All problems solve with assumed signs and update those signs together. Any that don't converge go to `solve_lasso`.
    `relative_tolerance` is relative to the penalty.
    """
    steps, signs = np.zeros(starts.shape), np.sign(starts)
    targets = gradients + np.matvec(hessians, starts)
    identity, pending = np.eye(starts.shape[1]), np.arange(len(starts))
    for _ in range(_MAX_SIGN_UPDATES):
        hessian, penalty, sign = hessians[pending], penalties[pending], signs[pending]
        active = (sign != 0) | (penalty == 0)
        blocks = np.where(active[:, None] & active[..., None], hessian, identity)
        solutions = np.linalg.solve(blocks, (active * (targets[pending] - penalty * sign))[..., None])[..., 0]
        steps[pending] = solutions - starts[pending]
        new_gradients = gradients[pending] - np.matvec(hessian, steps[pending])
        entering = ~active & (np.abs(new_gradients) > penalty * (1 + relative_tolerance))
        leaving = (sign * solutions < 0) & (penalty > 0)
        signs[pending] = np.where(entering, np.sign(new_gradients), sign * ~leaving)
        pending = pending[(entering | leaving).any(axis=1)]
        if not len(pending):
            break
    for index in pending:
        tolerance = relative_tolerance * penalties[index].max()
        steps[index] = (
            solve_lasso(hessians[index], gradients[index], starts[index], penalties[index], tolerance) - starts[index]
        )
    return steps
