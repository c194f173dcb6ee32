"""Questions about a kind: the type that Numba has inferred for a value.

A `by_types` function is given kinds. It asks about them here, and so needs none of Numba's classes.
"""

from numba import types

type Kind = types.Type


def is_none(kind: Kind) -> bool:
    return isinstance(kind, types.NoneType)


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


def holds_reals(kind: Kind) -> bool:
    """A number or a boolean, or an array, list or tuple of them."""
    while isinstance(kind, types.Array | types.List | types.UniTuple):
        kind = kind.dtype
    return is_number(kind) or isinstance(kind, types.Boolean)


def is_writable_words(kind: Kind) -> bool:
    """An array of 64-bit integers that may be written to."""
    return is_array(kind) and kind.mutable and kind.dtype in (types.int64, types.uint64)
