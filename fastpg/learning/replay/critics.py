"""Two networks for the value of an action, and their Retrace targets."""

import copy

import numpy as np

from fastpg.estimators.returns import retrace
from fastpg.learning.minibatches import Lesson, Minibatches
from fastpg.learning.replay.actor import Actor
from fastpg.learning.replay.ensemble import Ensemble
from fastpg.learning.replay.steps import Encoding, Paths, Steps
from fastpg.runtime.arrays import Array

_WIDTH = 64
_EPOCHS, _BATCH_SIZE, _RATE = 2, 128, 7e-3
_FOLLOWING = 0.1  # how quickly the outputs' units follow the targets'
_CAUTION = 0.25  # of the gap between the two estimates
_CHOICE_EMPHASIS = 0.3  # a rare choice, once whitened, would outweigh the state
_TRAILING = 1.4  # times the pace: the share of its lag that a trailing copy makes up in a round


class ValueNetworks(Ensemble):
    """They use tanh: unbounded ones diverge on states that only the model has visited."""

    saved = ("gamma",)

    def __init__(self, encoding: Encoding, lags: int, seed: int) -> None:
        super().__init__(2, (encoding.width(lags), _WIDTH, _WIDTH, 1), "tanh", seed, mixes=True)
        self.gamma = 0.0
        self.whitening.emphasis[-encoding.action_width :][~encoding.is_amount] = _CHOICE_EMPHASIS

    def follow_discount(self, gamma: float, steps: Steps) -> None:
        """Move the values to the level that it implies, which may be far beyond their spread."""
        rewards, survival = steps.rewards, 1 - steps.terminated.mean()
        was, level = (float(rewards.mean() / (1 - each * survival)) for each in (self.gamma, gamma))
        for member in self.members:
            if self.is_new:
                member.offset = was
                member.scale = float(rewards.std() or np.abs(rewards).max() or 1)
            member.offset += level - was
        self.gamma = gamma


class Critics:
    """The networks in one update.

    Values come from copies that trail them, which averages out the noise of their training. They
    lean to the lower estimate, since a policy seeks any excess.
    """

    def __init__(
        self,
        networks: ValueNetworks,
        encoding: Encoding,
        typical: Steps,
        steps: Steps,
        gamma: float,
        lam: float,
    ) -> None:
        self._networks, self._encoding, self._gamma, self._lam = networks, encoding, gamma, lam
        rewards, terminated = steps.rewards, steps.terminated
        networks.follow_discount(gamma, steps)
        networks.follow_inputs(encoding.inputs(typical.states, typical.actions), len(rewards))
        self._trailing = list(map(copy.copy, networks.members))
        extremes = np.where(terminated, rewards, rewards / (1 - gamma))  # were it earned for ever
        self._possible = extremes.min(), extremes.max()

    def values(self, states: Array, actions: Array) -> Array:
        return self._values(self._white(states, actions))

    def catch_up(self, pace: float) -> None:
        """Move the trailing copies towards the networks, after a round of training."""
        for behind, member in zip(self._trailing, self._networks.members, strict=True):
            behind.standardize_targets(member.offset, member.scale)
            behind.params += min(_TRAILING * pace, 1) * (member.params - behind.params)

    def lessons(self, actor: Actor, paths: Paths, pace: float) -> tuple[list[Lesson], float]:
        """Training towards the actor's values along the paths, and the mean squared error now.

        `pace` multiplies the learning rate.
        """
        steps = paths.live_steps()
        white = self._white(steps.states, steps.actions)
        values = self._values(white).clip(*self._possible)
        targets = self._targets(actor, steps, values, paths.live)
        mean, spread = float(targets.mean()), float(targets.std())
        minibatches, lessons = Minibatches(_EPOCHS, _BATCH_SIZE, pace * _RATE), []
        for member in self._networks.members:
            member.standardize_targets(
                member.offset + _FOLLOWING * (mean - member.offset),
                member.scale + _FOLLOWING * ((spread or member.scale) - member.scale),
            )
            lessons.append(member.lesson(white, targets, minibatches))
        return lessons, float(np.square(targets - values).mean())

    def _white(self, states: Array, actions: Array) -> Array:
        return self._networks.whitening(self._encoding.inputs(states, actions))

    def _values(self, white: Array) -> Array:
        first, second = (network.predictions(white) for network in self._trailing)
        return np.asarray((first + second) / 2 - _CAUTION * np.abs(first - second))[:, 0]

    def _targets(self, actor: Actor, steps: Steps, values: Array, live: Array) -> Array:
        """For the steps that are `live`. One draw stands for the mean over the next actions."""
        next_actions, log_ratios = actor.as_judged(steps)
        next_values = self.values(steps.next_states, next_actions).clip(*self._possible)
        padded = np.zeros((5, *live.shape))
        padded[:, live] = steps.rewards, values, next_values, log_ratios, steps.terminated
        rewards, q_values, next_values, log_ratios, terminated = padded
        targets = retrace(
            rewards,
            values=q_values,  # never read, as every step has its `next_values`
            q_values=q_values,
            log_ratios=log_ratios,
            gamma=self._gamma,
            lam=self._lam,
            terminated=terminated,
            truncated=~np.roll(live, -1, axis=0),
            next_values=next_values,
        )
        return np.asarray(targets[live])
