"""Gymnasium spaces as the flat rows of numbers that kernels read and write."""

import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from fastpg.runtime.arrays import Array, as_array, require_finite

MAX_DISCRETE = 2**24  # discrete values pass through float32, which holds no larger integers
_LARGEST_FLOAT = float(np.finfo(np.float32).max)

Shape = tuple[int, ...]


def _leading_shape(name: str, array: Array, shape: Shape) -> Shape:
    leading = array.shape[: max(array.ndim - len(shape), 0)]
    if leading + shape != array.shape:
        batch = f"(..., {', '.join(map(str, shape))})"
        raise ValueError(f"{name} must have shape {shape} or {batch}, not {array.shape}")
    return leading


def _require_within(name: str, array: Array, low: Any, high: Any) -> None:
    valid = (array >= low) & (array <= high)
    if array.dtype.kind == "f":
        valid &= array == np.floor(array)
    if not valid.all():
        found = array[~valid].flat[0]
        raise ValueError(f"{name} must be whole numbers from {low} to {high}, not {found}")


def _require_small(space: spaces.Space[Any], low: Any, high: Any) -> None:
    if max(np.abs(low).max(), np.abs(high).max(), np.max(high - low)) > MAX_DISCRETE:
        raise ValueError(f"{space} has values beyond the limit of {MAX_DISCRETE:,}")


