"""Questions about a kind: the type that Numba has inferred for a value.

A `by_types` function is given kinds. It asks about them here, and so needs none of Numba's classes.
"""

from typing import Any

import numpy as np
from numba import types

type Kind = types.Type


def is_none(kind: Kind) -> bool:
    return isinstance(kind, types.NoneType) or kind == types.Omitted(None)


def may_be_none(kind: Kind) -> bool:
    """Whether only run time will tell if the value is None."""
    return isinstance(kind, types.Optional)


def is_array(kind: Kind) -> bool:
    return isinstance(kind, types.Array)


def is_number(kind: Kind) -> bool:
    """An integer or a float. Booleans are neither."""
    return isinstance(kind, types.Integer | types.Float)


def is_boxed_number(kind: Kind) -> bool:
    """An array with no axes, of an integer or a float."""
    return is_array(kind) and kind.ndim == 0 and is_number(kind.dtype)


def is_in_fortran_order(kind: Kind) -> bool:
    return is_array(kind) and kind.layout == "F" and kind.ndim > 1


def holds_reals(kind: Kind) -> bool:
    """A number or a boolean, or an array, list or tuple of them."""
    return is_number(_element(kind)) or isinstance(_element(kind), types.Boolean)


def is_one_real(kind: Kind) -> bool:
    return holds_reals(kind) and (kind == _element(kind) or (is_array(kind) and kind.ndim == 0))


def dtype_of(kind: Kind) -> np.dtype[Any]:
    """Of the reals that it holds. Anything else counts as float64."""
    return np.dtype(types.unliteral(_element(kind)).name if holds_reals(kind) else float)


def is_writable_words(kind: Kind) -> bool:
    """An array of 64-bit integers that may be written to."""
    return is_array(kind) and kind.mutable and kind.dtype in (types.int64, types.uint64)


def _element(kind: Kind) -> Kind:
    while isinstance(kind, types.Array | types.List | types.UniTuple):
        kind = kind.dtype
    return kind
