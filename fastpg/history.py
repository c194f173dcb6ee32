"""The record of a training run."""

import array
import math

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State, Stateful

COLUMNS = ("steps", "episodes", "returns", "reward_per_step", "entropy", "kl", "ess", "time")


class History(Stateful):
    """One row per batch; each column is an attribute. What an algorithm does not measure is NaN.

    steps, episodes   totals so far
    returns           mean return of the batch's episodes, or the previous row's if none ended
    reward_per_step   the batch's mean reward, which is the score of a task that never ends
    entropy           of the policy that collected the batch, estimated as -mean(log_probs)
    kl                how far the update moved the policy, per step
    ess               effective number of episodes behind an importance-sampled update
    time              seconds spent learning so far
    """

    def __init__(self) -> None:
        self._values = array.array("d")

    def __len__(self) -> int:
        return len(self._values) // len(COLUMNS)

    def __repr__(self) -> str:
        latest = ", ".join(f"{k}={v:.6g}" for k, v in self.latest.items() if not math.isnan(v))
        return f"<History of {len(self)} batches; {latest}>"

    def __getattr__(self, name: str) -> Array:
        if name not in COLUMNS:
            raise AttributeError(f"History has no column {name!r}; it has {', '.join(COLUMNS)}")
        column = np.array(self._values[COLUMNS.index(name) :: len(COLUMNS)])
        return column.astype(np.int64) if name in ("steps", "episodes") else column

    @property
    def latest(self) -> dict[str, float]:
        row = self._values[-len(COLUMNS) :] or [math.nan] * len(COLUMNS)
        return dict(zip(COLUMNS, row, strict=True))

    def append(self, **row: float) -> None:
        self._values.extend([row.get(name, math.nan) for name in COLUMNS])

    def state(self) -> State:
        return {"rows": np.array(self._values).reshape(-1, len(COLUMNS))}

    def restore(self, state: State) -> None:
        rows = np.asarray(state["rows"], np.float64).reshape(-1, len(COLUMNS))
        self._values = array.array("d", rows.tobytes())