def _checked_member(space: spaces.Space[Any], value: Any) -> Any:
    """Flattening trusts its input, and would turn a stray value into some other state."""
    if (
        isinstance(space, spaces.Dict)
        and isinstance(value, Mapping)
        and value.keys() >= space.keys()
    ):
        return {key: _checked_member(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple) and isinstance(value, Sized) and len(value) == len(space):
        return tuple(map(_checked_member, space, cast(Any, value)))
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
        _require_within("discrete observations", array, space.start, space.start + count - 1)
        return array.astype(np.int64).reshape(space.shape)
    return array


def _joined(masks: Any) -> Any:
    """Gymnasium gives a MultiDiscrete space's mask as nested tuples, with an array per choice."""
    if isinstance(masks, tuple) and not np.isscalar(masks[0]):
        return np.concatenate([_joined(part) for part in masks], axis=-1)
    return masks


def _label(path: str, key: object, part: spaces.Space[Any]) -> str:
    return f"{path}/{key}:{spaces.flatdim(part)}"


def _dict_entries(space: spaces.Space[Any], path: str = "") -> Iterator[str]:
    """The place and size of every Dict entry at any depth, in the order of flattening."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield _label(path, key, part)
            yield from _dict_entries(part, f"{path}/{key}")
    elif isinstance(space, spaces.Tuple | spaces.OneOf):
        for index, part in enumerate(space.spaces):
            yield from _dict_entries(part, f"{path}/{index}")


def _ordered(space: spaces.Space[Any], order: Sequence[str], path: str = "") -> spaces.Space[Any]:
    """An equal space whose `_dict_entries` are `order`."""
    if isinstance(space, spaces.Dict):
        keys = sorted(space, key=lambda key: order.index(_label(path, key, space[key])))
        return spaces.Dict([(key, _ordered(space[key], order, f"{path}/{key}")) for key in keys])
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        parts = [_ordered(part, order, f"{path}/{k}") for k, part in enumerate(space.spaces)]
        return spaces.Tuple(parts) if isinstance(space, spaces.Tuple) else spaces.OneOf(parts)
    return space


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
            _require_small(space, self.low, self.high)
        elif isinstance(space, spaces.Box | spaces.MultiBinary):
            self.shape = space.shape
        else:
            self.shape = (spaces.flatdim(space),)
        self.structured = not isinstance(space, spaces.Discrete | spaces.Box | spaces.MultiBinary)
        self._plain_shape = None if self.structured or self.states else self.shape
        self.size = math.prod(self.shape)
        if not self.size:
            raise ValueError(f"{space} holds no numbers to observe")
        self.key_order = list(_dict_entries(space))  # equal Dict spaces can differ in this

    def matches(self, other: "ObservationFormat") -> bool:
        """Whether both hold the same features, though perhaps in another order of keys."""
        if self.is_keyed_unlike(other) and sorted(self.key_order) != sorted(other.key_order):
            return False
        return (self.shape, self.low, self.high) == (other.shape, other.low, other.high)

    def is_keyed_unlike(self, other: "ObservationFormat") -> bool:
        """A space without keys, such as a flattened Dict, can only be taken as it comes."""
        return bool(self.key_order and other.key_order) and self.key_order != other.key_order

    def in_key_order(self, order: Sequence[str] | None) -> "ObservationFormat":
        """This format with another's `key_order`, if both have one."""
        if not (order and self.key_order) or order == self.key_order:
            return self
        if sorted(order) != sorted(self.key_order):
            raise ValueError(
                f"the observations should have the keys and sizes {order}, not {self.key_order}"
            )
        return ObservationFormat(_ordered(self.space, order))

    def rearrange(self, rows: Array, source: "ObservationFormat") -> None:
        """Put rows that `source` flattened in this format's order, in place."""
        if self.is_keyed_unlike(source):
            rows[:] = [self.flatten(spaces.unflatten(source.space, row)) for row in rows]

    def flatten(self, observation: Any) -> Any:
        """One observation, as the environment gave it, in the layout of a batch."""
        if type(observation) is np.ndarray and observation.shape == self._plain_shape:
            return observation
        checked = _checked_member(self.space, observation)
        return spaces.flatten(self.space, checked) if self.structured else checked

    def rows(self, observations: Any, dtype: Any = np.float32) -> tuple[Array, Shape]:
        """One observation or an array of them as contiguous rows, and the array's leading shape."""
        if self.structured and not self._is_flat(observations):
            observations = self._flatten_nested(observations)
        array = as_array("observations", observations)
        leading = _leading_shape("observations", array, self.shape)
        if self.states:
            _require_within("observations", array, self.low, self.high)
        return np.ascontiguousarray(array, dtype).reshape(-1, self.size), leading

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
        return (rows.astype(np.int64) if self.states else rows).reshape(leading + self.shape)


class ActionFormat:
    """Actions as int32 rows (Discrete, MultiDiscrete) or float32 rows (Box)."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.discrete = not isinstance(space, spaces.Box)
        self.dtype = np.dtype(np.int32 if self.discrete else np.float32)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            choices = space.n if isinstance(space, spaces.Discrete) else space.nvec
            low = np.ravel(space.start).astype(np.int64)
            high = low + np.ravel(choices).astype(np.int64) - 1
            _require_small(space, low, high)
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            low, high = space.low.ravel(), space.high.ravel()
        else:
            raise ValueError(f"actions must be Discrete, MultiDiscrete or a float Box, not {space}")
        self.low, self.high = self._rounded_inwards(low, high), self._rounded_inwards(high, low)
        self.shape: Shape = space.shape or ()
        self.size = len(low)
        if not self.size:
            raise ValueError(f"{space} holds no actions")
        self.choices = (high - low + 1) if self.discrete else np.zeros(0, np.int64)
        self.options = int(self.choices.sum())

    def _rounded_inwards(self, bound: Array, opposite: Array) -> Array:
        with np.errstate(over="ignore"):
            rounded, towards = bound.astype(self.dtype), opposite.astype(self.dtype)
        if self.discrete:
            return rounded
        outside = np.where(bound < opposite, rounded < bound, rounded > bound)
        return np.where(outside, np.nextafter(rounded, towards), rounded)

    def matches(self, other: "ActionFormat") -> bool:
        return self.shape == other.shape and (
            self.dtype,
            self.low.tolist(),
            self.high.tolist(),
        ) == (
            other.dtype,
            other.low.tolist(),
            other.high.tolist(),
        )

    def rows(self, actions: Any, leading: Shape, dtype: Any = np.float32) -> Array:
        array = as_array("actions", actions)
        if array.shape != leading + self.shape:
            raise ValueError(
                f"actions must have shape {leading + self.shape} to match the observations, "
                f"not {array.shape}"
            )
        array = array.reshape(-1, self.size)
        if self.discrete:
            _require_within("actions", array, self.low.squeeze(), self.high.squeeze())
        else:
            require_finite("actions", array)
        return np.ascontiguousarray(array, self.dtype if self.discrete else dtype)

    def mask_rows(self, masks: Any, leading: Shape) -> Array:
        """Masks as rows of `options` booleans, or as rows of none if there are no masks."""
        if masks is None:
            return np.empty((math.prod(leading), 0), np.bool_)
        if not self.discrete:
            raise ValueError(f"action masks need discrete actions, not {self.space}")
        array = as_array("action masks", _joined(masks) if self.shape else masks)
        if array.shape != (*leading, self.options):
            expected = (*leading, self.options)
            raise ValueError(f"action masks must have shape {expected}, not {array.shape}")
        if array.dtype != np.bool_:
            _require_within("action masks", array, 0, 1)
        return np.ascontiguousarray(array, np.bool_).reshape(-1, self.options)

    def mask_row(self, mask: Any) -> Array:
        """One state's mask as an environment gives it: flat, or with a part for each choice."""
        if self.shape and isinstance(mask, list | np.ndarray) and len(mask):
            mask = mask.ravel() if isinstance(mask, np.ndarray) else tuple(mask)
        return self.mask_rows(mask, ()).ravel()

    def first_valid(self, mask_rows: Array) -> Array:
        """Some action that each row allows."""
        if not self.discrete:
            return np.clip(np.zeros((len(mask_rows), self.size)), self.low, self.high)
        parts = np.split(mask_rows, np.cumsum(self.choices)[:-1], axis=1)
        return np.asarray(self.low + np.stack([part.argmax(axis=1) for part in parts], axis=1))

    def has_dead_end(self, mask_rows: Array) -> bool:
        """Whether some row allows no action at all."""
        if not mask_rows.size:
            return False
        firsts = np.cumsum(self.choices) - self.choices
        return not np.logical_or.reduceat(mask_rows, firsts, axis=1).all()

    def each(self, rows: Array) -> list[Any]:
        """`for_environment` of every row."""
        if self.discrete and not self.shape:
            return rows.ravel().tolist()
        return [self.for_environment(row, ()) for row in rows]

    def for_environment(self, rows: Array, leading: Shape) -> Any:
        """A copy in the space's own type: a bare int for a single Discrete action."""
        if self.discrete and not leading + self.shape:
            return int(rows.item())
        return rows.astype(self.space.dtype).reshape(leading + self.shape)
