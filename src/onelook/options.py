"""Settings as frozen dataclasses.

Each field is declared once. That gives it its checks, its command-line flag, its line in a YAML
file, and its typed keyword in Python.
"""

import difflib
import inspect
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import Field, dataclass, field, fields
from types import UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    Union,
    cast,
    get_args,
    get_origin,
)

from onelook.errors import InputError, require

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

PathLike = str | os.PathLike[str]
Device = str | int | list[int] | tuple[int, ...]  # "cpu", 0, "0,1" or [0, 1]
TaskName = Literal["detect", "segment", "pose", "obb"]
DEFAULT_IMGSZ = 640


def option(default: object, help: str, low: float = -math.inf, high: float = math.inf) -> Any:
    """Declare a setting, with its help text and, for a number, its inclusive range."""
    return field(default=default, metadata={"help": help, "low": low, "high": high})


@dataclass(frozen=True)
class Option:
    """One declared setting, as the command line and the checks see it."""

    name: str
    type: type  # bool, int, float, str, or list for a list of texts
    default: object
    help: str
    low: float
    high: float
    choices: tuple[str, ...] | None


def options_of(settings_class: type["DataclassInstance"]) -> list[Option]:
    """List the fields that were declared with `option`."""
    return [_describe(entry) for entry in fields(settings_class) if entry.metadata]


def _describe(entry: Field[object]) -> Option:
    annotation: Any = entry.type
    if get_origin(annotation) in (Union, UnionType):
        # The first member is the stored type. Others are converted to it.
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is list:
        annotation = list
    if get_origin(annotation) is Literal:
        return Option(
            entry.name, str, entry.default, choices=get_args(annotation), **entry.metadata
        )
    return Option(entry.name, annotation, entry.default, choices=None, **entry.metadata)


def build[Settings: "DataclassInstance"](
    settings_class: type[Settings], values: Mapping[str, object]
) -> Settings:
    """Make settings from the entries of `values` that the class has. None asks for the default."""
    names = {entry.name for entry in fields(settings_class)}
    given = {name: value for name, value in values.items() if name in names and value is not None}
    for declared in options_of(settings_class):
        if declared.name in given:
            given[declared.name] = _converted(declared, given[declared.name])
    return settings_class(**given)


def refuse_unknown(names: Collection[str], *settings_classes: type["DataclassInstance"]) -> None:
    """Raise for a name that none of the classes has, and suggest the nearest."""
    known = [entry.name for cls in settings_classes for entry in fields(cls)]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"They are: {', '.join(known)}."
            raise InputError(f"There is no setting named '{name}'. {hint}")


def _converted(declared: Option, value: object) -> object:
    """Check a value, and convert it to the option's type."""
    if declared.type is bool:
        require(isinstance(value, bool), f"{declared.name} must be true or false, not {value!r}.")
        return value
    if declared.type is str:
        return _as_text(declared, value)
    if declared.type is list:
        return _as_texts(declared, value)
    return _as_number(declared, value)


def _as_texts(declared: Option, value: object) -> list[str]:
    """Take a list, a single entry, or a mapping, whose entries become `key=value`."""
    if isinstance(value, Mapping):
        value = [f"{key}={entry}" for key, entry in value.items()]
    entries = value if isinstance(value, list | tuple | set) else [value]
    are_texts = all(isinstance(entry, str | numbers.Integral) for entry in entries)
    require(are_texts and entries, f"{declared.name} must be a list of names.")
    return [str(entry) for entry in entries]


def _as_text(declared: Option, value: object) -> str:
    if isinstance(value, list | tuple) and all(isinstance(part, int) for part in value):
        value = ",".join(map(str, value))  # device=[0, 1]
    if not isinstance(value, str | int | os.PathLike):
        raise InputError(f"{declared.name} must be text, not a {type(value).__name__}.")
    if declared.choices and value not in declared.choices:
        choices = ", ".join(declared.choices)
        raise InputError(f"{declared.name} must be one of {choices}, not {value!r}.")
    return str(value)


def _as_number(declared: Option, value: object) -> int | float:
    if not isinstance(value, str | numbers.Real):  # YAML reads 1e-3 as text
        raise InputError(f"{declared.name} must be a number, not a {type(value).__name__}.")
    try:
        number = float(value)
    except (ValueError, OverflowError):
        number = math.nan

    is_in_range = math.isfinite(number) and declared.low <= number <= declared.high
    if is_in_range and declared.type is float:
        return number
    if is_in_range and number.is_integer():
        return int(number)

    kind = "a whole number" if declared.type is int else "a number"
    if declared.high < math.inf:
        span = f"from {declared.low:g} to {declared.high:g}"
    else:
        span = f"of at least {declared.low:g}"
    raise InputError(f"{declared.name} must be {kind} {span}, not {value!r}.")


def takes_fields_of[**Arguments, Result](
    declaration: Callable[Arguments, object],
) -> Callable[[Callable[..., Result]], Callable[Arguments, Result]]:
    """Give a function that takes `**keywords` the signature of a dataclass.

    Editors then complete the fields, and type checkers check them. The function itself is not
    changed: it sees only the keywords that the caller gave, and passes them to `build`.
    """

    def decorate(function: Callable[..., Result]) -> Callable[Arguments, Result]:
        parameters = inspect.signature(declaration).parameters.values()
        _set_parameters(function, list(parameters))
        return cast(Callable[Arguments, Result], function)

    return decorate


def init_takes_fields_of[**Arguments, Instance](
    declaration: Callable[Arguments, object],
) -> Callable[
    [Callable[Concatenate[Instance, ...], None]], Callable[Concatenate[Instance, Arguments], None]
]:
    """Do the same as `takes_fields_of` for an `__init__` method."""

    def decorate(
        method: Callable[Concatenate[Instance, ...], None],
    ) -> Callable[Concatenate[Instance, Arguments], None]:
        self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = inspect.signature(declaration).parameters.values()
        _set_parameters(method, [self, *parameters])
        return cast(Callable[Concatenate[Instance, Arguments], None], method)

    return decorate


def _set_parameters(function: Callable[..., object], parameters: list[inspect.Parameter]) -> None:
    """Make `help` and notebooks show these parameters."""
    signature = inspect.signature(function).replace(parameters=parameters)
    function.__signature__ = signature  # type: ignore[attr-defined]
