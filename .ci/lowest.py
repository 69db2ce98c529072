"""Print each dependency of a plain install, and of every user-facing extra, pinned to its declared lower bound."""

import re
import tomllib
from pathlib import Path

DEVELOPMENT_EXTRAS = {"test", "bench", "lint"}

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = [
    requirements for name, requirements in project["optional-dependencies"].items() if name not in DEVELOPMENT_EXTRAS
]
for requirements in [project["dependencies"], *extras]:
    for requirement in requirements:
        print(re.sub(r">=([\d.]+)(,<[\d.]+)?", r"==\1", requirement))
