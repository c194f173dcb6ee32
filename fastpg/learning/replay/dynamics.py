"""A learnt model of what a step leads to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastpg.learning.losses import Loss
from fastpg.learning.minibatches import Lesson, Minibatches, train
from fastpg.learning.replay.ensemble import Ensemble
from fastpg.learning.replay.memory import Sample
from fastpg.learning.replay.steps import Encoding, Steps
from fastpg.learning.replay.trend import Trend
from fastpg.runtime.arrays import Array
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import Stateful

_MEMBERS, _WIDTH = 4, 64
_BATCH_SIZE, _RATE = 64, 6e-3
_STAGES = (0.5, 1.0), (0.3, 0.2), (0.2, 0.03)  # shares of the steps, and of the rate
_MOST_ROWS = 16_384
_TRUSTS = np.linspace(0, 1, 5)
_UPSETTING, _LEAST_MISS = 4.0, 0.05  # times the mean miss, which counts as no less than this spread
_DOUBTFUL = np.log(0.01)  # the log-odds of an upset from which a step is not imagined
# The loss's settings. A change that is missed by a tenth of its spread pulls no harder for being
# missed by more, so impacts do not blur the rest. A rare large reward must count in full.
_FOR_CHANGES, _FOR_REWARDS, _FOR_EVENTS = (0.1, 0), (1e9, 0), (0, 1)


def _error(value: Array, target: Array, outlying: float, is_event: float) -> Array:
    """Huber's loss; or for whether an event happens, the logistic one."""
    miss, log_odds = np.abs(value - target), np.clip(value, -30, 30)
    huber = np.where(miss < outlying, miss * miss / 2, outlying * (miss - outlying / 2))
    loss: Array = np.where(is_event > 0, np.log1p(np.exp(log_odds)) - target * log_odds, huber)
    return loss


_ERROR = Loss(_error)


class Dynamics(Stateful):
    """Networks for the change of observation, for the reward, for events and for upsets.

    Events are whether the episode terminates, and which actions are allowed next. An upset is a
    held-out step that the first networks get far wrong, such as an impact.
    """

    saved = ("changes", "rewards", "events", "upsets")

    def __init__(self, encoding: Encoding, lags: int, seed: int) -> None:
        self.encoding, self.lags, seeds = encoding, lags, derive_seeds(seed, 4)
        inputs, observed, options = encoding.width(lags), encoding.observed, encoding.options
        self.changes = Ensemble(
            _MEMBERS, (inputs, _WIDTH, _WIDTH, observed), "smooth", seeds[0], mixes=False
        )
        self.rewards = Ensemble(
            1, (inputs + observed + 1, _WIDTH, _WIDTH, 1), "smooth", seeds[1], mixes=False
        )
        self.events = Ensemble(1, (observed, _WIDTH, 1 + options), "smooth", seeds[2], mixes=False)
        self.upsets = Ensemble(1, (inputs, _WIDTH, _WIDTH, 1), "smooth", seeds[3], mixes=False)


