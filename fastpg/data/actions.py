"""Actions and their masks as the flat rows of numbers that kernels read and write."""

import abc
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from fastpg.data.key_order import key_order, orders_differ, reordered
from fastpg.data.spaces import Shape, require_small, require_within
from fastpg.runtime.arrays import Array, as_array, require_finite


def format_for_actions(space: spaces.Space[Any]) -> "ActionFormat":
    """The format of an action space, if fastpg can act in it."""
    actions: ActionFormat
    if isinstance(space, spaces.Dict | spaces.Tuple) and len(space):
        actions = _Nested(space)
    elif isinstance(space, spaces.Discrete):
        actions = _Choices(space, space.start, space.n)
    elif isinstance(space, spaces.MultiDiscrete):
        actions = _Choices(space, space.start, space.nvec)
    elif isinstance(space, spaces.MultiBinary):
        actions = _Switches(space, np.zeros(space.shape), np.full(space.shape, 2))
    elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        actions = _Amounts(space)
    else:
        raise ValueError(
            "actions must be Discrete, MultiDiscrete, MultiBinary or a float Box, or a Dict or "
            f"Tuple of those, not {space}"
        )
    if not actions.size:
        raise ValueError(f"{space} holds no actions")
    return actions


class ActionFormat(abc.ABC):
    """An action as a row of `size` numbers, and a mask as a row of `options` booleans.

    A row is int32 if all its numbers are `discrete`, and otherwise float32. Each lies from `low` to
    `high`, and has `choices` values, or 0 if it is continuous. A mask has an entry for each value
    of each discrete number. `shape` is that of one action in a batch.
    """

    is_plain = True  # whether it is neither a Dict nor a Tuple

    def __init__(
        self, space: spaces.Space[Any], shape: Shape, low: Array, high: Array, choices: Array
    ) -> None:
        self.space, self.shape, self.key_order = space, shape, key_order(space)
        self.size, self.options, self.discrete = len(low), int(choices.sum()), bool(choices.all())
        self.dtype = np.dtype(np.int32 if self.discrete else np.float32)
        self.low, self.high, self.choices = low.astype(self.dtype), high.astype(self.dtype), choices

    @property
    def parts(self) -> Sequence["ActionFormat"]:
        """The formats of the plain spaces in it, at any depth, in the order of a row."""
        return (self,)

    def matches(self, other: "ActionFormat") -> bool:
        """Whether both hold the same actions, though perhaps in another order of keys."""
        return self is other or self._contents() == other._contents()

    def in_key_order(self, order: Sequence[str] | None) -> "ActionFormat":
        """This format with another's `key_order`, if both have one."""
        if not orders_differ(self.key_order, order):
            return self
        return format_for_actions(reordered("actions", self.space, order or ()))

    @abc.abstractmethod
    def rows(self, actions: Any, leading: Shape, dtype: DTypeLike = np.float32) -> Array:
        """Actions of this leading shape as checked rows, of `dtype` unless they are discrete."""

    def for_environment(self, rows: Array, leading: Shape) -> Any:
        """A copy in the space's own type: a bare int for a single Discrete action."""
        if self.discrete and not leading + self.shape:
            return int(rows.item())
        return rows.astype(self.space.dtype).reshape(leading + self.shape)

    def each(self, rows: Array) -> list[Any]:
        """`for_environment` of every row."""
        if self.discrete and not self.shape:
            return rows.ravel().tolist()
        return [self.for_environment(row, ()) for row in rows]

    def mask_rows(self, masks: Any, leading: Shape) -> Array:
        """Masks as rows of `options` booleans, or as rows of none if there are no masks."""
        if masks is None:
            return np.empty((math.prod(leading), 0), np.bool_)
        if not self.options:
            raise ValueError(f"action masks need discrete actions, not {self.space}")
        array = self._flat_masks(masks, leading)
        if array.shape != (*leading, self.options):
            expected = (*leading, self.options)
            raise ValueError(f"action masks must have shape {expected}, not {array.shape}")
        if array.dtype != np.bool_:
            require_within("action masks", array, 0, 1)
        return np.ascontiguousarray(array, np.bool_).reshape(-1, self.options)

    def mask_row(self, mask: Any) -> Array:
        """One state's mask as an environment gives it: flat, or with a part for each choice."""
        if self.is_plain and self.shape and isinstance(mask, list | np.ndarray) and len(mask):
            mask = mask.ravel() if isinstance(mask, np.ndarray) else tuple(mask)
        return self.mask_rows(mask, ()).ravel()

    def rearranged_mask(self, row: Array, source: "ActionFormat") -> Array:
        """A row of `source`'s masks, in this format's order of keys."""
        return row

    def first_valid(self, mask_rows: Array) -> Array:
        """Some action that each row allows."""
        actions = np.clip(np.zeros((len(mask_rows), self.size)), self.low, self.high)
        for column, allowed in enumerate(np.split(mask_rows, np.cumsum(self.choices)[:-1], axis=1)):
            if allowed.size:
                actions[:, column] = self.low[column] + allowed.argmax(axis=1)
        return np.asarray(actions)

    def dead_ends(self, mask_rows: Array) -> Array:
        """Whether each row allows no action at all."""
        if not mask_rows.size:
            return np.zeros(len(mask_rows), np.bool_)
        firsts = (np.cumsum(self.choices) - self.choices)[self.choices > 0]
        return np.asarray(~np.logical_or.reduceat(mask_rows, firsts, axis=1).all(axis=1))

    def _contents(self) -> object:
        return self.shape, self.dtype, self.low.tolist(), self.high.tolist()

    def _flat_masks(self, masks: Any, leading: Shape) -> Array:
        return as_array("action masks", _joined(masks) if self.shape else masks)

    def _as_rows(self, actions: Any, leading: Shape) -> Array:
        array = as_array("actions", actions)
        if array.shape != leading + self.shape:
            raise ValueError(
                f"actions must have shape {leading + self.shape} to match the observations, "
                f"not {array.shape}"
            )
        return array.reshape(-1, self.size)


