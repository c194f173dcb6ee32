"""Observations as the flat rows of numbers that kernels read."""

import math
from collections.abc import Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import DTypeLike

from fastpg.data.key_order import key_order, orders_differ, reordered
from fastpg.data.spaces import Shape, require_small, require_within
from fastpg.runtime.arrays import Array, as_array

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


class ObservationFormat:
    """A Discrete observation is one number; any other is flattened as Gymnasium does it."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        if not isinstance(space, spaces.Space) or not space.is_np_flattenable:
            raise ValueError(f"observations must be a Gymnasium space of fixed size, not {space}")
        self.space = space
        self.states = 0  # how many, if discrete
        self.low, self.high = -_LARGEST_FLOAT, _LARGEST_FLOAT
        self.shape: Shape
        if isinstance(space, spaces.Discrete):
            self.states, self.shape = int(space.n), ()
            self.low, self.high = int(space.start), int(space.start) + self.states - 1
            require_small(space, self.low, self.high)
        elif isinstance(space, spaces.Box | spaces.MultiBinary):
            self.shape = space.shape
        else:
            self.shape = (spaces.flatdim(space),)
        self.structured = not isinstance(space, spaces.Discrete | spaces.Box | spaces.MultiBinary)
        self._plain_shape = None if self.structured or self.states else self.shape
        self.size = math.prod(self.shape)
        if not self.size:
            raise ValueError(f"{space} holds no numbers to observe")
        self.key_order = key_order(space)

    def matches(self, other: "ObservationFormat") -> bool:
        """Whether both hold the same features, though perhaps in another order of keys."""
        if orders_differ(self.key_order, other.key_order) and sorted(self.key_order) != sorted(
            other.key_order
        ):
            return False
        return (self.shape, self.low, self.high) == (other.shape, other.low, other.high)

    def in_key_order(self, order: Sequence[str] | None) -> "ObservationFormat":
        """This format with another's `key_order`, if both have one."""
        if not orders_differ(self.key_order, order):
            return self
        return ObservationFormat(reordered("observations", self.space, order or ()))

    def rearrange(self, rows: Array, source: "ObservationFormat") -> None:
        """Put rows that `source` flattened in this format's order, in place."""
        if orders_differ(self.key_order, source.key_order):
            rows[:] = [self.flatten(spaces.unflatten(source.space, row)) for row in rows]

    def flatten(self, observation: Any) -> Any:
        """One observation, as the environment gave it, in the layout of a batch."""
        if type(observation) is np.ndarray and observation.shape == self._plain_shape:
            return observation
        checked = _checked_member(self.space, observation)
        return spaces.flatten(self.space, checked) if self.structured else checked

    def rows(self, observations: Any, dtype: DTypeLike = np.float32) -> tuple[Array, Shape]:
        """One observation or an array of them as contiguous rows, and the array's leading shape."""
        if self.structured and not self._is_flat(observations):
            observations = self._flatten_nested(observations)
        array = as_array("observations", observations)
        leading = _leading_shape("observations", array, self.shape)
        if self.states:
            require_within("observations", array, self.low, self.high)
        return np.ascontiguousarray(array, dtype).reshape(-1, self.size), leading

    def unbatched(self, observations: Any) -> Any:
        """A vector environment's dict or tuple of arrays as a list. Anything else is kept."""
        space, part = self.space, observations
        while True:
            if isinstance(space, spaces.Dict) and isinstance(part, Mapping):
                key = next(iter(space))
                space, part = space[key], part.get(key)
            elif isinstance(space, spaces.Tuple) and isinstance(part, tuple) and part:
                space, part = space[0], part[0]
            else:
                break
        if space is self.space or space.shape is None or np.ndim(part) <= len(space.shape):
            return observations
        return list(iterate(batch_space(self.space, len(part)), observations))

    def _is_flat(self, observations: Any) -> bool:
        return isinstance(observations, np.ndarray) and observations.shape[-1:] == self.shape

    def _flatten_nested(self, observations: Any) -> Any:
        if self._is_flat(observations):
            return observations
        if isinstance(self.space, spaces.MultiDiscrete):
            several = np.ndim(observations) > len(self.space.shape)
        else:
            several = isinstance(observations, list) and not np.isscalar(observations[0])
        if several:
            return [self._flatten_nested(observation) for observation in observations]
        return self.flatten(observations)

    def present(self, rows: Array, leading: Shape) -> Array:
        """The inverse of `rows`: observations as a batch holds them."""
        return (rows.astype(np.int64) if self.states else rows).reshape(leading + self.shape)


def _leading_shape(name: str, array: Array, shape: Shape) -> Shape:
    leading = array.shape[: max(array.ndim - len(shape), 0)]
    if leading + shape != array.shape:
        batch = f"(..., {', '.join(map(str, shape))})"
        raise ValueError(f"{name} must have shape {shape} or {batch}, not {array.shape}")
    return leading


def _checked_member(space: spaces.Space[Any], value: Any) -> Any:
    """Flattening trusts its input, and would turn a stray value into some other state."""
    if (
        isinstance(space, spaces.Dict)
        and isinstance(value, Mapping)
        and value.keys() >= space.keys()
    ):
        return {key: _checked_member(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple) and isinstance(value, Sized) and len(value) == len(space):
        return tuple(map(_checked_member, space, cast(Any, value), strict=False))
    if isinstance(space, spaces.Dict | spaces.Tuple):
        raise ValueError(f"{value!r} is not an observation in {space}, nor a list of them")
    if space.shape is None:
        return value
    array = as_array("an observation", value)
    if array.shape != space.shape and array.squeeze().shape != tuple(
        n for n in space.shape if n > 1
    ):
        raise ValueError(f"an observation of shape {array.shape} is not in {space}")
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        require_within("discrete observations", array, space.start, space.start + count - 1)
        return array.astype(np.int64).reshape(space.shape)
    return array
