"""Quadratic discriminant analysis: each class has its own covariance."""

from resample_cli.engine.models.base import ModelSpec, build_grid_per_design
from resample_cli.engine.models.coded_discriminant import fit_qda

MODEL_SPEC = ModelSpec(lambda request: build_grid_per_design("qda", request, fit_qda))