class _Choices(ActionFormat):
    """Discrete and MultiDiscrete."""

    def __init__(self, space: spaces.Space[Any], start: Any, count: Any) -> None:
        low, choices = np.ravel(start).astype(np.int64), np.ravel(count).astype(np.int64)
        high = low + choices - 1
        if low.size:
            require_small(space, low, high)
        super().__init__(space, space.shape or (), low, high, choices)

    def rows(self, actions: Any, leading: Shape, dtype: DTypeLike = np.float32) -> Array:
        rows = self._as_rows(actions, leading)
        require_within("actions", rows, self.low.squeeze(), self.high.squeeze())
        return np.ascontiguousarray(rows, self.dtype)


class _Switches(_Choices):
    """MultiBinary."""

    def _flat_masks(self, masks: Any, leading: Shape) -> Array:
        """Gymnasium's mask has one number per switch: 0 or 1 to force it, or 2 to leave it free."""
        array = super()._flat_masks(masks, leading)
        if array.shape not in (leading + self.shape, (*leading, self.size)):
            return array
        if array.dtype == np.bool_:
            raise ValueError(
                f"a mask for {self.space} needs two booleans per switch (may be off, may be on), "
                "or one integer (0 or 1 to force it, 2 to leave it free)"
            )
        require_within("action masks", array, 0, 2)
        return np.stack([array != 1, array != 0], axis=-1).reshape(*leading, self.options)


class _Amounts(ActionFormat):
    """A Box of floats."""

    def __init__(self, space: spaces.Box) -> None:
        low, high = space.low.ravel(), space.high.ravel()
        low, high = _rounded_inwards(low, high), _rounded_inwards(high, low)
        super().__init__(space, space.shape, low, high, np.zeros(len(low), np.int64))

    def rows(self, actions: Any, leading: Shape, dtype: DTypeLike = np.float32) -> Array:
        rows = self._as_rows(actions, leading)
        require_finite("actions", rows)
        return np.ascontiguousarray(rows, dtype)


class _Entry(NamedTuple):
    """One entry of a Dict or Tuple, and its place in a row of actions and in a row of masks."""

    actions: ActionFormat
    columns: slice
    options: slice


