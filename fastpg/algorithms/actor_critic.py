"""The options and parts that algorithms with a critic share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from fastpg.algorithms import shared_options
from fastpg.algorithms.agent import Agent
from fastpg.data.batch import Batch
from fastpg.data.spaces import require_within
from fastpg.learning.advantages import ADVANTAGES, Advantages, Judgement, judgement
from fastpg.learning.critics.base import Critic
from fastpg.learning.critics.exact import ExactCritic
from fastpg.learning.critics.least_squares import Features, least_squares_critic
from fastpg.learning.critics.levelled import LevelledCritic
from fastpg.learning.critics.network import NetworkCritic
from fastpg.learning.exploration import RewardSearch
from fastpg.learning.saturation import drawn_back
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, ArrayLike, as_array, require_finite
from fastpg.runtime.checks import fraction, non_negative, positive, whole_number, widths
from fastpg.training.algorithm import Quota, Report
from fastpg.training.options import Configurable, Option, Real, function, one_of, optional

type CriticMaker = Callable[[Policy], Critic]

_FOR_AVERAGE_REWARD = 8
_SEARCHERS = 16  # episodes in flight that count in full


class ActorCritic(Agent):
    """A base for algorithms that judge their steps by a critic, `value_function`.

    A subclass defines `update`, which calls `advantages` and then trains the policy and the critic.
    """

    critic: Option[str | CriticMaker] = Option(
        "network",
        "network, least-squares, exact, or a function that makes a Critic from the policy.",
        one_of(("network", "least-squares", "exact"), or_function=True),
    )
    features: Option[Features | None] = Option(
        None, "A function from observations to a least-squares critic's inputs.", optional(function)
    )
    critic_hidden: Option[Sequence[int] | None] = Option(
        None, "A network critic's layers; by default the policy's, or (64, 64).", optional(widths)
    )
    critic_learning_rate: Real[float | None] = Real(
        None, "A network critic's step size; 0.001, or PPO's learning_rate.", optional(non_negative)
    )
    lam: Real[float] = Real(
        0.95, "The lambda of GAE: 0 trusts the critic, 1 the returns.", fraction
    )
    n_steps: Option[int | None] = Option(
        None, "Steps of each environment that an update takes.", optional(whole_number)
    )
    normalize_observations: Option[bool] = Option(True, "Standardise the inputs of networks.")
    normalize_rewards: Option[bool] = Option(
        True, "Take the level out of a built-in critic's rewards, and scale a network's."
    )

    default_envs = 8
    default_steps: ClassVar[int] = 2048  # for an update, over all the environments

    def set_up(self) -> None:
        critic = self._make_critic(self.critic)
        is_built_in = not callable(self.critic) and not isinstance(critic, ExactCritic)
        self.value_function = LevelledCritic(critic) if is_built_in else critic
        self._judgement: Judgement | None = None  # of the batch that is being learnt from

    @property
    def batch_growth(self) -> int:
        """Multiplies the default batch. With no discount and no end, advantages are noisiest."""
        return _FOR_AVERAGE_REWARD if self.never_ends and self.gamma == 1 else 1

    def quota(self) -> Quota:
        usual = math.ceil(self.batch_growth * self.default_steps / self.collector.width)
        return Quota(steps=self.n_steps or usual)

    def observe(self, batch: Batch) -> None:
        if self.normalize_observations or not self.policy.model.hidden:
            super().observe(batch)
        critic = self.value_function
        critic = critic.inner if isinstance(critic, LevelledCritic) else critic
        if self.normalize_observations and isinstance(critic, NetworkCritic):
            critic.observe(batch.observations)

    def learn_from(self, batch: Batch) -> Report:
        self._judgement, critic = None, self.value_function
        if isinstance(critic, LevelledCritic) and self.normalize_rewards:
            critic.watch(batch, self.gamma)
            report = super().learn_from(batch)
            critic.follow(batch)
        else:
            report = super().learn_from(batch)
        return {**self._judgement.critics_record(), **report} if self._judgement else report

    def state_values(self, observations: object, *, times: ArrayLike | int = 0) -> Array:
        """The discounted return that the critic expects from each state, in the rewards' units.

        Parameters
        ----------
        observations
            As for `Policy.act`.
        times : int or array_like
            How many steps into its episode each was seen. It matters if all episodes terminate
            after the same number of steps.

        Returns
        -------
        ndarray
            Of the observations' leading shape: a NumPy scalar for one observation.
        """
        layout = self.policy.observation_format
        rows, leading = layout.rows(observations)
        require_finite("observations", rows)
        steps = np.broadcast_to(as_array("times", times), leading).ravel()
        require_within("times", steps, 0, self.simulator.max_steps or 2**62)
        states = layout.present(rows, (len(rows),))
        values = self.value_function.predict(states, steps.astype(np.int64))
        return np.asarray(values, np.float64).reshape(leading)[()]

    def advantages(self, batch: Batch) -> Advantages:
        """The batch's advantages, and targets for the critic, whose errors go into the history."""
        self._judgement = self.judge(batch)
        return Advantages(*self._judgement[:2])

    def judge(self, batch: Batch) -> Judgement:
        """What the critic makes of a batch. Nothing is learnt or recorded."""
        return judgement(batch, self.value_function, self.gamma, self.lam)

    def _make_critic(self, kind: str | CriticMaker) -> Critic:
        if kind != "least-squares" and self.features is not None:
            raise ValueError(f"features are for the least-squares critic, not for {kind!r}")
        if kind != "network" and (self.critic_hidden, self.critic_learning_rate) != (None, None):
            raise ValueError("critic_hidden and critic_learning_rate need critic='network'")
        if callable(kind):
            if not isinstance(critic := kind(self.policy), Critic):
                raise ValueError(f"critic must make a fastpg.Critic, not {critic!r}")
            return critic
        if kind == "exact":
            return ExactCritic(self.policy, self.simulator, self.gamma)
        if kind == "least-squares":
            return least_squares_critic(self.policy.observation_format, self.features)
        return NetworkCritic(
            self.policy,
            hidden=self.critic_hidden,
            learning_rate=self.critic_learning_rate,
            normalize=self.normalize_rewards,
            seed=self.key,
        )


