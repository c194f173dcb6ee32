"""Objects whose state can be taken and put back, for checkpoints and to undo a failed update."""

from typing import Any, ClassVar, TypeAlias

import numpy as np

State: TypeAlias = dict[str, Any]  # nested, with arrays, numbers and None as leaves


class Stateful:
    """`saved` names the attributes that change. Their arrays are replaced, never edited in place,
    so taking the state copies nothing.
    """

    saved: ClassVar[tuple[str, ...]] = ()

    def state(self) -> State:
        values = ((name, getattr(self, name)) for name in self.saved)
        return {name: v.state() if isinstance(v, Stateful) else v for name, v in values}

    def restore(self, state: State) -> None:
        for name in self.saved:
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
    if example is None:
        return None
    return type(example)(value)