class _Nested(ActionFormat):
    """A Dict or a Tuple. A row holds its entries end to end, in the order of the space.

    Several actions or masks may come as flat rows, as one dict or tuple of arrays, or as a list.
    """

    is_plain = False

    def __init__(self, space: "spaces.Dict | spaces.Tuple[Any]") -> None:
        self._is_dict = isinstance(space, spaces.Dict)
        self._entries: dict[Any, _Entry] = {}
        size = options = 0
        for key, entry in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            part = format_for_actions(entry)
            places = slice(size, size + part.size), slice(options, options + part.options)
            self._entries[key] = _Entry(part, *places)
            size, options = size + part.size, options + part.options
        low = np.concatenate([part.low for part in self.parts])
        high = np.concatenate([part.high for part in self.parts])
        super().__init__(space, (size,), low, high, np.concatenate([p.choices for p in self.parts]))

    @property
    def parts(self) -> Sequence[ActionFormat]:
        return [part for entry in self._entries.values() for part in entry.actions.parts]

    def rows(self, actions: Any, leading: Shape, dtype: DTypeLike = np.float32) -> Array:
        if self._is_list(actions, leading):
            _require_length("actions", actions, leading)
            rows = [self.rows(action, leading[1:], dtype) for action in actions]
            return np.concatenate(rows, dtype=self.dtype if self.discrete else dtype)
        if _is_flat(actions):
            flat = self._as_rows(actions, leading)
            values = [
                flat[:, entry.columns].reshape(leading + entry.actions.shape)
                for entry in self._entries.values()
            ]
        else:
            values = self._values("an action", actions, all_needed=True)
        columns = [part.rows(value, leading, dtype) for part, value in self._paired(values)]
        return np.concatenate(columns, axis=1, dtype=self.dtype if self.discrete else dtype)

    def for_environment(self, rows: Array, leading: Shape) -> Any:
        values = {
            key: entry.actions.for_environment(rows[..., entry.columns], leading)
            for key, entry in self._entries.items()
        }
        return values if self._is_dict else tuple(values.values())

    def rearranged_mask(self, row: Array, source: ActionFormat) -> Array:
        if source is self or not isinstance(source, _Nested):
            return row
        theirs = [source._entries[key] for key in self._entries]
        return np.concatenate(
            [
                part.rearranged_mask(row[its.options], its.actions)
                for part, its in self._paired(theirs)
            ]
        )

    def _contents(self) -> object:
        return {key: entry.actions._contents() for key, entry in self._entries.items()}

    def _flat_masks(self, masks: Any, leading: Shape) -> Array:
        if self._is_list(masks, leading):
            _require_length("action masks", masks, leading)
            rows = np.concatenate([_allowed(self, mask, leading[1:]) for mask in masks])
        elif _is_flat(masks):
            return as_array("action masks", masks)
        else:
            values = self._values("a mask", masks, all_needed=False)
            rows = np.hstack([_allowed(part, mask, leading) for part, mask in self._paired(values)])
        return rows.reshape(*leading, self.options)

    def _is_list(self, given: Any, leading: Shape) -> bool:
        """A tuple is never taken for a list where it could be one member of the space."""
        is_objects = isinstance(given, np.ndarray) and given.dtype == object
        is_sequence = isinstance(given, (list, tuple) if self._is_dict else list)
        return bool(leading) and (is_sequence or is_objects) and len(given) > 0

    def _values(self, what: str, given: Any, *, all_needed: bool) -> list[Any]:
        """What a dict or tuple holds for each entry, with None for a key that it leaves out."""
        keys = self._entries.keys()
        if self._is_dict and isinstance(given, Mapping):
            if given.keys() == keys or (given.keys() <= keys and not all_needed):
                return [given.get(key) for key in keys]
            raise ValueError(f"{what} should have the keys {list(keys)}, not {list(given)}")
        if not self._is_dict and isinstance(given, tuple | list) and len(given) == len(keys):
            return list(given)
        raise ValueError(f"{given!r} is not {what} for {self.space}, nor a list of them")

    def _paired(self, values: Sequence[Any]) -> Iterator[tuple[ActionFormat, Any]]:
        return zip((entry.actions for entry in self._entries.values()), values, strict=True)


def _is_flat(given: Any) -> bool:
    """Whether it is an array or a list of numbers, rather than a member of a Dict or Tuple."""
    if isinstance(given, list):
        return all(map(np.isscalar, given))
    return hasattr(given, "__array__")


def _require_length(name: str, given: Sequence[object], leading: Shape) -> None:
    if len(given) != leading[0]:
        raise ValueError(f"there are {leading[0]} observations, but {len(given)} {name}")


def _allowed(actions: ActionFormat, masks: Any, leading: Shape) -> Array:
    """Rows of masks, in which None allows everything."""
    if masks is None:
        return np.ones((math.prod(leading), actions.options), np.bool_)
    return actions.mask_rows(masks, leading) if leading else actions.mask_row(masks)[None]


def _joined(masks: Any) -> Any:
    """Gymnasium gives a MultiDiscrete space's mask as nested tuples, with an array per choice."""
    if isinstance(masks, tuple) and not np.isscalar(masks[0]):
        return np.concatenate([_joined(part) for part in masks], axis=-1)
    return masks


def _rounded_inwards(bound: Array, opposite: Array) -> Array:
    """The nearest float32 that is inside the space."""
    with np.errstate(over="ignore"):
        rounded, towards = bound.astype(np.float32), opposite.astype(np.float32)
    outside = np.where(bound < opposite, rounded < bound, rounded > bound)
    return np.where(outside, np.nextafter(rounded, towards), rounded)
