"""Objects whose state can be taken and put back, for checkpoints and to undo a failed update."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

type State = dict[str, Any]  # nested, with arrays, numbers and None as leaves


class Stateful:
    """Something that learns, and so is saved in checkpoints and put back if an update fails.

    List the attributes that change in `saved`, which adds to the base classes' lists. Each is a
    number, an array, another `Stateful`, or a list or dict of those. Replace an array rather than
    edit it, since taking the state copies none. For anything else, override `state` and `restore`.

    If `keeps_shapes`, an array must come back with the dtype and shape that it started with.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    keeps_shapes: ClassVar[bool] = True  # kernels trust both, whatever a file may say

    def __init_subclass__(cls) -> None:
        if isinstance(cls.saved, str):
            raise TypeError(f"saved must be a tuple of names, as in ({cls.saved!r},)")
        names = (name for base in reversed(cls.__mro__) for name in vars(base).get("saved", ()))
        cls.saved = tuple(dict.fromkeys(names))

    def stateful_names(self) -> Sequence[str]:
        return self.saved

    def state(self) -> State:
        """A nested dict, with arrays, numbers and None as its leaves."""
        state = {}
        for name in self.stateful_names():
            value = getattr(self, name)
            state[name] = _state_of(value) if isinstance(value, _NESTED) else value
        return state

    def restore(self, state: State) -> None:
        """Go back to a result of `state`."""
        for name in self.stateful_names():
            current = getattr(self, name)
            if holds_parts(current):
                _restore_parts(current, state[name])
            elif self.keeps_shapes:
                setattr(self, name, conforming(name, state[name], current))
            else:
                setattr(self, name, state[name])


_NESTED = (Stateful, list, dict)


def holds_parts(value: object) -> bool:
    """Whether it is a `Stateful`, or a list or dict of them."""
    members = list(value.values()) if isinstance(value, dict) else value
    if isinstance(members, list):
        return bool(members) and all(map(holds_parts, members))
    return isinstance(value, Stateful)


def conforming(name: str, value: Any, example: object) -> Any:
    """`value`, if it is an array like `example`, or a number where that is one."""
    if isinstance(example, np.ndarray):
        if getattr(value, "shape", None) != example.shape or value.dtype != example.dtype:
            raise ValueError(f"{name} should be {example.dtype} of shape {example.shape}")
        return np.asarray(value, order="C")
    if isinstance(example, int | float) and not isinstance(value, int | float | np.number):
        raise ValueError(f"{name} should be a number")
    return value


def _state_of(value: object) -> object:
    if isinstance(value, Stateful):
        return value.state()
    if isinstance(value, dict):
        return {key: _state_of(member) for key, member in value.items()}
    return [_state_of(member) for member in value] if isinstance(value, list) else value


def _restore_parts(parts: Any, state: Any) -> None:
    if isinstance(parts, Stateful):
        return parts.restore(state)
    if len(parts) != len(state):
        raise ValueError(f"{len(state)} parts were saved where there are now {len(parts)}")
    # By position, since a file turns a dict's keys into text.
    pairs = (each.values() if isinstance(each, dict) else each for each in (parts, state))
    for part, saved in zip(*pairs, strict=True):
        _restore_parts(part, saved)
