"""Tuning a policy that the user wrote or trained: steps propose, and whole trials decide."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastpg.data.batch import Batch, join_episodes, split_episodes
from fastpg.learning.gradients import parameter_units
from fastpg.learning.tuning.probes import Probes
from fastpg.learning.tuning.search import Outcome, ParameterSearch
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State, Stateful
from fastpg.sampling.local import Trial

# Unless the user chose the noise: its first and its largest s.d., over that of the start's actions.
_FIRST_NOISE, _MOST_NOISE = 0.25, 1.5


class ControllerTuning(Stateful):
    """Runs `probes` and the `search`'s trials, and keeps in the policy only what they vouch for.

    The search covers the model's parameters. The distribution's own, such as s.d.s, stay as given.

    Attributes
    ----------
    planned, ran : list of Trial
        Those that are yet to run, and one for each episode that waits for an update.
    """

    saved = ("search", "probes", "noise", "most_noise", "planned", "ran")
    keeps_shapes = False

    def __init__(self, policy: Policy, key: int) -> None:
        self._policy, self._size, self._key = policy, policy.model.size, key
        self.is_active = False

    def begin(self) -> None:
        """Start again, from the policy as it is."""
        self._policy.params = self._policy.within_bounds(self._policy.params)
        self._make_parts()

    def _make_parts(self) -> None:
        start, self.is_active = self._policy.params[: self._size].copy(), True
        self.search, self.probes = ParameterSearch(start, *self._bounds(), self._key), Probes(start)
        self.noise = self.most_noise = np.zeros(0)  # the s.d.s that were set here, and their limit
        self.planned: list[Trial] = []
        self.ran: list[Trial] = []

    def state(self) -> State:
        return super().state() if self.is_active else {}

    def restore(self, state: State) -> None:
        self.is_active = False
        if state:
            self._make_parts()
            super().restore(state)
            self.planned, self.ran = (
                [Trial(*each) for each in state[k]] for k in ("planned", "ran")
            )

    @property
    def is_current(self) -> bool:
        """Whether it has begun, and nobody else has changed the policy or its bounds since."""
        if not self.is_active:
            return False
        search, deployed = self.search, self._policy.params[: self._size]
        return np.array_equal([deployed, *self._bounds()], [search.best, search.low, search.high])

    def plan(self, count: int) -> list[Trial]:
        """The next trials, at least this many."""
        while len(self.planned) < count:
            pending = [*self.ran, *self.planned]
            may_probe = self._policy.has_scores and not any(each.is_noisy for each in pending)
            if may_probe and self.probes.is_due() and self.search.returns.size:
                trial = Trial(self._whole(self.probes.params), True)
            else:
                proposed = self.search.propose([each.params[: self._size] for each in pending])
                trial = Trial(self._whole(proposed), False)
                self.probes.pass_turn()
            self.planned = [*self.planned, trial]
        return self.planned

    def mark_run(self, episodes: int) -> None:
        """The first planned trial has given this many episodes, which now wait."""
        trial, *self.planned = self.planned
        self.ran = [*self.ran, *[trial] * episodes]

    def mark_failed(self) -> None:
        """The first planned trial overflowed."""
        (params, is_noisy), *self.planned = self.planned
        if is_noisy:
            self.probes.moved(self.search.best, clarity=0)
        self._conclude([Outcome(params[: self._size], is_noisy, -math.inf, np.zeros(0))])

    def learn(self, batch: Batch, climb: Callable[[Batch], float]) -> None:
        """`climb` moves the policy by a probe's steps, and says how clear its gradient was."""
        if not self.search.returns.size and self._policy.has_scores:
            self._take_scales(batch)
        outcomes, probed = [], []
        for (params, is_noisy), episode in zip(self.ran, split_episodes(batch), strict=True):
            earned, first = episode.episode_returns[0], np.ravel(episode.observations[0])
            outcomes.append(Outcome(params[: self._size], is_noisy, earned, first.astype(float)))
            probed += [episode] if is_noisy else []
        self.ran = []
        if probed:
            self._follow_gradient(join_episodes(probed), climb)
        self._conclude(outcomes)

    def _follow_gradient(self, steps: Batch, climb: Callable[[Batch], float]) -> None:
        policy, deployed = self._policy, self._policy.params
        policy.params = self._whole(self.probes.params)
        clarity = climb(steps)
        moved, policy.params = policy.params[: self._size], deployed
        is_ours = self.noise.size and np.array_equal(policy.std, self.noise)
        if not self.probes.moved(moved, clarity) and is_ours:
            self._set_noise(np.minimum(2 * self.noise, self.most_noise))

    def _conclude(self, outcomes: Sequence[Outcome]) -> None:
        search, probes = self.search, self.probes
        search.learn(outcomes)
        search.choose(probes.params if probes.count else None, probes.credit)
        if probes.count and probes.is_due():
            probes.catch_up(search.centre, search.lead_over(probes.params))
        self._policy.params = self._whole(search.best)

    def _bounds(self) -> tuple[Array, Array]:
        low, high = (
            (limit + 0 * self._policy.params)[: self._size] for limit in self._policy.bounds
        )
        return low, high

    def _whole(self, params: Array) -> Array:
        return np.append(params, self._policy.params[self._size :])

    def _set_noise(self, std: Array) -> None:
        self._policy.std = std
        self.noise = self._policy.std

    def _take_scales(self, batch: Batch) -> None:
        """The first trial shows how much noise suits the plant, and how large parameters are."""
        policy = self._policy
        usual = policy.distribution.initial_own()
        is_default = usual.size and np.array_equal(policy.own_params(policy.params), usual)
        amounts = batch.actions.reshape(len(batch), -1)[:, policy.action_format.choices == 0]
        if (
            is_default
            and not policy.std_is_chosen
            and amounts.shape[1] == policy.distribution.std(usual).size
        ):
            spread = amounts.std(axis=0, dtype=np.float64)
            spread = np.where(spread > 0, spread, policy.std)
            self.most_noise = np.minimum(_MOST_NOISE * spread, policy.std)
            self._set_noise(np.minimum(_FIRST_NOISE * spread, policy.std))
        policy.observe(batch.observations, forget=True)
        units = parameter_units(policy, policy.decisions_in(batch).observations)
        self.search.sizes = policy.standardizer.raw_scales(units)[: self._size] / _FIRST_NOISE
