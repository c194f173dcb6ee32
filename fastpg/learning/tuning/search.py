"""Choosing the next trial, and the parameters that the trials so far vouch for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastpg.learning.tuning.coordinates import Coordinates, is_start
from fastpg.learning.tuning.region import Region
from fastpg.runtime.arrays import Array
from fastpg.runtime.blas import on_one_thread
from fastpg.runtime.state import State, Stateful

if TYPE_CHECKING:
    from fastpg.learning.tuning.judge import Judge


MOST_PARAMETERS = 64
_MOST_JUDGED, _LATEST, _MOST_STARTS = 150, 40, 10  # trials; the critic's cost is cubic in them
_FIRST_TRIALS = 2  # of the start, so that there is some measure of chance
_TRIALS_PER_START = 6  # at most one in this many repeats the start, while a gain is unproven
_CANDIDATES, _REFINERS, _REFINEMENTS = 400, 150, (0.5, 0.2)
_TOWARDS_FAILURE = 0.25  # of the way from the centre, at most
# The rest are in standard deviations of the critic's.
_OPTIMISM, _CAUTION = 1.7, 0.5  # in choosing a trial, and the best point
_SLACK = 0.5  # of all scores: how far below the start a trial may risk falling, at no charge
_LIKELY = 0.5  # a gain for which the start is worth measuring again
_LEAST_PROOF = -0.5  # that a favourite needs, whatever its credit
_PREFERENCE = -0.7  # for a favourite with no credit, over the critic's own best
_CERTAINTY = 0.975  # that there is a gain, before the start is left


class Gain(NamedTuple):
    """How much more return an episode is expected to earn than under the starting parameters."""

    value: float
    low: float
    high: float


class Outcome(NamedTuple):
    """A trial's parameters, whether it had action noise, its return, and what it was dealt."""

    params: Array
    is_noisy: bool
    earned: float  # -inf if it failed
    conditions: Array  # empty if they are unknown


