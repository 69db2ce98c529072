"""Declare an option once, for the Python function, its docstring and the command line.

An option is a dataclass field with a parser. A parser takes a Python value or a command-line string, and the flag to
name in an error; it returns the validated value or raises a `UsageError`.
"""

import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, dataclass_transform

from resample_cli import limits
from resample_cli.errors import UsageError, format_list, quote

Strings: TypeAlias = str | Iterable[str] | None
OptionalPath: TypeAlias = str | os.PathLike[str] | None
ValueParser: TypeAlias = Callable[[Any, str], Any]  # (raw value, flag) -> validated value

_PANELS = [
    "Model",
    "New rows",
    "Population",
    "Samples",
    "Splits",
    "Dependent rows",
    "Interval",
    "Random",
    "Reading",
    "Output",
]


class OptionSpec(NamedTuple):
    """An option's help text, parser and aliases, stored in the metadata of its dataclass field."""

    panel: str  # the section of --help that lists it
    help: str  # empty for a hidden option, which is accepted only to explain why it doesn't apply
    metavar: str  # empty for a boolean flag
    parse: ValueParser
    default_text: str
    aliases: tuple[str, ...]

    @property
    def description(self) -> str:
        """The help text, followed by the default."""
        return f"{self.help} Default: {self.default_text}." if self.help and self.default_text else self.help


def declare_option(
    panel: str, help: str, metavar: str, parse: ValueParser, *aliases: str, default: Any = None, default_help: str = ""
) -> Any:
    """Return the dataclass field of an option.

    `default_help` describes a default that depends on the data or on other options.
    """
    default_text = default_help or ("" if default is None or default is False else str(default))
    return field(default=default, metadata={"option": OptionSpec(panel, help, metavar, parse, default_text, aliases)})


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
@dataclass(init=False, repr=False, eq=False)
class Options:
    """A group of options, parsed on construction. Each subclass is a dataclass; None means an omitted option."""

    def __init_subclass__(cls) -> None:
        # `dataclass` would compile an __init__ and a docstring for each class, which slows start-up.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(kw_only=True, init=False, repr=False, eq=False)(cls)

    def __init__(self, **values: Any) -> None:
        for option_field in fields(self):
            value = values.get(option_field.name)
            if "option" in option_field.metadata:
                parse = option_field.metadata["option"].parse
                value = option_field.default if value is None else parse(value, format_flag(option_field.name))
            setattr(self, option_field.name, value)


def get_option_specs(options_class: type[Options]) -> dict[str, OptionSpec]:
    """Return the spec of each option by its keyword, in the order of the help panels."""
    specs = {entry.name: entry.metadata["option"] for entry in fields(options_class) if "option" in entry.metadata}
    return dict(sorted(specs.items(), key=lambda item: _PANELS.index(item[1].panel)))


def format_flag(keyword: str) -> str:
    """Return the flag of a keyword: `fold_column` becomes `--fold-column`."""
    return "--" + keyword.replace("_", "-")


def reject_if(condition: object, message: str) -> None:
    """Raise a `UsageError` with `message` if `condition` is truthy."""
    if condition:
        raise UsageError(message)


def make_value_error(flag: str, value: object, remedy: str) -> UsageError:
    """Return the error for an invalid `value` of `flag`."""
    return UsageError(f"{flag} can't be {quote(str(value))}. {remedy}")


def make_choice_error(flag: str, name: object, choices: Collection[str]) -> UsageError:
    """Return the error for a `name` that isn't one of `choices`."""
    return make_value_error(flag, name, f"Choose from {format_list(choices, 20)}.")


def parse_any(value: Any, flag: str) -> Any:
    """Return `value` unchanged, for an option that is validated where it is used."""
    return value


def parse_bool(value: Any, flag: str) -> bool:
    """Accept only True or False."""
    if not isinstance(value, bool):
        raise make_value_error(flag, value, "Give True or False.")
    return value


def parse_string(value: Any, flag: str) -> str:
    """Return a non-empty string or a number as a string."""
    if not isinstance(value, str | Real):
        raise UsageError(f"{flag} takes one name, not a {type(value).__name__}.")
    # An unset shell variable expands to an empty string, which must not be taken for an omitted option.
    reject_if(value == "", f"{flag} is empty. Give it a value, or leave it out.")
    return str(value)


