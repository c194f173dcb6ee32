"""A controller's parameters as users give them: listed or named, with or without bounds."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastpg.runtime.arrays import Array, as_array, finite_array
from fastpg.runtime.checks import finite_number, whole_number

type Params = ArrayLike | Mapping[str, float]
type _Pair = Sequence[float | None]
type Bounds = ArrayLike | _Pair | Sequence[_Pair] | Mapping[str, _Pair]


class Parameters(NamedTuple):
    """The starting values and their bounds, as vectors. `names` is empty if they have none."""

    start: Array
    low: Array
    high: Array
    names: tuple[str, ...]

    @classmethod
    def of(cls, params: Params, bounds: Bounds | None, *, most: int) -> Self:
        names: tuple[str, ...] = ()
        if isinstance(params, Mapping):
            names = named_tuple(tuple(params))._fields  # type: ignore[attr-defined]
            params = [finite_number(name, value) for name, value in params.items()]
        start = finite_array("params", np.ravel(as_array("params", params)))
        whole_number("the number of params", start.size, most=most)
        if isinstance(bounds, Mapping):
            for unknown in bounds.keys() - set(names):
                raise ValueError(f"bounds has {unknown!r}, but the params' names are {names}")
            bounds = [bounds.get(name, (None, None)) for name in names]
        return cls(start, *_low_and_high((None, None) if bounds is None else bounds, start), names)

    def vector(self, params: Params) -> Array:
        """Checked values, which may be named if these are."""
        if isinstance(params, Mapping):
            if params.keys() != set(self.names):
                raise ValueError(f"params must have the names {self.names}, not {tuple(params)}")
            params = [params[name] for name in self.names]
        return finite_array("params", params, self.start.shape)

    def named(self, vector: Array) -> dict[str, float]:
        """The values by name, or by "params[i]" if they have no names."""
        names = self.names or [f"params[{index}]" for index in range(len(vector))]
        return dict(zip(names, vector.tolist(), strict=True))


def named_tuple(names: tuple[str, ...]) -> type:
    """The class in which compiled code gets named values."""
    try:
        return collections.namedtuple("Params", names)
    except ValueError as error:
        raise ValueError(f"the params' names must suit `params.name`: {error}") from None


def _low_and_high(bounds: object, params: Array) -> tuple[Array, Array]:
    """Pairs as SciPy takes them, or else all the lows and then all the highs."""
    table = np.array(bounds, np.float64)  # None becomes NaN
    for reading in (table.T,) if table.shape == (2, 2) else (table.T, table):
        if reading.shape in ((2,), (2, params.size)):
            low, high = np.fmax(reading[0], -np.inf + params), np.fmin(reading[1], np.inf + params)
            if ((low <= params) & (params <= high)).all():
                return low, high
    raise ValueError(f"bounds must be one (low, high) around each of {params}, not {bounds!r}")
