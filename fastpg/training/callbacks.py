"""Ready-made callbacks for `learn`."""

import math
import weakref

from fastpg.runtime.checks import real_number, whole_number
from fastpg.runtime.files import PathLike, naming_errors
from fastpg.training.algorithm import Algorithm


class EarlyStopping:
    """Stops training once the mean training return is good enough, or no longer improves.

    Parameters
    ----------
    target : float
        Stop when the mean return reaches this.
    episodes : int
        How many of the latest episodes to average.
    patience : int, optional
        Stop after this many episodes in which the mean has set no record.

    Examples
    --------
    >>> agent = fastpg.PPO("CartPole-v1", seed=0)
    >>> _ = agent.learn(steps=10**6, callback=fastpg.EarlyStopping(475, episodes=20))
    >>> agent.steps < 10**5
    True
    """

    def __init__(
        self, target: float = math.inf, *, episodes: int = 100, patience: int | None = None
    ) -> None:
        self._target = real_number("target", target)
        self._episodes = whole_number("episodes", episodes)
        self._patience = math.inf if patience is None else whole_number("patience", patience)
        self._record, self._record_at = -math.inf, 0

    def __call__(self, agent: Algorithm) -> bool:
        score = agent.history.recent_return(self._episodes)
        if math.isnan(score):
            return False
        counted = int(agent.history.last("counted"))
        if score > self._record or counted < self._record_at:  # the latter is a new agent
            self._record, self._record_at = score, counted
        return score >= self._target or counted - self._record_at >= self._patience


class CsvLog:
    """Keeps a CSV file of the history up to date, so that a run that is killed leaves one.

    Parameters
    ----------
    path : str or path
        It is emptied at once. The first call writes the whole history, and later ones add to it.
    """

    def __init__(self, path: PathLike) -> None:
        with naming_errors(path):
            self._path, self._file = path, open(path, "w", newline="")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows = 0
        self._columns: tuple[str, ...] = ()

    def __call__(self, agent: Algorithm) -> None:
        history = agent.history
        with naming_errors(self._path):
            if self._rows and (history.columns != self._columns or self._rows > len(history)):
                self._rows = 0  # a new column, or a new run, needs a new header
                if self._file.seekable():
                    self._file.seek(0)
                    self._file.truncate()
            self._file.write(history.csv_text(self._rows))
            self._file.flush()
        self._columns, self._rows = history.columns, len(history)
