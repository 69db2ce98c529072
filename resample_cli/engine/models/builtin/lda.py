"""Linear discriminant analysis: the classes share one covariance."""

from resample_cli.engine.models.base import ModelSpec, build_grid_per_design
from resample_cli.engine.models.coded_discriminant import fit_lda

MODEL_SPEC = ModelSpec(lambda request: build_grid_per_design("lda", request, fit_lda))
