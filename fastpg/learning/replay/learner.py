"""One update: fit the model, then improve the critics and the policy in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.exploration import gives_a_lead
from fastpg.learning.minibatches import train
from fastpg.learning.moves import allowed_params
from fastpg.learning.optimizers import Adam
from fastpg.learning.replay.actor import Actor
from fastpg.learning.replay.critics import Critics, value_networks
from fastpg.learning.replay.delays import LONGEST_DELAY, find_delay
from fastpg.learning.replay.dynamics import Dynamics, Fit
from fastpg.learning.replay.memory import Memory, Sample
from fastpg.learning.replay.paths import rounds_of_paths
from fastpg.learning.replay.steps import Encoding, Paths
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.state import State, Stateful

# The work for a first episode. The n-th brings less news, and gets one over root n of it.
_ROUNDS, _MODEL_STEPS = 220, 1500
_LEAST_WORK, _MOST_WORK = 0.05, 8.0
_CRITIC_ONLY_ROUNDS, _ACTOR_STATES = 5, 160
_SLOWING_SHARE, _AVERAGED_SHARE = 0.5, 0.3  # of the rounds, at the end
# Early values cannot be trusted far ahead, so the discount rises to the user's.
_FIRST_HORIZON, _HORIZON_PER_EPISODE = 25, 2
_NARROWEST, _NARROWING = 0.3, 0.9  # of the first noise; and what each episode leaves of the rest
_HASTY_EPISODES = 3  # after these, the learning rates fall as one over the root of the episodes
_SEARCH_HOLD, _SEARCH_EPISODES = 10, 10


class ReplaySettings(NamedTuple):
    gamma: float
    lam: float
    effort: float
    capacity: int
    uses_model: bool


class ReplayLearner(Stateful):
    """Learns into a network policy, between episodes. docs/few-episodes.md gives the method."""

    saved = ("memory", "lags", "dynamics", "values", "adam")

    def __init__(self, policy: Policy, key: int) -> None:
        self._policy, self._key, self._encoding = policy, key, Encoding(policy)
        self.memory, self.adam = Memory(), Adam(policy.params.size)
        self._adopt_model(Dynamics(self._encoding, 0, key))

    @property
    def noise_hold(self) -> int:
        """Noise that is drawn at every step averages out, so the first episodes hold each draw."""
        return _SEARCH_HOLD if self.values.is_new and self._policy.is_untrained else 1

    def restore(self, state: State) -> None:
        lags = whole_number("lags", state["lags"], least=0, most=LONGEST_DELAY)
        if lags != self.lags:
            self._adopt_model(Dynamics(self._encoding, lags, self._key))
        super().restore(state)

    def learn(self, batch: Batch, settings: ReplaySettings) -> dict[str, float]:
        """Keep these whole episodes, and learn from all that are kept."""
        policy, memory, encoding = self._policy, self.memory, self._encoding
        rng = np.random.default_rng([self._key, memory.episodes_seen])
        memory.add(batch, settings.capacity, rng)
        if self._is_still_searching():
            return {}

        sample, fit = memory.sample(rng), None
        if settings.uses_model and not policy.observation_format.states:
            fit = self._fit_model(sample, self._work(batch), settings.effort, rng)
        steps = fit.steps if fit else encoding.steps(memory.batch, sample.rows, self.lags)
        typical = steps.at(sample.typical(rng))
        rounds = int(_ROUNDS * settings.effort * self._work(batch)) + 1
        # A policy that is worth something is not given to critics that know nothing yet.
        is_protected = self.values.is_new and not policy.is_untrained
        waiting = _CRITIC_ONLY_ROUNDS + is_protected * rounds // 2

        horizon = _FIRST_HORIZON + _HORIZON_PER_EPISODE * memory.episodes_seen
        gamma = min(settings.gamma, 1 - 1 / horizon)
        critics = Critics(self.values, encoding, typical, steps, gamma, settings.lam)
        shown = encoding.decisions(typical)
        policy.observe(
            policy.observation_format.present(shown.observations, typical.rewards.shape),
            forget=True,
        )
        self._narrow_noise(len(batch.episode_lengths))
        actor = Actor(policy, self.adam, typical, steps, int(rng.integers(2**62)))
        paths = rounds_of_paths(actor, steps, sample, fit, rng)
        pace = min(_HASTY_EPISODES / memory.episodes_seen, 1) ** 0.5
        params, value_loss = _practise(actor, critics, paths, waiting, rounds, pace, rng)

        params = allowed_params(policy, params)
        report = {"kl": float(policy.compare(shown, params)[1].mean()), "value_loss": value_loss}
        policy.params = params
        return report | ({"model_skill": fit.skill, "delay": self.lags} if fit else {})

    def _is_still_searching(self) -> bool:
        """Whether no episode has yet shown what the task is about."""
        may_search = self.values.is_new and self.memory.episodes_seen < _SEARCH_EPISODES
        return may_search and not gives_a_lead(self._policy.action_format, self.memory.batch)

    def _work(self, batch: Batch) -> float:
        """How much the newest episodes call for. New networks need at least a first episode's."""
        seen, count = self.memory.episodes_seen, len(batch.episode_lengths)
        by_number = (np.arange(seen - count + 1, seen + 1) ** -0.5).sum()
        by_steps = min(len(batch) / len(self.memory), 1) ** 0.5
        return float(min(max(by_number, by_steps, _LEAST_WORK, self.values.is_new), _MOST_WORK))

    def _fit_model(
        self, sample: Sample, work: float, effort: float, rng: np.random.Generator
    ) -> Fit:
        """If older actions seem to matter, a model that sees them takes over if it does better."""

        def fitted(model: Dynamics, work: float) -> Fit:
            steps = self._encoding.steps(self.memory.batch, sample.rows, model.lags)
            return Fit(model, steps, sample, int(_MODEL_STEPS * effort * max(work, 0.1)), rng)

        fit = fitted(self.dynamics, work)
        if rng.random() < 5 * work**2:  # ever more rarely
            lags = find_delay(self._encoding, self.memory.batch, sample.rows, fit.surprises)
            if lags > self.lags:
                rival = fitted(Dynamics(self._encoding, lags, self._key), max(work, 1))
                if rival.mean_surprise < fit.mean_surprise:
                    self._adopt_model(rival.model)
                    return rival
        return fit

    def _adopt_model(self, model: Dynamics) -> None:
        """The critics see as many past actions as it does, and so start again."""
        self.dynamics, self.lags = model, model.lags
        self.values = value_networks(self._encoding, model.lags, self._key + 1)

    def _narrow_noise(self, episodes: int) -> None:
        policy = self._policy
        given = policy.distribution.std(policy.given_own)
        if policy.learn_std and given.size:
            floor = np.minimum(_NARROWEST * given, policy.std)
            std = floor + _NARROWING**episodes * (policy.std - floor)
            own = policy.distribution.with_std(policy.own_params(policy.params), std)
            policy.params = np.append(policy.params[: policy.model.size], own)


def _practise(
    actor: Actor,
    critics: Critics,
    paths: Iterator[Paths],
    waiting: int,
    rounds: int,
    pace: float,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """The mean parameters of the last rounds, and the critics' last mean squared error."""
    for _ in range(waiting):
        train(*critics.lessons(actor, next(paths), pace)[0])
    averaged = int(_AVERAGED_SHARE * rounds) + 1
    total = np.zeros_like(actor.params)
    for left in range(rounds, 0, -1):
        these = next(paths)
        picked = rng.choice(np.argwhere(these.live), _ACTOR_STATES).T
        states, masks = these.steps.states[*picked], these.steps.masks[*picked]
        lesson = actor.lesson(states, masks, critics.values, pace)
        beside, error = critics.lessons(actor, these, pace * min(left / rounds / _SLOWING_SHARE, 1))
        train(lesson, *beside)
        actor.adopt(lesson)
        if left <= averaged:
            total += actor.params
    return total / averaged, error