class _LambdaByActions(Real[float]):
    """Unless it is given, GAE looks 20 steps ahead over the root of the action's size, or 7.

    A long look copes with delays and hidden state. But it gathers the noise of every number in the
    action, so with many of them it pays to trust the critic sooner.
    """

    def current(self, kept: Any, owner: Configurable) -> float:
        if kept is not None:
            return super().current(kept, owner)
        return max(1 - math.sqrt(owner.given["policy"].action_format.size) / 20, 0.85)


class DeepActorCritic(ActorCritic):
    """Adds the defaults that suit hard tasks: hidden layers, and a search for sparse rewards."""

    gamma: Real[float] = ActorCritic.gamma.with_default(0.995)
    lam: Real[float] = _LambdaByActions(
        None,  # type: ignore[arg-type]
        "The lambda of GAE; by default 0.95, falling to 0.85 for actions of many numbers.",
        optional(fraction),  # type: ignore[arg-type]
    )
    noise_hold: Real[float | None] = Real(
        None,
        "Steps that a draw of the noise lasts; by default 1, or 16 until a sparse reward is found.",
        optional(positive),
    )

    default_hidden = (64, 64)

    def set_up(self) -> None:
        super().set_up()
        self.reward_search = RewardSearch(self.policy.action_format)

    def quota(self) -> Quota:
        hold = self.noise_hold or self.reward_search.noise_hold(self._search_steps)
        return super().quota()._replace(noise_hold=min(math.ceil(hold), 2**31))

    def observe(self, batch: Batch) -> None:
        is_new = not self.history and self.policy.is_untrained
        self.reward_search.watch(batch, self._search_steps, may_begin=is_new)
        super().observe(batch)

    @property
    def _search_steps(self) -> int:
        """A search takes time in each episode, so having many does not use it up sooner."""
        return self.steps * _SEARCHERS // max(len(self.host), _SEARCHERS)

    def advantages(self, batch: Batch) -> Advantages:
        advantages, targets = super().advantages(batch)
        return Advantages(drawn_back(advantages, self.policy, batch), targets)


class TextbookActorCritic(ActorCritic):
    """Adds the textbook's choices of advantage, with a least-squares critic by default.

    With a time limit and no `n_steps`, an update takes `episodes_per_update` whole episodes.
    """

    critic: Option[str | CriticMaker] = ActorCritic.critic.with_default("least-squares")
    advantage: Option[str] = Option("gae", "Or monte-carlo, td, or exact.", one_of(ADVANTAGES))
    n: Option[int] = Option(1, "Rewards that a td advantage looks ahead.")
    exact_discounting: Option[bool] = shared_options.exact_discounting
    episodes_per_update: Option[int] = shared_options.episodes_per_update

    default_steps = 512
    saved = ("critic_is_fitted",)

    def set_up(self) -> None:
        super().set_up()
        self.critic_is_fitted = False

    def quota(self) -> Quota:
        whole = self.n_steps is None and self.simulator.has_time_limit
        return Quota(None if whole else super().quota().steps, self.episodes_per_update)

    def judge_and_fit(self, batch: Batch) -> Array:
        """The batch's advantages. The critic is fitted to the batch too, before or after."""
        critic = self.value_function
        # A least-squares critic extrapolates badly, so it is fitted first, unless that would bias
        # Monte Carlo advantages.
        fit_first = self.critic == "least-squares" and self.advantage != "monte-carlo"
        if fit_first or not self.critic_is_fitted:
            critic.fit(batch, judgement(batch, critic, self.gamma, lam=1.0).targets)
            self.critic_is_fitted = True
        advantages, targets = self.advantages(batch)
        if not fit_first:
            critic.fit(batch, targets)
        return advantages

    def judge(self, batch: Batch) -> Judgement:
        judged = judgement(batch, self.value_function, self.gamma, self.lam, self.advantage, self.n)
        if not self.exact_discounting:
            return judged
        return judged._replace(advantages=judged.advantages * self.gamma**batch.times)

    def _make_critic(self, kind: str | CriticMaker) -> Critic:
        return super()._make_critic("exact" if self.advantage == "exact" else kind)
