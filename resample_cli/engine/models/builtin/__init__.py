"""The registry of built-in models, one module each. A module is imported only when its model is asked for."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from resample_cli.engine.models.base import ModelSpec

NAMES = sorted(file.stem for file in Path(__file__).parent.glob("[!_]*.py"))


def get_model_spec(name: str) -> ModelSpec:
    """Return the `ModelSpec` of the module that `--model` names."""
    spec: ModelSpec = importlib.import_module(f"{__name__}.{name}").MODEL_SPEC
    return spec