class ParameterSearch(Stateful):
    """A `Region` draws candidates for the next trial, and a `Judge` picks among them.

    Attributes
    ----------
    tried, noisy, returns : ndarray
        Each trial's parameters, whether it had action noise, and its return.
    best : ndarray
        The parameters to deploy: the start, until others are shown to be better.
    sizes : ndarray
        See `Coordinates`. They may be set before the first trial is learnt from.
    """

    saved = (
        *("start", "low", "high", "sizes", "key", "asked", "region"),
        *("tried", "noisy", "returns", "conditions", "judged", "logs", "best"),
    )
    keeps_shapes = False

    def __init__(self, start: Array, low: Array, high: Array, key: int) -> None:
        self.start, self.low, self.high, self.sizes = start, low, high, np.ones(len(start))
        self.key, self.asked, self.region, self.best = key, 0, Region(len(start)), start
        self.tried, self.conditions = np.zeros((0, len(start))), np.zeros((0, 0))
        self.noisy, self.returns, self.logs = np.zeros(0, np.bool_), np.zeros(0), np.zeros(0)
        self.judged = np.zeros(0, np.int64)  # the trials that the critic knows
        self._fitted: Judge | None = None

    def restore(self, state: State) -> None:
        super().restore(state)
        self._fitted = None

    @property
    def centre(self) -> Array:
        """The parameters that seem best, whether or not the evidence is enough."""
        return self._coordinates.params_at(self.region.centre)

    @on_one_thread
    def propose(self, pending: Sequence[Array] = ()) -> Array:
        """Parameters to try, while those that are `pending` have yet to report."""
        self.asked += 1
        coordinates, centre = self._coordinates, self.region.centre
        running = coordinates.of(np.reshape(pending, (-1, len(centre))))
        if self._wants_the_start(np.vstack([coordinates.of(self.tried[~self.noisy]), running])):
            return self.start
        candidates = self._draw(_CANDIDATES)
        if not self.judged.size:
            return coordinates.params_at(candidates[0])
        gains, doubts = self._judge.gains(candidates, centre, running)
        over_start, risks = self._judge.gains(candidates, 0 * centre)
        dangers = np.maximum(risks - over_start - _SLACK, 0)
        return coordinates.params_at(candidates[np.argmax(gains + _OPTIMISM * doubts - dangers)])

    @on_one_thread
    def learn(self, outcomes: Sequence[Outcome]) -> None:
        """Refit the critic, and move and resize the region. Call `choose` next."""
        for outcome in outcomes:
            self._log(outcome)
        if len(self.returns) < _FIRST_TRIALS:
            return
        points, region = self._coordinates.of(self.tried), self.region
        self.judged = self._most_relevant(points)
        judge = self._fitted = self._new_judge(refit=True)
        self.logs = judge.logs
        region.stretch(judge.lengths)

        # Where trials can fail, only a point that has finished one is known to be safe.
        finished = self.judged[np.isfinite(self.returns[self.judged])]
        is_safe = len(finished) == len(self.judged)
        candidates = np.vstack([region.centre * is_safe, points[finished]])
        for share in (*_REFINEMENTS, 0) if is_safe else (0,):
            gains, doubts = judge.gains(candidates, 0 * region.centre)
            region.centre = candidates[np.argmax(gains - _CAUTION * doubts)]
            candidates = np.vstack([region.centre, self._draw(_REFINERS if share else 0, share)])

        drawn = ~is_start(points) & ~self.noisy
        if latest := int(drawn[-len(outcomes) :].sum()):
            harms = judge.harms(self.returns, self.judged, region.centre)
            region.resize(region.log_weights(points)[drawn], harms[drawn], latest)

    @on_one_thread
    def choose(self, favorite: Array | None = None, credit: float = 0.0) -> None:
        """Set `best`. Other evidence may speak for a `favorite`, with a `credit` in s.d.s."""
        self.best = self.start
        if not self.judged.size:
            return
        judge = self._judge
        enough = judge.quantile(_CERTAINTY)
        if is_proven := judge.proof(self.region.centre) > enough:
            self.best = self.centre
        if favorite is not None and not self._excess(self._coordinates.of(favorite[None])).any():
            needed = max(enough - credit, _LEAST_PROOF)
            is_beaten = is_proven and self.lead_over(favorite) > _PREFERENCE + credit
            if not is_beaten and judge.proof(self._coordinates.of(favorite)) > needed:
                self.best = favorite

    @on_one_thread
    def lead_over(self, params: Array) -> float:
        """By how many s.d.s the `centre` is materially better than these parameters."""
        if not self.judged.size:
            return 0.0
        return self._judge.lead(self.region.centre, self._coordinates.of(params))

    @on_one_thread
    def gain(self, confidence: float) -> Gain:
        """That of `best`."""
        if (self.best == self.start).all():
            return Gain(0.0, 0.0, 0.0)
        return Gain(*self._judge.gain_in_returns(self._coordinates.of(self.best), confidence))

    def nearest(self, params: Array, among: Sequence[Array]) -> int:
        """The index of the one that differs least from `params`."""
        gaps = self._coordinates.of(np.array(among)) - self._coordinates.of(params)
        return int(np.square(gaps).sum(axis=1).argmin())

    @property
    def _coordinates(self) -> Coordinates:
        return Coordinates(self.start, self.low, self.high, self.sizes)

    @property
    def _judge(self) -> "Judge":
        self._fitted = self._fitted or self._new_judge(refit=False)
        return self._fitted

    def _new_judge(self, *, refit: bool) -> "Judge":
        from fastpg.learning.tuning.judge import Evidence, Judge  # SciPy is slow to import

        columns = self._coordinates.of(self.tried), self.noisy, self.returns, self.conditions
        return Judge(Evidence(*(column[self.judged] for column in columns)), self.logs, refit=refit)

    def _log(self, outcome: Outcome) -> None:
        earlier, latest = self.conditions, outcome.conditions
        unknown = np.full((len(earlier) + 1, earlier.shape[1] or len(latest)), np.nan)
        self.conditions = np.vstack(
            [earlier if earlier.size else unknown[1:], latest if latest.size else unknown[0]]
        )
        self.tried = np.vstack([self.tried, outcome.params])
        self.noisy = np.append(self.noisy, outcome.is_noisy)
        self.returns = np.append(self.returns, outcome.earned)
        self.region.note(self._coordinates.of(self.tried))

    def _draw(self, count: int, share: float = 1.0) -> Array:
        rng = np.random.default_rng([self.key, self.asked, len(self.returns), int(1000 * share)])
        coordinates = self._coordinates
        points = np.clip(self.region.draw(rng, count, share), coordinates.low, coordinates.high)
        return np.asarray(points - (points - self.region.centre) * self._excess(points))

    def _excess(self, points: Array) -> Array:
        """The share of each step from the centre that goes too far towards a trial that failed."""
        centre, failed = self.region.centre, self.judged[np.isinf(self.returns[self.judged])]
        ways = self._coordinates.of(self.tried[failed]) - centre
        progress = (points - centre) @ ways.T / np.maximum(np.square(ways).sum(axis=1), 1e-12)
        farthest = progress.max(axis=1, keepdims=True, initial=_TOWARDS_FAILURE)
        return np.asarray(1 - _TOWARDS_FAILURE / farthest)

    def _wants_the_start(self, quiet_points: Array) -> bool:
        """At first, and when a likely gain may only need the start to be better known."""
        starts = is_start(quiet_points)
        if starts.sum() < _FIRST_TRIALS:
            return True
        has_few = starts.sum() < _FIRST_TRIALS + len(starts) // _TRIALS_PER_START
        is_unproven = (self.best == self.start).all()
        return bool(
            has_few and is_unproven and not starts[-1] and self.lead_over(self.start) > _LIKELY
        )

    def _most_relevant(self, points: Array) -> Array:
        """The start's trials, the latest, and those that have most weight for the region."""
        priorities = self.region.log_weights(points)
        priorities[-_LATEST:] = np.inf
        priorities[np.flatnonzero(is_start(points))[:_MOST_STARTS]] = np.inf
        return np.sort(np.argsort(-priorities, kind="stable")[:_MOST_JUDGED])
