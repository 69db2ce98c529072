"""Ridge and the lasso for one quadratic loss: a Newton step of a GLM, or least squares at one penalty.

Each problem is to minimize δ'Hδ/2 − gradient·δ plus the penalty of β = start + δ. A coefficient's penalty may be 0.
"""

import numpy as np

from resample_cli.columns import Array

# A relative increase of the diagonal. Among collinear columns the step is then long, and stops at a zero coefficient.
_DAMPING = 1e-13
_BLOCK_DAMPING = 1e-12  # a Schur complement has more rounding error
_MIN_PIVOT = 1e-9  # a smaller `min_pivot` means collinear columns
_MAX_ITERATIONS_PER_COLUMN = 20  # each one lowers the objective, so only rounding error could exhaust them
_MAX_DENSE_SIZE = 120  # up to this many coefficients, cached factors don't repay the import of SciPy
_PROJECTED_STEP_LENGTHS = (1, 0.25)


def solve_lasso(hessian: Array, gradient: Array, start: Array, penalties: Array, tolerance: float) -> Array:
    """Return β by the active-set method of Osborne, Presnell and Turlach (2000), which adds one column at a time."""
    coefficients, signs, is_unpenalized = start.copy(), np.sign(start), penalties == 0
    for _ in range(_MAX_ITERATIONS_PER_COLUMN * (len(start) + 1)):
        active = np.flatnonzero(is_unpenalized | (signs != 0))
        block = hessian[active[:, None], active]
        block.flat[:: len(active) + 1] *= 1 + _DAMPING
        step = np.zeros(len(start))
        step[active] = np.linalg.solve(block, (gradient - penalties * signs)[active])
        crossing = np.flatnonzero(~is_unpenalized & (signs * (coefficients + step) < 0))
        if len(crossing):
            step_fractions = -coefficients[crossing] / step[crossing]
            step *= step_fractions.min()
        coefficients += step
        gradient = gradient - hessian @ step
        if len(crossing):
            leaving = crossing[step_fractions.argmin()]
            coefficients[leaving] = signs[leaving] = 0
            continue
        excess = np.abs(gradient) - penalties
        excess[active] = 0
        if excess.max() <= tolerance:
            break
        entering = np.argmax(excess >= excess.max() - tolerance / 2)  # of duplicates, the first
        signs[entering] = np.sign(gradient[entering])
    return coefficients


