"""A simulator's named state and named parameters, and how they lie in memory."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastpg.data.parameters import named_tuple
from fastpg.runtime.arrays import Array, as_array, require_finite
from fastpg.runtime.checks import choice

WORD = 8  # bytes
_WIDENED: dict[str, DTypeLike] = {"b": np.bool_, "i": np.int64, "u": np.int64, "f": np.float64}


def state_dtype(state: DTypeLike) -> np.dtype[Any]:
    """The same fields, aligned and padded to whole words."""
    advice = 'state must be a dtype with fields, as in [("day", "i8"), ("position", "f8", 3)]'
    try:
        given: np.dtype[Any] = np.dtype(state)
    except TypeError:
        raise ValueError(f"{advice}, not {state!r}") from None
    if not given.names:
        raise ValueError(f"{advice}; for a flat vector, give state_size")
    for name in given.names:
        base = given[name].base
        if base.kind not in "biuf" or base.char in "eg" or not given[name].itemsize:
            raise ValueError(f"the state's {name!r} must hold numbers or flags, not {given[name]}")
    formats = [(given[name].base.newbyteorder("="), given[name].shape) for name in given.names]
    fields: Any = {"names": given.names, "formats": formats}
    size = np.dtype(fields, align=True).itemsize
    padded: np.dtype[Any] = np.dtype(fields | {"itemsize": size + -size % WORD}, align=True)
    return padded


class NamedParams(Mapping[str, Any]):
    """Numbers and tables by name. Assign to one between calls, and nothing is compiled again.

    Each keeps its kind (flag, whole or real) and its number of axes. In `words`, a number takes one
    word, and a table takes its address and then its shape.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._kind = named_tuple(tuple(values))
        arrays = {name: as_array(f"params[{name!r}]", value) for name, value in values.items()}
        self._values: dict[str, Array] = {
            k: v.astype(_WIDENED[v.dtype.kind], "C") for k, v in arrays.items()
        }
        self.words = np.zeros(sum(1 + array.ndim for array in arrays.values()))
        self.update(self._values)

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        return value if value.ndim else value.item()

    def __setitem__(self, name: str, value: object) -> None:
        self.update({name: value})

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return NamedParams, (self._values,)

    def update(self, values: Mapping[str, Any]) -> None:
        """Replace several at once. They are copied, and one bad value refuses them all."""
        names = [choice("parameter", name, self._values) for name in values]
        self._values = self._values | {
            name: self._checked(name, value)
            for name, value in zip(names, values.values(), strict=True)
        }
        words = [word for value in self._values.values() for word in _words_of(value)]
        self.words.view(np.int64)[:] = words

    def example(self) -> tuple[object, ...]:
        """A named tuple of the types that compiled code is given, with none of the values."""
        blanks = [np.zeros((1,) * each.ndim, each.dtype) for each in self._values.values()]
        for blank in blanks:
            blank.flags.writeable = False
        return self._kind(*[each if each.ndim else each.item() for each in blanks])  # type: ignore[no-any-return]

    def _checked(self, name: str, value: object) -> Array:
        label, old = f"params[{name!r}]", self._values[name]
        given = as_array(label, value)
        if given.ndim != old.ndim:
            raise ValueError(f"{label} must have {old.ndim} axes, not the shape {given.shape}")
        require_finite(label, np.where(np.isinf(given) & (old.dtype.kind == "f"), 0, given))
        kept = given.astype(old.dtype, "C")
        if old.dtype.kind != "f" and (kept != given).any():
            raise ValueError(
                f"{label} was compiled as {old.dtype}, which cannot hold that; "
                "give it as a float when you make the environment"
            )
        return kept


def _words_of(value: Array) -> list[int]:
    if value.ndim:
        return [value.ctypes.data, *value.shape]
    return [int(value.view(np.int64) if value.dtype.kind == "f" else value)]
