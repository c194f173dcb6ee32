"""The record of a training run."""

import array
import bisect
import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, real_number
from fastpg.runtime.files import PathLike, replacing
from fastpg.runtime.state import State, Stateful
from fastpg.training.plotting import axes_for

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = (
    "steps",
    "episodes",
    "returns",
    "reward_per_step",
    "entropy",
    "kl",
    "ess",
    "time",
    "counted",
    "episode_length",
    "std",
    "step_size",
    "value_loss",
    "explained_variance",
    "clip_fraction",
)
_COUNTS = ("steps", "episodes", "counted")


class History(Stateful):
    """One row per batch. Each column is an array attribute, with NaN where nothing was measured.

    Whatever else an algorithm's update reports becomes a column too. A metric such as "spent" gives
    `spent`, which is averaged as `returns` is, `spent_per_step`, and with a limit,
    `spent_multiplier`.

    Attributes
    ----------
    steps, episodes : ndarray
        Totals so far.
    returns : ndarray
        The mean return of the episodes that were counted in this row, or else the previous row's.
        An episode is counted once all that began no later have ended, or the first figures would
        hold only short episodes.
    counted : ndarray
        How many episodes have been counted so far.
    episode_length : ndarray
        The mean length of the same episodes.
    reward_per_step : ndarray
        The batch's mean reward, which is the score of a task that never ends.
    entropy : ndarray
        Of the policy that collected the batch, estimated as minus its mean log-probability.
    kl : ndarray
        How far the update moved the policy: the exact KL divergence, averaged over its states.
    std : ndarray
        The mean of `policy.std` after the update.
    step_size : ndarray
        The optimiser's rate as it was used, or the share of its step that a line search took.
    value_loss, explained_variance : ndarray
        The critic's mean squared error as it judged the batch, in the rewards' units, and the
        share of its targets' variance that it explained.
    clip_fraction : ndarray
        The share of the batch whose probability ratios ended beyond PPO's `clip_range`.
    ess : ndarray
        The effective number of episodes behind an importance-sampled update.
    time : ndarray
        Seconds spent learning so far.

    Examples
    --------
    >>> history = fastpg.PPO("CartPole-v1", seed=0).learn(steps=5000)
    >>> history.steps.tolist()
    [2048, 4096, 6144]
    """

    def __init__(self) -> None:
        self._columns = {name: array.array("d") for name in COLUMNS}

    def __len__(self) -> int:
        return len(self._columns["steps"])

    def __repr__(self) -> str:
        latest = ", ".join(f"{k}={v:.6g}" for k, v in self.latest.items() if not math.isnan(v))
        return f"<History of {len(self)} batches; {latest}>"

    def __getattr__(self, name: str) -> Array:
        columns = vars(self).get("_columns", {})  # there are none while it is being unpickled
        if name not in columns:
            raise AttributeError(f"History has no column {name!r}; it has {', '.join(columns)}")
        return np.array(columns[name]).astype(np.int64 if name in _COUNTS else np.float64)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of all the columns, in order."""
        return tuple(self._columns)

    @property
    def latest(self) -> dict[str, float]:
        """The last row, by column."""
        return {name: self.last(name) for name in self._columns}

    def last(self, name: str, default: float = math.nan, *, back: int = 0) -> float:
        """One entry of the last row or of one `back` rows earlier; `default` if there is none."""
        column = self._columns[name]
        return column[-1 - back] if len(column) > back else default

    def recent_return(self, episodes: int) -> float:
        """The mean return in the latest rows that counted this many episodes; NaN before then."""
        counted, returns = self._columns["counted"], self._columns["returns"]
        if not counted or counted[-1] < episodes:
            return math.nan
        total, row = 0.0, len(self)
        while row and counted[-1] - counted[row - 1] < episodes:
            row -= 1
            if count := counted[row] - (counted[row - 1] if row else 0):
                total += count * returns[row]
        return total / (counted[-1] - (counted[row - 1] if row else 0))

    def recent_reward(self, steps: int) -> float:
        """The mean reward in the latest rows that hold this many steps; NaN before then."""
        totals = self._columns["steps"]
        if not totals or totals[-1] < steps:
            return math.nan
        first = bisect.bisect_right(totals, totals[-1] - steps)
        sizes = np.diff(totals[first:], prepend=totals[first - 1] if first else 0)
        return float(np.average(self._columns["reward_per_step"][first:], weights=sizes))

    def to_csv(self, path: PathLike) -> None:
        """Write a header and one line per batch to `path`. What was not measured is left empty."""
        with replacing(path) as file:
            file.write(self.csv_text().encode())

    def csv_text(self, first_row: int = 0) -> str:
        """The lines of the CSV from this row on, with the header if that is the first."""
        text = io.StringIO()
        csv.writer(text).writerows([self.columns] * (first_row == 0))
        csv.writer(text).writerows(self._cells(first_row))
        return text.getvalue()

    def plot(
        self, path: PathLike | None = None, *, x: str = "steps", y: str | None = None
    ) -> "Axes":
        """Draw one column against another.

        Parameters
        ----------
        path : str or path, optional
            Where to save the figure. Without one it belongs to pyplot, as notebooks expect.
        x, y : str
            Columns. `y` defaults to the returns, or to the reward per step if there are none.

        Returns
        -------
        matplotlib.axes.Axes
        """
        y = y or ("returns" if self.latest["counted"] else "reward_per_step")
        x, y = choice("column", x, self.columns), choice("column", y, self.columns)
        with axes_for(path, x, y) as axes:
            measured = ~np.isnan(getattr(self, y))
            axes.plot(getattr(self, x)[measured], getattr(self, y)[measured], linewidth=1)
        return axes

    def checked(self, report: Mapping[str, float]) -> dict[str, float]:
        """A report's numbers, if it can be part of a row."""
        if not isinstance(report, Mapping):
            raise ValueError(f"an update must return a dict of numbers, not {report!r}")
        for name in report.keys() - self._columns.keys():
            _check_name(name)
        return {name: real_number(name, value) for name, value in report.items()}

    def require_room_for(self, metrics: Iterable[str]) -> None:
        """Raise unless these metrics can have columns of their own."""
        for name in metrics:
            column = column_for(name)
            if {column, f"{column}_per_step"} & {*COLUMNS} or hasattr(History, column):
                raise ValueError(f"a metric cannot be called {name!r}, which the history has too")

    def append(self, row: Mapping[str, float]) -> None:
        self._add_columns(row)
        for name, column in self._columns.items():
            column.append(row.get(name, math.nan))

    def amend(self, measured: Mapping[str, float]) -> None:
        """Add numbers to the last row, by column, as a callback may."""
        numbers = self.checked(measured)
        if not self or numbers.keys() & COLUMNS:
            raise ValueError("amend needs a row to add to, and columns of your own")
        self._add_columns(numbers)
        for name, value in numbers.items():
            self._columns[name][-1] = value

    def state(self) -> State:
        return {"columns": self.columns, "rows": np.column_stack(list(self._columns.values()))}

    def restore(self, state: State) -> None:
        rows = np.asarray(state["rows"], np.float64)
        stored = dict(zip(map(_check_name, state["columns"]), rows.T, strict=True))
        blank = dict.fromkeys(COLUMNS, np.full(len(rows), math.nan))
        self._columns = {k: array.array("d", v.tobytes()) for k, v in (blank | stored).items()}

    def _add_columns(self, row: Mapping[str, float]) -> None:
        if not row.keys() <= self._columns.keys():
            blank = array.array("d", [math.nan]) * len(self)
            self._columns |= {name: blank[:] for name in row if name not in self._columns}

    def _cells(self, first_row: int) -> Iterator[list[object]]:
        for row in range(first_row, len(self)):
            values = ((name, column[row]) for name, column in self._columns.items())
            yield ["" if math.isnan(v) else int(v) if k in _COUNTS else v for k, v in values]


def column_for(metric: str) -> str:
    """Any key of an `info` can be a metric, but a column is an attribute."""
    return metric if metric.isidentifier() else re.sub(r"\W|^(?=\d|$)", "_", metric, flags=re.A)


def _check_name(name: object) -> str:
    """A column is an attribute, and its name goes into CSV files as it is."""
    if not isinstance(name, str) or not name.isidentifier() or hasattr(History, name):
        raise ValueError(f"{name!r} cannot name a column; use a name like value_loss")
    return name
