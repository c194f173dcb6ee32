"""Short stretches of experience: as they happened, or as the model imagines them."""

from collections.abc import Iterator

import numpy as np

from fastpg.learning.replay.actor import Actor
from fastpg.learning.replay.dynamics import Fit
from fastpg.learning.replay.memory import Sample
from fastpg.learning.replay.plausible import Plausible, plausible_range
from fastpg.learning.replay.steps import Paths, Steps
from fastpg.runtime.arrays import Array

_ROUND_STEPS = 1024
_LENGTH = 8  # of a path, beyond any delay
_ROUNDS_IMAGINED_AT_ONCE = 8
_MOST_IMAGINED, _FULL_SKILL = 0.8, 0.3  # the share of the paths, and the skill that earns all of it


def rounds_of_paths(
    actor: Actor, steps: Steps, sample: Sample, fit: Fit | None, rng: np.random.Generator
) -> Iterator[Paths]:
    """Endless rounds of real paths, mixed with as many imagined ones as the model has earned.

    Where it is in doubt, real paths take over, so no state is visited less for that.
    """
    length = _LENGTH + (fit.model.lags if fit else 0)
    count, rounds = _ROUND_STEPS // length, _ROUNDS_IMAGINED_AT_ONCE
    shares = _MOST_IMAGINED * np.clip(fit.skill / _FULL_SKILL, 0, 1) * fit.is_sure if fit else 0.0
    imagined = int(count * (shares * sample.weights).sum())
    real_starts, imagined_starts = sample.picker(rng, 1 - shares), sample.picker(rng, shares)

    def recalled() -> Paths:
        rows, live = _following_rows(sample, real_starts(count - imagined), length)
        return Paths(steps.at(rows), live)

    while not (fit and imagined):
        yield recalled()
    imagination = Imagination(fit, actor, rng)
    while True:
        paths = imagination.paths(imagined_starts(rounds * imagined), length)
        for first in range(rounds):
            real = recalled()
            pairs = zip((*real.steps, real.live), (*paths.steps, paths.live), strict=True)
            *joined, live = (np.hstack([ours, its[:, first::rounds]]) for ours, its in pairs)
            yield Paths(Steps(*joined), live)


class Imagination:
    """Runs the actor in a fitted model, from states that were really visited.

    Each path adds the errors that the model made on the real steps from its start.
    Acting as before therefore replays what happened, noise included, and the model only
    supplies the difference that other actions make. A path stops short of any step that the model
    doubts, and the critics, which have learnt from real steps there, value the rest.
    """

    def __init__(self, fit: Fit, actor: Actor, rng: np.random.Generator) -> None:
        self._fit, self._actor, self._rng, self._encoding = fit, actor, rng, fit.model.encoding
        states = np.concatenate([fit.steps.states, fit.steps.next_states])
        self._plausible = Plausible(self._encoding.observations(states))
        self._reward_range = plausible_range(fit.steps.rewards)

    def paths(self, starts: Array, length: int) -> Paths:
        """From these rows of the model's sample."""
        states, masks = self._fit.steps.states[starts], self._fit.steps.masks[starts]
        steps, live, goes_on = [], [], np.ones(len(starts), np.bool_)
        for rows, is_real in zip(*_following_rows(self._fit.sample, starts, length), strict=True):
            step, is_doubted = self._step(states, masks, rows, is_real)
            steps.append(step)
            live.append(goes_on & ~is_doubted)
            states, masks, goes_on = step.next_states, step.next_masks, live[-1] & ~step.terminated
        return Paths(Steps._make(map(np.array, zip(*steps, strict=True))), np.array(live))

    def _step(
        self, states: Array, masks: Array, rows: Array, is_real: Array
    ) -> tuple[Steps, Array]:
        fit, encoding = self._fit, self._encoding
        actions, log_probs = self._actor.draw(states, masks)
        inputs = encoding.inputs(states, actions)
        changes = fit.changes(inputs) + fit.change_errors[rows] * is_real[:, None]
        reached = encoding.observations(states) + (fit.drift + fit.spread * changes)
        reached = self._plausible.nearest(reached, self._rng)
        terminated, next_masks = self._events(reached, masks)
        terminated |= encoding.time_is_up(states)
        rewards = fit.rewards(inputs, reached, changes, terminated)
        rewards = (rewards + fit.reward_errors[rows] * is_real).clip(*self._reward_range)
        following = encoding.following(states, actions, reached), next_masks
        step = Steps(states, masks, actions, log_probs, rewards, terminated, *following)
        return step, fit.doubts(inputs) | (fit.is_upset[rows] & is_real)

    def _events(self, reached: Array, masks: Array) -> tuple[Array, Array]:
        """Whether each path terminates, and which actions it is allowed next."""
        if not self._fit.has_events:
            return np.zeros(len(reached), np.bool_), masks
        log_odds = self._fit.model.events.mean(reached)[:, : 1 + masks.shape[1]]
        happens = self._rng.logistic(size=log_odds.shape) < log_odds
        terminated, allowed = happens[:, 0] & self._fit.can_terminate, happens[:, 1:]
        is_stuck = self._encoding.action_format.dead_ends(allowed)
        return terminated, np.where(is_stuck[:, None], masks, allowed)


def _following_rows(sample: Sample, starts: Array, length: int) -> tuple[Array, Array]:
    """The rows from each start on, [time, paths], and whether its run lasts that long."""
    rows, last = starts + np.arange(length)[:, None], sample.last[starts]
    return np.minimum(rows, last), rows <= last
