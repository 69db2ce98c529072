"""Cross-validation and the bootstrap for a table, in one line. Each command of `resample` is a function here."""

from resample_cli.api.bootstrap import bootstrap
from resample_cli.api.permute import permute
from resample_cli.api.predict import predict
from resample_cli.api.result import Result
from resample_cli.api.score import score
from resample_cli.api.simulate import simulate_alpha, simulate_cv
from resample_cli.api.validation import cv, kfold, loocv, validate
from resample_cli.errors import DataError, ResampleError, UsageError
from resample_cli.version import __version__

__all__ = [
    "DataError",
    "ResampleError",
    "Result",
    "UsageError",
    "__version__",
    "bootstrap",
    "cv",
    "kfold",
    "loocv",
    "permute",
    "predict",
    "score",
    "simulate_alpha",
    "simulate_cv",
    "validate",
]
