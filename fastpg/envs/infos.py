"""Metrics from the `info` dicts of Python environments."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

_PATIENCE = 1000  # steps


class InfoMetrics:
    """Keeps each slot's latest in `rows`. A key that an `info` lacks counts as 0 at that step."""

    def __init__(self, simulator: str, names: Sequence[str], slots: int) -> None:
        self.names, self.rows = names, np.zeros((slots, len(names)))
        self._simulator, self._unseen = simulator, set(names)
        self._steps = 0
        self._offered: set[object] = set()

    def read(self, slot: int, get: Callable[[str], Any], keys: Iterable[object]) -> None:
        if self._unseen:
            self._offered.update(keys)
            self._steps += 1
        for column, name in enumerate(self.names):
            if (value := get(name)) is not None:
                self._unseen.discard(name)
            try:
                self.rows[slot, column] = 0 if value is None else np.asarray(value, float).item()
            except TypeError, ValueError:
                raise ValueError(f"the metric {name!r} must be one number, not {value!r}") from None

    def warn_of_unseen(self) -> None:
        """It may be a rare event, or a slip of the pen."""
        offered = sorted(map(str, self._offered))
        for name in sorted(self._unseen):
            close = difflib.get_close_matches(name, offered, n=1)
            if close or self._steps >= _PATIENCE:
                self._unseen.remove(name)
                advice = f"did you mean {close[0]!r}?" if close else f"its keys are {offered}"
                where = f"no info of {self._simulator} has held {name!r} yet"
                warnings.warn(f"{where}, so it counts as 0; {advice}", stacklevel=2)
