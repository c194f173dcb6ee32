"""What a set of trials says about any parameters: the critic, in the user's terms."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fastpg.learning.tuning.coordinates import is_start
from fastpg.learning.tuning.process import Data, Process
from fastpg.learning.tuning.scores import Scores
from fastpg.runtime.arrays import Array

MOST_CONDITIONS = 12  # more than a few dozen trials could tell apart
_TRIALS_PER_FREEDOM = 2.5  # the critic's own settings come from the same few trials
_MATERIAL = 0.1  # of the gain over the start; a sure difference may yet be too small to matter
_ON_THE_WAY = 0.25  # a trial does harm if it falls short of this share of the best point's gain
_OVERFIT = 1.0  # the log odds that fitting the critic's settings gains by itself
_WORST_HARM = 4.0


class Evidence(NamedTuple):
    """A row for each trial. Points are in `Coordinates`, and unknown conditions are NaN."""

    points: Array
    noisy: Array
    returns: Array
    conditions: Array


class Judge:
    """Every answer is for running without action noise, and the start is the point 0.

    Parameters
    ----------
    trials : Evidence
    logs : ndarray
        The `Process`'s settings.
    refit : bool
        Whether to search for better ones from there.
    """

    def __init__(self, trials: Evidence, logs: Array, *, refit: bool) -> None:
        starts = self._starts = trials.returns[is_start(trials.points)]
        self._scores = Scores(trials.returns, np.median(starts) if starts.size else np.inf)
        self._start = np.zeros(trials.points.shape[1] + 1)
        scores, conditions = self._scores.of(trials.returns), _standardized(trials.conditions)
        points = np.column_stack([trials.points, trials.noisy])
        data = Data(points, conditions, scores, self._scores.flukes(scores))
        self._process = Process.fitted(data, logs) if refit else Process(data, logs)
        self.logs, self.lengths = self._process.logs, self._process.lengths[:-1]

    def gains(
        self, points: Array, over: Array, pending: Iterable[Array] = ()
    ) -> tuple[Array, Array]:
        """The means and s.d.s of the points' scores over another's, were `pending` ones known."""
        process = self._process
        for point in pending:
            process = process.expecting(_quiet(point))
        return process.predict(_quiet(points), less=_quiet(over))

    def lead(self, point: Array, over: Array) -> float:
        """By how many s.d.s a point is materially better than another."""
        (gain,), (doubt,) = self.gains(point[None], over)
        (whole_gain,), _ = self.gains(point[None], 0 * over)
        return float((gain - _MATERIAL * abs(whole_gain)) / doubt) if doubt else 0.0

    def proof(self, point: Array) -> float:
        """By how many s.d.s a point is better than the start, as a sceptic has it."""
        gain, doubt = self._sceptically(point)
        # Among many trials that differ by chance alone, some point will always seem better.
        most = np.sqrt(2 * max(self._process.log_odds() - _OVERFIT, 0))
        return float(min(gain / doubt, most)) if doubt else 0.0

    def quantile(self, probability: float) -> float:
        """The number of s.d.s that chance stays below with this probability."""
        return float(stdtrit(len(self._process.data.scores) / _TRIALS_PER_FREEDOM, probability))

    def gain_in_returns(self, point: Array, confidence: float) -> list[float]:
        """The gain over the start, and an interval that covers the sceptic's too."""
        process, returns_at = self._process, self._scores.returns_at
        (gain,), (doubt,) = process.predict(_quiet(point[None]), less=self._start)
        least, most_doubt = self._sceptically(point)
        quantile = self.quantile((1 + confidence) / 2)
        margin = quantile * max(doubt, most_doubt)
        after, before = process.as_if_tried(_quiet(point)), process.as_if_tried(self._start)
        # Most trials are near the best point, so it is the start's level that is in doubt.
        shifts = 0, max(gain - least, 0) + margin, min(gain - least, 0) - margin
        gains = [returns_at(after) - returns_at(before + each) for each in shifts]
        value, low, high = np.mean(gains, axis=1)
        # These trials' conditions are only a sample of those to come.
        sampling = quantile * gains[0].std() / np.sqrt(len(after))
        below, above = np.hypot([value - low, high - value], sampling)
        # The start's few trials have probably missed its worst episodes.
        starts = self._starts[np.isfinite(self._starts)]
        spread = max(returns_at(before).std(), starts.std() if starts.size else 0)
        above = np.hypot(above, quantile * spread / np.sqrt(max(len(starts), 1)))
        return [float(value), float(value - below), float(value + above)]

    def harms(self, returns: Array, known: Array, best: Array) -> Array:
        """How badly trials went, in e-folds, beyond bad luck. The critic has those in `known`."""
        process, scores = self._process, self._scores.of(returns)
        scores[known] = process.without_luck()
        start, top = (process.as_if_tried(each).mean() for each in (self._start, _quiet(best)))
        bearable = start + _ON_THE_WAY * (top - start) - np.sqrt(process.noise)
        harms = np.clip((bearable - scores) / self._scores.unit, 0, _WORST_HARM)
        return np.where(np.isinf(returns), _WORST_HARM / 2, harms)

    def _sceptically(self, point: Array) -> tuple[float, float]:
        sceptic = self._process.sceptical(_quiet(point), self._start)
        (gain,), (doubt,) = sceptic.predict(_quiet(point[None]), less=self._start)
        return float(gain), float(doubt)


def _quiet(points: Array) -> Array:
    """The process's last coordinate says whether a trial had action noise."""
    return np.concatenate([points, np.zeros((*points.shape[:-1], 1))], axis=-1)


def _standardized(conditions: Array) -> Array:
    """The columns that vary, with the usual value wherever a trial's are unknown."""
    is_known = ~np.isnan(conditions).any(axis=1)
    known = conditions[is_known]
    known = known[:, (known != known[:1]).any(axis=0)]
    if not 0 < known.shape[1] <= MOST_CONDITIONS:
        return np.zeros((len(conditions), 0))
    standard = np.zeros((len(conditions), known.shape[1]))
    standard[is_known] = (known - known.mean(axis=0)) / known.std(axis=0)
    return standard