class Fit:
    """Trains a model by so many `gradient_steps`, and then predicts with it.

    A *change* is the next observation less this one, less its mean, over its spread. It is a linear
    trend, plus as much of the networks' curvature as held-out steps bear out: each network is kept
    from a quarter of them.

    Attributes
    ----------
    change_errors, reward_errors : ndarray
        What really happened at each step, less what is predicted.
    surprises : ndarray
        The held-out errors of the changes, and the rewards' errors over their spread.
    skill : float
        The share of the changes that is predicted on held-out steps. It is 0 for a useless model.
    is_upset, is_sure : ndarray
        Whether each step was an upset, and whether none happened or was likely there.
    """

    def __init__(
        self,
        model: Dynamics,
        steps: Steps,
        sample: Sample,
        gradient_steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.steps, self.sample = model, steps, sample
        inputs = model.encoding.inputs(steps.states, steps.actions)
        reached, changes = self._fit_trend(inputs)
        curved, folds = changes - self._trend(inputs), sample.groups % _MEMBERS
        causes = _causes_of_reward(inputs, reached, changes, steps.terminated)
        reward_spread = float(steps.rewards.std()) or 1.0
        model.rewards.members[0].standardize_targets(float(steps.rewards.mean()), reward_spread)
        events = _events(model.encoding, steps)
        self.can_terminate, self.has_events = bool(events[:, 0].any()), bool(events.any())
        courses = (
            _Course(model.changes, inputs, curved, _FOR_CHANGES, held_out_by=folds),
            _Course(model.rewards, causes, steps.rewards, _FOR_REWARDS),
            _Course(model.events, reached, events, _FOR_EVENTS, is_needed=self.has_events),
        )
        _study(courses, sample, gradient_steps, rng)

        held_out = self._set_trust(inputs, curved, folds)
        self.reward_errors = steps.rewards - model.rewards.mean(causes)[:, 0]
        self.surprises = np.column_stack([held_out, self.reward_errors / reward_spread])
        missed, unaided = self._mean_size(held_out), self._mean_size(changes).sum()
        self.skill = float(1 - missed.sum() / unaided) if unaided else 0.0

        is_far = np.abs(held_out) > _UPSETTING * (missed + _LEAST_MISS)
        self.is_upset = np.asarray(is_far.any(axis=1))
        self._has_upsets = bool(self.is_upset.any())
        course = _Course(model.upsets, inputs, self.is_upset, _FOR_EVENTS, None, self._has_upsets)
        _study((course,), sample, gradient_steps, rng)
        self.is_sure = ~(self.is_upset | self.doubts(inputs))

    def report(self) -> dict[str, float]:
        """Columns of the history."""
        reach = float(self.sample.weights[self.is_sure].sum())
        return {"model_skill": self.skill, "model_reach": reach, "delay": self.model.lags}

    @property
    def mean_surprise(self) -> float:
        return float((self.sample.weights * np.abs(self.surprises).mean(axis=1)).sum())

    def changes(self, inputs: Array) -> Array:
        return np.asarray(self._trend(inputs) + self._trust * self.model.changes.mean(inputs))

    def doubts(self, inputs: Array) -> Array:
        """Whether an upset is too likely on each of these steps."""
        if not self._has_upsets:
            return np.zeros(len(inputs), np.bool_)
        return np.asarray(self.model.upsets.mean(inputs)[:, 0] > _DOUBTFUL)

    def rewards(self, inputs: Array, reached: Array, changes: Array, terminated: Array) -> Array:
        causes = _causes_of_reward(inputs, reached, changes, terminated)
        return self.model.rewards.mean(causes)[:, 0]

    def _fit_trend(self, inputs: Array) -> tuple[Array, Array]:
        """Returns the observations that the steps reached, and their changes."""
        encoding, steps, weights = self.model.encoding, self.steps, self.sample.weights
        seen, reached = map(encoding.observations, (steps.states, steps.next_states))
        changes = reached - seen.astype(np.float64)
        self.drift = (weights[:, None] * changes).sum(axis=0)
        self.spread = 1.25 * self._mean_size(changes - self.drift)  # as an s.d.
        changes = (changes - self.drift) / np.where(self.spread > 0, self.spread, np.inf)
        # A host need not tell the state in which it terminated, so the trend stands in for that.
        untold = steps.terminated & (reached == seen).all(axis=1)
        self._trend = Trend(inputs, changes, np.where(untold, 0, weights))
        changes[untold] = self._trend(inputs[untold])
        return reached + untold[:, None] * np.float32(self.drift + self.spread * changes), changes

    def _set_trust(self, inputs: Array, curved: Array, folds: Array) -> Array:
        """Choose how much of the networks' curvature to use. Returns the held-out errors."""
        networks = self.model.changes
        predicted = np.array(networks.predictions(networks.whitening(inputs)))
        unseen = predicted[folds, np.arange(len(folds))]
        misses = [self._mean_size(curved - trust * unseen) for trust in _TRUSTS]
        self._trust = _TRUSTS[np.argmin(misses, axis=0)]
        self.change_errors = curved - self._trust * predicted.mean(axis=0)
        return np.asarray(curved - self._trust * unseen)

    def _mean_size(self, columns: Array) -> Array:
        return np.asarray((self.sample.weights[:, None] * np.abs(columns)).sum(axis=0))


def _events(encoding: Encoding, steps: Steps) -> Array:
    events = np.zeros((len(steps.states), 1 + encoding.options))
    events[:, 0] = steps.terminated & ~encoding.time_is_up(steps.states)
    events[:, 1 : 1 + steps.masks.shape[1]] = steps.next_masks
    return events


def _causes_of_reward(inputs: Array, reached: Array, changes: Array, terminated: Array) -> Array:
    tamed = np.arcsinh(changes.astype(np.float32) / 3)  # a crash is far beyond other changes
    columns = reached, inputs[:, reached.shape[1] :], tamed, terminated[:, None]
    return np.concatenate(columns, axis=1, dtype=np.float32)


class _Course(NamedTuple):
    """What an ensemble is to learn, and which of its members must not see each step."""

    ensemble: Ensemble
    inputs: Array
    targets: Array
    loss_settings: tuple[float, float]
    held_out_by: Array | None = None
    is_needed: bool = True

    def lessons(self, rows: Array, minibatches: Minibatches) -> Iterator[Lesson]:
        if not self.is_needed:
            return
        white, targets = self.ensemble.whitening(self.inputs[rows]), self.targets[rows]
        for number, member in enumerate(self.ensemble.members):
            allowed = np.s_[:] if self.held_out_by is None else self.held_out_by[rows] != number
            examples = white[allowed], targets[allowed]
            yield member.lesson(*examples, minibatches, _ERROR, self.loss_settings)


def _study(
    courses: tuple[_Course, ...], sample: Sample, gradient_steps: int, rng: np.random.Generator
) -> None:
    """Train all the networks side by side, at a rate that falls in stages."""
    typical, pick = sample.typical(rng), sample.picker(rng)
    for course in courses:
        course.ensemble.follow_inputs(course.inputs[typical], len(sample.rows))
    for share, slowdown in _STAGES:
        wanted = int(share * gradient_steps + 1) * _BATCH_SIZE
        count = min(wanted, 4 * len(sample.rows), _MOST_ROWS)
        rows = pick(count)
        minibatches = Minibatches(round(wanted / count), _BATCH_SIZE, slowdown * _RATE)
        train(*(lesson for course in courses for lesson in course.lessons(rows, minibatches)))
