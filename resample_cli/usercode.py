"""Load a user-defined model or statistic, given as a Python object or as FILE.py:NAME."""

import importlib.util
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from resample_cli.errors import DataError, UsageError, format_list, quote
from resample_cli.locks import ForkSafeLock

_isolation_lock = ForkSafeLock()  # `isolate_user_code` changes process-wide state


class UserCode(NamedTuple):
    """A user-defined object, with its origin."""

    spec: str  # FILE.py:NAME, or the object's name
    path: Path | None  # None if the object was passed from Python
    value: Any = None

    def describe_error(self, error: BaseException) -> str:
        """Format `error` on one line, with the last line of the user's file in its traceback."""
        import traceback

        frames = traceback.extract_tb(error.__traceback__)
        line_numbers = [frame.lineno for frame in frames if frame.filename == str(self.path)]
        location = f" ({self.path.name}, line {line_numbers[-1]})" if self.path and line_numbers else ""
        return f"{type(error).__name__}: {' '.join(str(error).split())}{location}"


def parse_code_path(spec: object) -> Path | None:
    """Return the file's path if `spec` has the form FILE.py:NAME, and otherwise None."""
    file, _, name = spec.rpartition(":") if isinstance(spec, str) else ("", "", "")
    return Path(file) if file.endswith(".py") and name else None


def expand_named_objects(items: Iterable[Any]) -> list[Any]:
    """Return `items` with each mapping replaced by a `UserCode` for each of its entries, named by the key."""
    expanded: list[Any] = []
    for item in items:
        if not isinstance(item, Mapping):
            expanded.append(item)
            continue
        for name, value in item.items():
            if isinstance(value, str):
                raise UsageError(f"A mapping names objects, and {quote(value)} is a string. Put it beside the mapping.")
            expanded.append(UserCode(str(name), None, value))
    return expanded


def is_user_code(item: object) -> bool:
    """Return whether a model or statistic is user-defined, as opposed to the name of a built-in one."""
    return not isinstance(item, str) or parse_code_path(item) is not None


@contextmanager
def isolate_user_code(items: Iterable[object], seed: int) -> Iterator[None]:
    """Prepare the process for the user-defined models or statistics among `items`, and restore it afterwards.

    It seeds the global generators of `random` and numpy, so that a rerun is reproducible, and appends each file's
    directory to `sys.path`, as running the file as a script would.
    """
    user_items = list(filter(is_user_code, items))
    if not user_items:
        yield
        return
    paths = [path.resolve() for path in map(parse_code_path, user_items) if path]
    with _isolation_lock.hold():
        python_state, numpy_state = random.getstate(), np.random.get_state()
        previous_modules = set(sys.modules)
        random.seed(seed)
        np.random.seed(seed)
        sys.path += [str(path.parent) for path in paths]
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            for path in paths:
                sys.path.remove(str(path.parent))
            for name in set(sys.modules) - previous_modules:
                if getattr(sys.modules[name], "__file__", None) in set(map(str, paths)):
                    del sys.modules[name]


def load_user_code(items: Iterable[object]) -> list[UserCode]:
    """Load each object or FILE.py:NAME, inside `isolate_user_code`. Objects with the same name are numbered."""
    loaded: list[UserCode] = []
    for item in items:
        if isinstance(item, str):
            loaded.append(_load_from_file(item))
            continue
        if isinstance(item, UserCode):
            if any(code.spec == item.spec for code in loaded):
                raise UsageError(f"Two objects are named {quote(item.spec)}. Rename one of them.")
            loaded.append(item)
            continue
        name = spec = getattr(item, "__name__", type(item).__name__)
        while any(code.spec == spec for code in loaded):
            spec = f"{name} {sum(code.spec.startswith(name) for code in loaded) + 1}"
        loaded.append(UserCode(spec, None, item))
    return loaded


def _load_from_file(spec: str) -> UserCode:
    file, _, name = spec.rpartition(":")
    path = Path(file).resolve()
    code = UserCode(spec, path)
    if not path.is_file():
        raise DataError(f"There is no Python file {quote(file, 200)}. Check the path.")
    try:
        module = _import_file(path)
    except (Exception, SystemExit) as error:
        raise DataError(f"{file} failed to load: {code.describe_error(error)}") from None
    if not hasattr(module, name):
        public_names = format_list(attribute for attribute in vars(module) if not attribute.startswith("_"))
        raise DataError(f"{file} defines no {quote(name)}. It defines {public_names or 'nothing'}.")
    return code._replace(value=getattr(module, name))


def _import_file(path: Path) -> ModuleType:
    """Import `path` under its own name, so that spawned processes can import it, unless another module has that."""
    importlib.invalidate_caches()
    existing_spec = importlib.util.find_spec(path.stem) if "." not in path.stem else None
    if existing_spec and existing_spec.origin and Path(existing_spec.origin).resolve() == path:
        name = path.stem
    else:
        name = f"_resample_user_{abs(hash(path))}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
