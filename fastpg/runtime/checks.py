"""Checks of scalar arguments, with errors that name the argument."""

import difflib
import math
import operator
from collections.abc import Collection
from typing import Any

import numpy as np

from fastpg.runtime import limits

_SMALLEST_CHECKED = 2**26  # bytes; asking what is free costs little beside filling this many


def whole_number(name: str, value: object, *, least: int = 1, most: int = 2**62) -> int:
    """`value` as an int. Floats such as 1e6 pass if they are whole."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ValueError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def real_number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not hasattr(value, "__float__") or np.ndim(value) or isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be a number, not {value!r}")
    return float(value)


def finite_number(name: str, value: object) -> float:
    number = real_number(name, value)
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, not {number}")
    return number


def flag(name: str, value: Any) -> bool:
    if np.ndim(value) or value not in (0, 1):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def fraction(name: str, value: object) -> float:
    number = real_number(name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name} must be in [0, 1], not {number}")
    return number


def positive(name: str, value: object, *, infinite: bool = False) -> float:
    number = real_number(name, value)
    if not number > 0 or (number == math.inf and not infinite):
        raise ValueError(
            f"{name} must be positive{'' if infinite else ' and finite'}, not {number}"
        )
    return number


def non_negative(name: str, value: object, *, infinite: bool = False) -> float:
    number = real_number(name, value)
    if not number >= 0 or (number == math.inf and not infinite):
        raise ValueError(
            f"{name} must be 0 or more{'' if infinite else ', and finite'}, not {number}"
        )
    return number


def widths(name: str, value: Any) -> tuple[int, ...]:
    if np.ndim(value) != 1:
        raise ValueError(f"{name} must list the layers' widths, like (64, 64), not {value!r}")
    return tuple(whole_number(f"each width in {name}", width) for width in value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """The member of `choices` that `value` spells, whatever its case and word separators."""
    spellings = {_plain(known): known for known in choices}
    if isinstance(value, str) and _plain(value) in spellings:
        return spellings[_plain(value)]
    close = difflib.get_close_matches(_plain(str(value)), spellings, n=1)
    advice = f"did you mean {spellings[close[0]]!r}?" if close else f"use {', '.join(choices)}"
    raise ValueError(f"unknown {name} {value!r}; {advice}")


def _plain(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")


def require_memory(what: str, size: float) -> None:
    """Refuse, before allocating, what the operating system would kill the process for."""
    if size >= _SMALLEST_CHECKED and size > (free := limits.free_memory()):
        raise MemoryError(
            f"{what} needs {size / 2**30:,.2f} GiB of memory; {free / 2**30:,.2f} GiB is free"
        )
