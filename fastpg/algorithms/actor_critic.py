"""What the algorithms with a critic share: batches of steps, advantages and normalisation."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

from fastpg.algorithms.base import Agent, count_episodes
from fastpg.batch import Batch
from fastpg.critics import Critic, ExactCritic, NetworkCritic, least_squares_critic
from fastpg.estimators.returns import gae, td_advantages
from fastpg.minibatches import Schedule
from fastpg.models import Layers
from fastpg.normalization import RunningMoments
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, fraction, whole_number

CRITICS = ("least-squares", "network", "exact")
ADVANTAGES = ("gae", "monte-carlo", "td", "exact")
DEFAULT_ENVS = 8


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ActorCritic(Agent, abc.ABC):
    """An update takes `n_steps` steps of each of `num_envs` environments.

    When the budget is in episodes, or the host supplies them, it takes as many steps' worth of
    whole episodes.
    """

    lam: float = 0.95
    n_steps: int | None = None
    normalize_observations: bool = True
    normalize_rewards: bool = True

    default_steps: ClassVar[int] = 2048  # over all environments
    saved: ClassVar[tuple[str, ...]] = (
        "policy",
        "value_function",
        "observed",
        "policy_was_supplied",
    )

    def set_up(self) -> None:
        self.lam = fraction("lam", self.lam)
        count = self.collector.num_envs = self.collector.num_envs or DEFAULT_ENVS
        default = math.ceil(self.default_steps / count)
        self.steps_per_env = (
            default if self.n_steps is None else whole_number("n_steps", self.n_steps)
        )
        self.steps_per_update = count * self.steps_per_env
        self.observed = RunningMoments(self.policy.model.inputs)
        self.value_function = self.make_critic()

    def make_critic(self) -> Critic:
        return self.network_critic(Schedule(10, 128, 1e-3, math.inf))

    def network_critic(self, schedule: Schedule) -> NetworkCritic:
        """Shaped like the policy, or (64, 64) if that has no hidden layers."""
        model = self.policy.model
        layers = Layers(
            self.simulator.observation_format, model.hidden or (64, 64), 1, model.activation
        )
        return NetworkCritic(layers, schedule, self.key, normalize=self.normalize_rewards)

    def episodes_wanted(self, waiting: list[Batch]) -> int:
        missing = self.steps_per_update - sum(map(len, waiting))
        # As many as surely fit, so that where an update falls does not depend on the budget.
        return max(missing // (self.simulator.max_steps or missing), 1) if missing > 0 else 0

    def collect(self, episode_limit: int | None) -> Batch:
        if episode_limit is not None or self.waiting:
            return super().collect(episode_limit)
        return self.collector.collect(self.policy, steps=self.steps_per_env)

    def observe(self, batch: Batch) -> None:
        """Bring the networks' input scaling up to date."""
        critic = self.value_function
        if (
            not isinstance(critic, NetworkCritic)
            or not self.normalize_observations
            or critic.layers.table
        ):
            return
        self.observed.add(batch.observations)
        shift, scale = self.observed.mean, 1 / self.observed.spread
        critic.layers.rescale(shift, scale)
        if self.policy.model.hidden:
            self.policy.rescale_inputs(shift, scale, keep_behavior=self.policy_was_supplied)

    def advantages(self, batch: Batch, lam: float | None = None) -> tuple[Array, Array]:
        """The advantages, and the critic's targets."""
        values, next_values = self.value_function.values(batch)
        ends: Any = {"terminated": batch.terminated, "truncated": batch.truncated}
        ends |= {"gamma": self.gamma, "next_values": next_values}
        advantages = gae(batch.rewards, values, lam=self.lam if lam is None else lam, **ends)
        return self.chosen_advantages(batch, values, advantages, ends), advantages + values

    def chosen_advantages(
        self, batch: Batch, values: Array, generalized: Array, ends: Any
    ) -> Array:
        return generalized


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class ChoosableCritic(ActorCritic, abc.ABC):
    """The lecture's choices of critic and advantage.

    With a time limit and no `n_steps`, an update takes `episodes_per_update` whole episodes.
    """

    critic: str = "least-squares"
    features: Callable[[Array], Any] | None = None
    advantage: str = "gae"
    n: int = 1
    exact_discounting: bool = False
    episodes_per_update: int = 10

    default_steps = 512
    saved = (*ActorCritic.saved, "critic_is_fitted")

    def set_up(self) -> None:
        self.advantage = choice("advantage", self.advantage, ADVANTAGES)
        self.critic = (
            "exact" if self.advantage == "exact" else choice("critic", self.critic, CRITICS)
        )
        self.n = whole_number("n", self.n)
        self.episodes_per_update = whole_number("episodes_per_update", self.episodes_per_update)
        if self.features is not None and self.critic != "least-squares":
            raise ValueError(
                f"features are for the least-squares critic, not the {self.critic} one"
            )
        self.critic_is_fitted = False
        super().set_up()

    @property
    def takes_whole_episodes(self) -> bool:
        return self.n_steps is None and self.simulator.has_time_limit

    def make_critic(self) -> Critic:
        if self.critic == "exact":
            return ExactCritic(self.simulator, self.policy, self.gamma)
        if self.critic == "network":
            return super().make_critic()
        return least_squares_critic(self.simulator.observation_format, self.features)

    def episodes_wanted(self, waiting: list[Batch]) -> int:
        return max(self.episodes_per_update - count_episodes(waiting), 0)

    def criticize(self, batch: Batch) -> Array:
        """The batch's advantages. The critic is fitted to it too, before or after."""
        self.observe(batch)
        # Quadratics extrapolate badly to a new batch, so they see it first unless bias must be nil.
        fit_first = self.critic == "least-squares" and self.advantage != "monte-carlo"
        if fit_first or not self.critic_is_fitted:
            self.value_function.fit(batch, self.advantages(batch, lam=1.0)[1])
            self.critic_is_fitted = True
        advantages, targets = self.advantages(batch)
        if not fit_first:
            self.value_function.fit(batch, targets)
        return advantages

    def collect(self, episode_limit: int | None) -> Batch:
        whole = self.episodes_per_update if self.takes_whole_episodes else None
        return super().collect(episode_limit or whole)

    def chosen_advantages(
        self, batch: Batch, values: Array, generalized: Array, ends: Any
    ) -> Array:
        advantages = generalized
        if isinstance(self.value_function, ExactCritic) and self.advantage == "exact":
            advantages = self.value_function.q_values(batch) - values
        elif self.advantage == "td":
            advantages = td_advantages(batch.rewards, values, n=self.n, **ends)
        elif self.advantage == "monte-carlo":
            advantages = gae(batch.rewards, values, lam=1.0, **ends)
        return advantages * self.gamma**batch.times if self.exact_discounting else advantages
