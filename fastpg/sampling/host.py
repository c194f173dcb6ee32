"""A host that owns the loop: its ids, and checks of what it asks and tells."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastpg.data.spaces import Shape, require_within
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, as_array, require_finite
from fastpg.runtime.state import State
from fastpg.sampling.flights import Flights, Outcome

_KINDS_OF_ID = "each id must be a number, a string, or a tuple of them"


class Host:
    """Gives each id a lane for as long as its episode lasts. A call that raises changes nothing."""

    def __init__(self) -> None:
        self.flights = Flights()
        self._lanes: dict[Hashable, int] = {}
        self._free: list[int] = []
        self._begun = self._just_ended = 0

    def __len__(self) -> int:
        """How many episodes are in flight, with those that the last step ended."""
        return len(self._lanes) + self._just_ended

    def ask(
        self, policy: Policy, observations: Any, ids: Any, mask: Any, key: int, noise_hold: int
    ) -> Any:
        rows, leading = _rows("observations", policy, observations)
        if not (names := _listed(ids, leading)):
            none = np.zeros((0, policy.action_format.size))
            return policy.action_format.for_environment(none, leading)
        masks = policy.action_format.mask_rows(mask, leading)
        new = [name for name in names if name not in self._lanes]
        if new:
            self._begin(new)
        try:
            clipped = self.flights.ask(policy, self._lanes_of(names), rows, masks, key, noise_hold)
        except BaseException:
            self.abandon(new[::-1])
            self._begun -= len(new)
            raise
        return policy.action_format.for_environment(clipped, leading)

    def tell(
        self,
        policy: Policy,
        ids: Any,
        observations: Any,
        numbers: Mapping[str, Any],
        metrics: Mapping[str, Any],
        longest: int,
    ) -> tuple[int, int]:
        """`numbers` are the rewards and the two flags. Returns the counts of steps and of ends."""
        reached, leading = _rows("next_observations", policy, observations)
        names = _listed(ids, leading)
        rewards, terminated, truncated = (_each(k, v, len(names)) for k, v in numbers.items())
        require_finite("rewards", rewards)
        for label, flags in (("terminated", terminated), ("truncated", truncated)):
            require_within(label, flags, 0, 1)
        metrics = {name: _each(name, values, len(names)) for name, values in metrics.items()}
        for name, values in metrics.items():
            require_finite(f"the metric {name!r}", values)
        if not names:
            return 0, 0
        lanes = self._lanes_of(names)
        if not (is_asked := self.flights.is_asked(lanes)).all():
            raise _not_asked(names[int(is_asked.argmin())])
        outcome = Outcome(rewards, reached, terminated != 0, truncated != 0, metrics)
        ended = np.flatnonzero(self.flights.tell(lanes, outcome, longest)).tolist()
        self._free += [self._lanes.pop(names[row]) for row in ended]
        self._just_ended = len(ended)
        return len(names), len(ended)

    def abandon(self, ids: Any) -> None:
        """None stands for all. An id that is not in flight is passed over."""
        is_one = isinstance(ids, tuple) and ids in self._lanes
        given = list(self._lanes) if ids is None else [ids] if is_one else _as_list(ids)
        lanes = [self._lanes.pop(name) for name in given if name in self._lanes]
        self._free += lanes
        if lanes:
            self.flights.abandon(np.array(lanes))

    def state(self) -> State:
        lanes = {"ids": list(self._lanes), "lanes": list(self._lanes.values()), "free": self._free}
        return lanes | {"begun": self._begun, "flights": self.flights.state()}

    def restore(self, state: State) -> None:
        self.flights.restore(state["flights"])
        self._lanes = dict(zip(map(_hashable, state["ids"]), state["lanes"], strict=True))
        self._free, self._begun = list(state["free"]), int(state["begun"])

    def _begin(self, names: Sequence[Hashable]) -> None:
        for name in (name for name in names if not _is_savable(name)):
            raise ValueError(f"{_KINDS_OF_ID}, not {name!r}")
        for name in names:
            self._lanes[name] = self._free.pop() if self._free else len(self._lanes)
        self.flights.begin(self._lanes_of(names), self._begun + np.arange(len(names)))
        self._begun, self._just_ended = self._begun + len(names), 0

    def _lanes_of(self, names: Sequence[Hashable]) -> Array:
        try:
            return np.fromiter(map(self._lanes.__getitem__, names), np.int64, len(names))
        except KeyError as error:
            raise _not_asked(error.args[0]) from None


def _not_asked(name: Hashable) -> ValueError:
    return ValueError(f"the id {name!r} has no action to be told about; ask before each tell_step")


def _rows(label: str, policy: Policy, observations: Any) -> tuple[Array, Shape]:
    layout = policy.observation_format
    if isinstance(observations, list) and not observations:
        observations = np.zeros((0, *layout.shape))
    rows, leading = layout.rows(layout.unbatched(observations))
    if len(leading) > 1:
        raise ValueError(f"{label} must have one row for each id, not {leading} rows")
    require_finite(label, rows)
    return rows, leading


def _each(label: str, values: Any, count: int) -> Array:
    """One number for each row, or one for them all."""
    array = as_array(label, values)
    if array.ndim and array.shape not in ((count,), (count, 1)):
        raise ValueError(f"{label} must have one entry for each of {count} ids, not {array.shape}")
    return np.zeros(count) + array.ravel()


def _as_list(ids: Any) -> list[Any]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]


def _listed(ids: Any, leading: Shape) -> Sequence[Hashable]:
    count = leading[0] if leading else 1
    if ids is None:
        return range(count)
    names = [ids] if isinstance(ids, tuple) and not leading else _as_list(ids)
    if len(names) != count:
        raise ValueError(f"there are {count} rows, but {len(names)} ids")
    try:
        distinct = set(names)
    except TypeError:
        raise ValueError(_KINDS_OF_ID) from None
    if len(distinct) < count:
        raise ValueError("an id may appear only once in a call")
    return names


def _is_savable(name: object) -> bool:
    if isinstance(name, tuple):
        return all(map(_is_savable, name))
    return isinstance(name, int | float | str | np.integer)


def _hashable(name: Any) -> Hashable:
    """A checkpoint turns tuples into lists."""
    return tuple(map(_hashable, name)) if isinstance(name, list) else name
