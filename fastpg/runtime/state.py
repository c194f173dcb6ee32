"""Objects whose state can be taken and put back, for checkpoints and to undo a failed update."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

State: TypeAlias = dict[str, Any]  # nested, with arrays, numbers and None as leaves


class Stateful:
    """Something that learns, and so is saved in checkpoints and put back if an update fails.

    List the attributes that change in `saved`. Each is a number, an array whose shape stays the
    same, or another `Stateful`. Replace an array rather than edit it, since taking the state copies
    nothing. For anything else, override `state` and `restore`.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def stateful_names(self) -> Sequence[str]:
        return self.saved

    def state(self) -> State:
        """A nested dict, with arrays, numbers and None as its leaves."""
        state = {}
        for name in self.stateful_names():
            value = getattr(self, name)
            state[name] = value.state() if isinstance(value, Stateful) else value
        return state

    def restore(self, state: State) -> None:
        """Go back to a result of `state`."""
        for name in self.stateful_names():
            current = getattr(self, name)
            if isinstance(current, Stateful):
                current.restore(state[name])
            else:
                setattr(self, name, conforming(name, state[name], current))


def conforming(name: str, value: Any, example: Any) -> Any:
    """`value`, if it has the type and shape of `example`. Kernels trust both."""
    if isinstance(example, np.ndarray):
        if getattr(value, "shape", None) != example.shape or value.dtype != example.dtype:
            raise ValueError(f"{name} should be {example.dtype} of shape {example.shape}")
        return np.asarray(value, order="C")
    if isinstance(example, int | float):
        # A number that starts as 0 may well go on as 0.5.
        return value if isinstance(value, int | float) else type(example)(value)
    return value