def parse_list(value: Any, flag: str) -> list[Any]:
    """Return a single value or a collection as a list. On the command line, the option may be repeated.

    A string, a mapping and an estimator each count as a single value, although they may be iterable.
    """
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping) and not hasattr(value, "fit")
    return list(value) if is_collection else [value]


def parse_strings(value: Any, flag: str) -> list[str]:
    """Return a list of strings. Commas aren't split here, since a column name may contain one."""
    items = parse_list(value, flag)
    reject_if(
        hasattr(value, "to_frame") and value.name is not None, f"{flag} takes names of columns, not their values."
    )
    return [item if isinstance(item, str) else parse_string(item, flag) for item in items]


def to_list(value: Any) -> list[Any]:
    """Return the parsed value of a list option, or an empty list if the option was omitted."""
    return list(value or ())


def split_at_commas(value: Any) -> list[Any]:
    """Return the distinct items of a list option, with each string split at its commas."""
    items: list[Any] = []
    for entry in to_list(value):
        for item in map(str.strip, entry.split(",")) if isinstance(entry, str) else [entry]:
            if not any(item is earlier or (isinstance(item, str) and item == earlier) for earlier in items):
                items.append(item)
    return items


def parse_path(value: Any, flag: str) -> Path:
    """Return a non-empty string or path-like object as a `Path`."""
    if not isinstance(value, str | os.PathLike):
        raise make_value_error(flag, value, "Give a file name.")
    return Path(parse_string(os.fspath(value), flag))


def parse_float(value: Any, flag: str) -> float:
    """Return `value` as a finite float."""
    try:
        if math.isfinite(number := float(value)) and not isinstance(value, bool):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise make_value_error(flag, value, "Give a number.")


def make_proportion_parser(example: float) -> ValueParser:
    """Return a parser of a number strictly between 0 and 1. Its error suggests `example`."""

    def parse(value: Any, flag: str) -> float:
        if not 0 < (proportion := parse_float(value, flag)) < 1 - 1e-9:
            raise make_value_error(flag, value, f"Give a proportion between 0 and 1, such as {example}.")
        return proportion

    return parse


def make_integer_parser(minimum: int, limit: int | None = None) -> ValueParser:
    """Return a parser of an integer from `minimum` to `limit`. It also accepts `10_000` and `5.0`."""

    def parse(value: Any, flag: str) -> int:
        is_integer_string = isinstance(value, str) and re.fullmatch(r"\s*[-+]?[0-9][0-9_]{0,99}(?<!_)(\.0*)?\s*", value)
        is_integral = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
        if isinstance(value, bool) or not (is_integer_string or is_integral):
            raise make_value_error(flag, value, "Give an integer.")
        integer = int(value.partition(".")[0].replace("_", "") if is_integer_string else value)
        reject_if(integer < minimum, f"{flag} must be at least {minimum}.")
        limits.check_limit(integer, integer if limit is None else limit, flag, "Lower it.", UsageError)
        return integer

    return parse


def make_integer_list_parser(minimum: int, limit: int) -> ValueParser:
    """Return a parser of integers, or of a string such as `0..3,7`. It keeps their order and drops duplicates."""

    def parse(value: Any, flag: str) -> list[int]:
        numbers: dict[int, None] = {}
        remedy = f"Give integers from {minimum} up, such as 3, 1..10 or 1,2,5."
        parts = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
        for part in parts:
            match = re.fullmatch(r"\s*([0-9]{1,100})\s*(?:\.\.\s*([0-9]{1,100})\s*)?", str(part))
            first, last = (int(match[1]), int(match[2] or match[1])) if match else (-1, -1)
            if not minimum <= first <= last:
                raise make_value_error(flag, value, remedy)
            limits.check_limit(last, limit, flag, "Lower it.", UsageError)
            numbers |= dict.fromkeys(range(first, last + 1))
        if not numbers:
            raise make_value_error(flag, value, remedy)
        return list(numbers)

    return parse


def make_choice_parser(*names: str) -> ValueParser:
    """Return a case-insensitive parser of one of `names`."""

    def parse(value: Any, flag: str) -> str:
        if (name := str(value).strip().lower()) not in names:
            raise make_choice_error(flag, value, names)
        return name

    return parse
