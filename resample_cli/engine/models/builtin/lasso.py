"""The lasso, which minimizes deviance/2n + λ‖β‖₁ on standardized columns."""

from resample_cli.engine.models.builtin.poisson import check_counts
from resample_cli.engine.models.penalized.path import LeastSquaresPathFit
from resample_cli.engine.models.penalized.solvers.lasso import solve_lasso_path
from resample_cli.engine.models.penalized.spec import build_penalized_model_spec

MODEL_SPEC = build_penalized_model_spec(
    "lasso",
    lambda training_set, penalties: LeastSquaresPathFit(training_set, solve_lasso_path, penalties),
    check_counts,
)
