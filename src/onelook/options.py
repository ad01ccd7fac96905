"""Settings are frozen dataclasses. Each field is declared once, and drives the checks, the command line and YAML."""

import difflib
import math
import numbers
import os
from collections.abc import Collection, Mapping
from dataclasses import Field, field, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

from onelook.errors import InputError, require

Settings = TypeVar("Settings")


def option(default: Any, help: str, low: float = -math.inf, high: float = math.inf) -> Any:
    """A field with its help text and, for a number, its inclusive range."""
    return field(default=default, metadata={"help": help, "low": low, "high": high})


def kind_of(setting: Field[Any]) -> tuple[Any, tuple[str, ...] | None]:
    """The field's type without `| None`, and its choices if it is a Literal."""
    kind = get_args(setting.type)[0] if type(None) in get_args(setting.type) else setting.type
    return (str, get_args(kind)) if get_origin(kind) is Literal else (kind, None)


def build(group: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Takes the group's own fields from `values`, checked. None asks for the default."""
    own = (setting for setting in fields(group) if values.get(setting.name) is not None)  # type: ignore[arg-type]
    return group(**{setting.name: _checked(setting, values[setting.name]) for setting in own})


def refuse_unknown(values: Collection[str], *groups: Any) -> None:
    known = [setting.name for group in groups for setting in fields(group)]
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = (
                f"Did you mean '{close[0]}'?" if close else f"The settings are: {', '.join(known)}."
            )
            raise InputError(f"There is no setting named '{name}'. {hint}")


def _checked(setting: Field[Any], value: Any) -> Any:
    kind, choices = kind_of(setting)
    name, low, high = setting.name, setting.metadata["low"], setting.metadata["high"]
    if kind is bool:
        require(isinstance(value, bool), f"{name} must be true or false, not {value!r}.")
        return value
    if kind is str:
        if isinstance(value, list | tuple) and all(
            isinstance(part, int) for part in value
        ):  # device=[0, 1]
            value = ",".join(map(str, value))
        require(
            isinstance(value, str | int | os.PathLike),
            f"{name} must be text, not a {type(value).__name__}.",
        )
        require(
            not choices or value in choices,
            f"{name} must be one of {', '.join(choices or ())}, not {value!r}.",
        )
        return str(value)
    require(
        isinstance(value, str | numbers.Real),
        f"{name} must be a number, not a {type(value).__name__}.",
    )
    try:
        number = float(value)  # YAML reads 1e-3 as text
    except (ValueError, OverflowError):
        number = math.nan
    span = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
    require(
        low <= number <= high and math.isfinite(number) and (kind is float or number.is_integer()),
        f"{name} must be a {'whole ' if kind is int else ''}number {span}, not {value!r}.",
    )
    return kind(number)