def subtract_class_medians(coefficients: Array) -> None:
    """Shift each row of multinomial `coefficients` (columns, classes) in place, so that a median is 0.

    That changes no probability, and minimizes the lasso's penalty.
    """
    class_count = coefficients.shape[1]
    ordered = np.sort(coefficients)
    lower, upper = ordered[:, [(class_count - 1) // 2]], ordered[:, [class_count // 2]]
    coefficients -= np.where(np.abs(lower) <= np.abs(upper), lower, upper)


class DenseQuadratic:
    """The problems with one `hessian`, each solved anew."""

    def __init__(self, hessian: Array) -> None:
        self.hessian = hessian

    def solve_ridge(self, gradient: Array, start: Array, penalties: Array) -> Array:
        """Return δ for the penalty Σ penalties β²/2."""
        return np.linalg.solve(self.hessian + np.diag(penalties), gradient - penalties * start)

    def solve_lasso(self, gradient: Array, start: Array, penalties: Array, tolerance: float) -> Array:
        """Return δ for the penalty Σ penalties |β|. A gradient may exceed its penalty by `tolerance`."""
        step: Array = solve_lasso(self.hessian, gradient, start, penalties, tolerance) - start
        return step


class BlockQuadratic(DenseQuadratic):
    """The problems with a large `hessian`, whose block at the mask `is_diagonal` is diagonal.

    Such is the block of one predictor's uncentered dummy variables. Only its Schur complement is factored, and the
    factor is kept while the active columns are the same. A multinomial has `class_count` coefficients for each column.
    """

    def __init__(self, hessian: Array, is_diagonal: Array, class_count: int = 1) -> None:
        super().__init__(hessian)
        self._levels, self._others = np.flatnonzero(is_diagonal), np.flatnonzero(~is_diagonal)
        self._class_count, self._diagonal = class_count, hessian.diagonal()[self._levels]
        self._corner = hessian.take(self._others, axis=0).take(self._others, axis=1)
        self._border = hessian.take(self._levels, axis=0).take(self._others, axis=1)
        self._complement, self._inverse_diagonal = self._corner.copy(), np.zeros(len(self._levels))
        self._is_active, self._ridge_penalties = np.zeros(0, bool), np.zeros(len(hessian))
        self.min_pivot = 1.0  # of the last Cholesky factor, as a proportion of its diagonal entry in H

    def multiply(self, vector: Array) -> Array:
        """Return H `vector`."""
        product, levels, others = np.empty(len(vector)), vector[self._levels], vector[self._others]
        product[self._levels] = self._diagonal * levels + self._border @ others
        product[self._others] = levels @ self._border + self._corner @ others
        return product

    def solve_ridge(self, gradient: Array, start: Array, penalties: Array) -> Array:
        if not np.array_equal(penalties, self._ridge_penalties):
            self._ridge_penalties, self._is_active = penalties, np.zeros(0, bool)
            self._complement = self._corner + np.diag(penalties[self._others])
            self._inverse_diagonal[:] = 0
        return self._solve(gradient - penalties * start, np.ones(len(start), bool))

    def solve_lasso(self, gradient: Array, start: Array, penalties: Array, tolerance: float) -> Array:
        try:
            step: Array = self._solve_by_projection(gradient, start, penalties, tolerance) - start
        except np.linalg.LinAlgError:
            return super().solve_lasso(gradient, start, penalties, tolerance)
        return step

    def _solve_by_projection(self, gradient: Array, start: Array, penalties: Array, tolerance: float) -> Array:
        """Return β by a projected Newton method, in which many columns enter or leave in one step."""
        coefficients, may_enter = start.copy(), True
        for iteration in range(_MAX_ITERATIONS_PER_COLUMN * len(start)):
            if self._class_count > 1:
                subtract_class_medians(coefficients.reshape(-1, self._class_count)[1:])
            is_active = (coefficients != 0) | (penalties == 0)
            signs = np.sign(np.where(is_active, coefficients, gradient))
            targets, entering = gradient - penalties * signs, np.zeros(0, int)
            if may_enter:
                # After a full step the active targets are rounding error, which a duplicate of their columns has too.
                margin = max(tolerance, 2 * np.abs(targets[is_active]).max()) if iteration else tolerance
                entering = self._find_entering(np.abs(gradient) - penalties - margin, is_active)
                if iteration and not len(entering):
                    return coefficients
            step = self._compute_direction(targets, signs, is_active, entering, min_collinear_count=min(iteration, 1))
            is_crossing = (penalties > 0) & (signs * (coefficients + step) < 0)
            if not (may_enter := not is_crossing.any()):
                step = self._project_step(step, is_crossing, gradient, coefficients, penalties)
            coefficients += step
            gradient = gradient - self.multiply(step)
        raise np.linalg.LinAlgError("the active set cycles")

    def _find_entering(self, excess: Array, is_active: Array) -> Array:
        """Return the inactive coefficients whose `excess` is positive, the largest first."""
        excess = np.where(is_active, np.inf, excess)
        if self._class_count > 1:  # all classes of a column are collinear, so one stays at 0
            by_column = excess.reshape(-1, self._class_count)
            by_column[np.arange(len(by_column)), by_column.argmin(axis=1)] = 0
        entering = np.flatnonzero(~is_active & (excess > 0))
        # In single precision duplicate columns tie, and the first of them leads.
        return entering[np.argsort(-excess[entering].astype(np.float32), kind="stable")]

    def _compute_direction(
        self, targets: Array, signs: Array, is_active: Array, entering: Array, min_collinear_count: int
    ) -> Array:
        """Return the Newton step of the active columns, and of those `entering` that it moves along their signs.

        While the columns are collinear, `entering` is halved, down to `min_collinear_count`.
        """
        while True:
            is_free = is_active.copy()
            is_free[entering] = True
            step = self._solve(targets, is_free)
            if self.min_pivot < _MIN_PIVOT and len(entering) > min_collinear_count:
                entering = entering[: len(entering) // 2]
            elif (is_consistent := step[entering] * signs[entering] >= 0).all():
                return step
            else:
                entering = entering[is_consistent]

    def _project_step(
        self, step: Array, is_crossing: Array, gradient: Array, coefficients: Array, penalties: Array
    ) -> Array:
        """Return a part of `step` that lowers the objective, with each coefficient that changes sign stopped at 0."""
        lengths = np.where(is_crossing, -coefficients / step, np.inf)  # at which a coefficient is 0
        for length in _PROJECTED_STEP_LENGTHS:
            projected = np.where(lengths <= length, -coefficients, length * step)
            gain = projected @ (gradient - self.multiply(projected) / 2)
            if length > lengths.min() and gain > penalties @ (np.abs(coefficients + projected) - np.abs(coefficients)):
                return projected
        return np.where(lengths == lengths.min(), -coefficients, lengths.min() * step)

    def _solve(self, targets: Array, is_active: Array) -> Array:
        """Solve (H + the ridge penalties) δ = `targets` among the active columns. The rest of δ is 0."""
        from scipy.linalg import cho_solve

        if not np.array_equal(is_active, self._is_active):
            self._factorize(is_active)
        used, scaled = is_active[self._others], self._inverse_diagonal * targets[self._levels]
        reduced_targets = targets[self._others] - scaled @ self._border
        step, other_steps = np.empty(len(targets)), np.zeros(len(used))
        other_steps[used] = cho_solve((self._factor.T, False), reduced_targets[used], check_finite=False)
        step[self._others] = other_steps
        step[self._levels] = scaled - self._inverse_diagonal * (self._border @ other_steps)
        return step

    def _factorize(self, is_active: Array) -> None:
        """Update the Schur complement by the levels that enter or leave, and factor its active part."""
        self._is_active = np.zeros(0, bool)  # in case the factorization fails
        pivots = self._diagonal + self._ridge_penalties[self._levels]
        inverse_diagonal = np.where(is_active[self._levels], 1 / pivots, 0)
        for sign, changes in (
            (-1, inverse_diagonal - self._inverse_diagonal),
            (1, self._inverse_diagonal - inverse_diagonal),
        ):
            if len(changed := np.flatnonzero(changes > 0)):
                scaled = self._border[changed] * np.sqrt(changes[changed, None])
                self._complement += sign * (scaled.T @ scaled)
        self._inverse_diagonal = inverse_diagonal
        used = np.flatnonzero(is_active[self._others])
        block, diagonal = self._complement.take(used, axis=0).take(used, axis=1), self._corner.diagonal()[used]
        block.flat[:: len(used) + 1] += _BLOCK_DAMPING * diagonal
        self._factor = np.linalg.cholesky(block)
        self._is_active, self.min_pivot = is_active, float((self._factor.diagonal() ** 2 / diagonal).min())


def build_quadratic(hessian: Array, is_diagonal: Array, class_count: int) -> DenseQuadratic:
    """Return the faster solver for the size of `hessian`. The arguments are those of `BlockQuadratic`."""
    if len(hessian) <= _MAX_DENSE_SIZE:
        return DenseQuadratic(hessian)
    return BlockQuadratic(hessian, is_diagonal, class_count)
