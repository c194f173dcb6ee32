"""What the formats of observations and of actions share."""

from typing import Any

import numpy as np
from gymnasium import spaces

from fastpg.runtime.arrays import Array

MAX_DISCRETE = 2**24  # discrete values pass through float32, which holds no larger integers

Shape = tuple[int, ...]


def require_within(name: str, array: Array, low: Array | float, high: Array | float) -> None:
    """Refuse anything but whole numbers from `low` to `high`."""
    valid = (array >= low) & (array <= high)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if np.count_nonzero(valid) < valid.size:
        found = array[~valid].flat[0]
        raise ValueError(f"{name} must be whole numbers from {low} to {high}, not {found}")


def require_small(space: spaces.Space[Any], low: Array | float, high: Array | float) -> None:
    """Refuse a discrete space whose values would not survive float32."""
    if max(np.abs(low).max(), np.abs(high).max(), np.max(high - low)) > MAX_DISCRETE:
        raise ValueError(f"{space} has values beyond the limit of {MAX_DISCRETE:,}")


def choices_in(space: spaces.Space[Any]) -> list[range]:
    """For each number of a member, the values that it can take, or none if it is not discrete."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [choices for part in parts for choices in choices_in(part)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        pairs = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [range(start, start + count) for start, count in pairs]
    return [range(0)] * spaces.flatdim(space)
