"""The record of a training run."""

import array
import csv
import math
import os
from typing import Any

import numpy as np

from fastpg.plotting import Destination, axes_for
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice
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

    def recent_return(self, episodes: int) -> float:
        """The mean return in the latest batches that hold this many episodes; NaN before then."""
        width, counts, returns = len(COLUMNS), COLUMNS.index("episodes"), COLUMNS.index("returns")
        total = count = 0.0
        for row in range(len(self._values) - width, -1, -width):
            ended = self._values[row + counts] - (self._values[row - width + counts] if row else 0)
            total, count = total + (ended and ended * self._values[row + returns]), count + ended
            if count >= episodes:
                return total / count
            if self._values[row + counts] + count - ended < episodes:
                break
        return math.nan

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """A header and one line per batch. What was not measured is left empty."""
        columns = (getattr(self, name).tolist() for name in COLUMNS)
        with open(path, "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(COLUMNS)
            writer.writerows(
                ["" if math.isnan(x) else x for x in row] for row in zip(*columns, strict=True)
            )

    def plot(self, path: Destination = None, *, x: str = "steps", y: str | None = None) -> Any:
        """Draw one column against another, save it if there is a `path`, and return the axes."""
        y = y or ("returns" if self.latest["episodes"] else "reward_per_step")
        x, y = choice("column", x, COLUMNS), choice("column", y, COLUMNS)
        with axes_for(path, x, y) as axes:
            measured = ~np.isnan(getattr(self, y))
            axes.plot(getattr(self, x)[measured], getattr(self, y)[measured], linewidth=1)
        return axes

    def append(self, **row: float) -> None:
        self._values.extend([row.get(name, math.nan) for name in COLUMNS])

    def state(self) -> State:
        return {"rows": np.array(self._values).reshape(-1, len(COLUMNS))}

    def restore(self, state: State) -> None:
        rows = np.asarray(state["rows"], np.float64).reshape(-1, len(COLUMNS))
        self._values = array.array("d", rows.tobytes())
