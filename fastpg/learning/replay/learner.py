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
from fastpg.learning.replay.critics import Critics, ValueNetworks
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
_LEAST_WORK, _LEAST_MODEL_WORK, _MOST_WORK = 0.05, 0.1, 8.0
_DELAY_LOOKS = 5  # a delay is looked for after so many episodes, and then ever more rarely
_CRITIC_ONLY_ROUNDS = 5
_SLOWING_SHARE, _AVERAGED_SHARE = 0.5, 0.3  # of the rounds, at the end
# Early values cannot be trusted far ahead, so the discount rises to the user's.
_FIRST_HORIZON, _HORIZON_PER_EPISODE = 25, 2
_FIRST_SHARE_OF_LIMIT, _EPISODES_PER_LIMIT, _LEAST_HORIZON = 0.2, 150, 15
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

    saved = ("memory", "lags", "dynamics", "values", "adam", "trials")

    def __init__(self, policy: Policy, key: int) -> None:
        self._policy, self._key, self._encoding = policy, key, Encoding(policy)
        self.memory, self.adam = Memory(), Adam(policy.params.size)
        self.trials = 0  # the episodes that the policy itself has run
        self._adopt_model(Dynamics(self._encoding, 0, key))

    @property
    def has_learnt(self) -> bool:
        return not self.values.is_new

    @property
    def noise_hold(self) -> int:
        """Noise that is drawn at every step averages out, so the first episodes hold each draw."""
        return 1 if self.has_learnt or not self._policy.is_untrained else _SEARCH_HOLD

    def restore(self, state: State) -> None:
        lags = whole_number("lags", state["lags"], least=0, most=LONGEST_DELAY)
        self._encoding = Encoding(self._policy)  # whose keys may have come back in another order
        self._adopt_model(Dynamics(self._encoding, lags, self._key))
        super().restore(state)

    def remember(self, batch: Batch, settings: ReplaySettings) -> np.random.Generator:
        """Keep these whole episodes. Returns the random numbers for learning from them."""
        rng = np.random.default_rng([self._key, self.memory.episodes_seen])
        self.memory.add(batch, settings.capacity, rng)
        return rng

    def learn(
        self, batch: Batch, settings: ReplaySettings, *, is_own: bool = True
    ) -> dict[str, float]:
        """Keep these episodes, and learn from all that are kept. Logs do not narrow the noise."""
        policy, memory, encoding = self._policy, self.memory, self._encoding
        rng, trials = self.remember(batch, settings), len(batch.episode_lengths) if is_own else 0
        self.trials += trials
        if self._is_still_searching():
            return {}

        sample, fit = memory.sample(rng), None
        if settings.uses_model and not policy.observation_format.states:
            fit = self._fit_model(sample, self._work(batch), settings.effort, rng)
        steps = fit.steps if fit else encoding.steps(memory.batch, sample.rows, self.lags)
        typical = steps.at(sample.typical(rng))
        rounds = int(_ROUNDS * settings.effort * self._work(batch)) + 1
        # A policy that is worth something is not given to critics that know nothing yet.
        is_protected = not (self.has_learnt or policy.is_untrained)
        waiting = _CRITIC_ONLY_ROUNDS + (rounds // 2 if is_protected else 0)

        gamma = min(settings.gamma, 1 - 1 / self._horizon())
        critics = Critics(self.values, encoding, typical, steps, gamma, settings.lam)
        shown = typical.decisions(encoding.observations(typical.states))
        seen = policy.observation_format.present(shown.observations, typical.rewards.shape)
        policy.observe(seen, forget=True)
        self._narrow_noise(trials)
        actor = Actor(policy, self.adam, typical, steps, int(rng.integers(2**62)))
        paths = rounds_of_paths(actor, steps, sample, fit, rng)
        pace = min(_HASTY_EPISODES / memory.episodes_seen, 1) ** 0.5
        params, value_loss = _practise(actor, critics, paths, waiting, rounds, pace, rng)

        params = allowed_params(policy, params)
        kl, policy.params = float(policy.compare(shown, params)[1].mean()), params
        report = {"kl": kl, "value_loss": value_loss, "discount": gamma}
        return report | (fit.report() if fit else {})

    def _is_still_searching(self) -> bool:
        """Whether no episode has yet shown what the task is about.

        Rewards that depend on the action alone are usually a charge for it, but may be the task.
        """
        batch = self.memory.batch
        if self.has_learnt or gives_a_lead(self._policy.action_format, batch):
            return False
        return self.trials < _SEARCH_EPISODES or not np.ptp(batch.rewards)

    def _horizon(self) -> float:
        """How far ahead values can be trusted. Beyond a time limit, they rest on no real step."""
        seen, batch = self.memory.episodes_seen, self.memory.batch
        horizon, longest = (
            _FIRST_HORIZON + _HORIZON_PER_EPISODE * seen,
            batch.episode_lengths.argmax(),
        )
        if not batch.truncated[batch.ended.rows[longest]]:
            return horizon
        share = _FIRST_SHARE_OF_LIMIT + seen / _EPISODES_PER_LIMIT
        return float(np.clip(share * batch.episode_lengths[longest], _LEAST_HORIZON, horizon))

    def _work(self, batch: Batch) -> float:
        """How much the newest episodes call for. To new networks, all episodes are new."""
        seen = self.memory.episodes_seen
        first = seen - len(batch.episode_lengths) if self.has_learnt else 0
        by_number = (np.arange(first + 1, seen + 1) ** -0.5).sum()
        by_steps = min(len(batch) / len(self.memory), 1) ** 0.5
        return float(np.clip(max(by_number, by_steps), _LEAST_WORK, _MOST_WORK))

    def _fit_model(
        self, sample: Sample, work: float, effort: float, rng: np.random.Generator
    ) -> Fit:
        """If older actions seem to matter, a model that sees them takes over if it does better."""

        def fitted(model: Dynamics) -> Fit:
            steps = self._encoding.steps(self.memory.batch, sample.rows, model.lags)
            share = max(work, 1 if model.changes.is_new else _LEAST_MODEL_WORK)
            return Fit(model, steps, sample, int(_MODEL_STEPS * effort * share), rng)

        fit = fitted(self.dynamics)
        if rng.random() < _DELAY_LOOKS * work**2:
            lags = find_delay(self._encoding, self.memory.batch, sample.rows, fit.surprises)
            if lags > self.lags:
                rival = fitted(Dynamics(self._encoding, lags, self._key))
                if rival.mean_surprise < fit.mean_surprise:
                    self._adopt_model(rival.model)
                    return rival
        return fit

    def _adopt_model(self, model: Dynamics) -> None:
        """The critics see as many past actions as it does, and so start again."""
        self.dynamics, self.lags = model, model.lags
        self.values = ValueNetworks(self._encoding, model.lags, self._key + 1)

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
        critics.catch_up(1.0)
    averaged = int(_AVERAGED_SHARE * rounds) + 1
    total = np.zeros_like(actor.params)
    for left in range(rounds, 0, -1):
        these = next(paths)
        lesson = actor.lesson(these, critics.values, pace, rng)
        beside, error = critics.lessons(actor, these, pace * min(left / rounds / _SLOWING_SHARE, 1))
        train(lesson, *beside)
        actor.adopt(lesson)
        critics.catch_up(pace)
        if left <= averaged:
            total += actor.params
    return total / averaged, error
