"""The benchmark jobs, collected from the modules of this package.

Each module lists its HEADLINE, SHAPES and WIDE jobs, and the GENERATORS of any data sets that only they use.
"""

import importlib
import pkgutil

_MODULES = [importlib.import_module(f"jobs.{module.name}") for module in pkgutil.iter_modules(__path__)]

SWEEP_ROW_COUNTS = (400, 100_000, 1_000_000)
HEADLINE = [job for module in _MODULES for job in getattr(module, "HEADLINE", [])]
SHAPES = [job for module in _MODULES for job in getattr(module, "SHAPES", [])]
WIDE = [job for module in _MODULES for job in getattr(module, "WIDE", [])]
GENERATORS = {name: generate for module in _MODULES for name, generate in getattr(module, "GENERATORS", {}).items()}
