"""What users do with any algorithm: learn, ask, tell, evaluate and save."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np

from fastpg.data.batch import Batch
from fastpg.data.metrics import metric_names
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.learning.staleness import reweighted
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, ArrayLike, finite_array
from fastpg.runtime.files import PathLike
from fastpg.sampling.logged import as_sampled, logged_episode
from fastpg.sampling.one_off import evaluate
from fastpg.training.algorithm import Algorithm
from fastpg.training.checkpoint import write_checkpoint
from fastpg.training.history import History
from fastpg.training.hosting import longest_stretch
from fastpg.training.loop import Budget, Loop


class Agent(Algorithm):
    """The base of every algorithm. It learns into `policy`, the very object that you pass.

    Each option is also an attribute. An assignment is checked at once, and either applies from the
    next update or raises. To write an algorithm, declare its options and define `set_up`, `quota`
    and `update`.

    Attributes
    ----------
    history : History
        One row for each batch so far.
    steps, episodes : int
        How many have been run so far.
    """

    def learn(
        self,
        *,
        episodes: int | None = None,
        steps: int | None = None,
        callback: Callable[[Self], object] | Sequence[Callable[[Self], object]] | None = None,
        progress: bool | None = None,
        save_to: PathLike | None = None,
        save_every: int | None = None,
    ) -> History:
        """Train for a further budget. A run does not depend on how its budget is cut into calls.

        Parameters
        ----------
        episodes : int, optional
            Start at most this many. Any that are too few for an update wait for the next call.
        steps : int, optional
            Or take this many, rounded up to a whole batch.
        callback : callable or sequence of them, optional
            Each is called with the agent after every batch, and stops training by returning True.
        progress : bool, optional
            Whether to show a bar. By default there is one in a terminal or a notebook.
        save_to : str or path, optional
            Where to write a checkpoint, however training ends.
        save_every : int, optional
            Write it after every so many episodes too.

        Returns
        -------
        History
            Of the whole run, including earlier calls.

        Examples
        --------
        >>> agent = fastpg.PPO("CartPole-v1", seed=0)
        >>> history = agent.learn(steps=50_000)
        >>> bool(history.returns[-1] > 200)
        True
        """
        given = callback if isinstance(callback, Sequence) else [callback]
        callbacks = [each for each in given if each is not None]
        if not all(map(callable, callbacks)):
            raise ValueError(f"callback must be a function of the agent, not {callback!r}")
        budget = Budget.of(episodes, steps)
        Loop(self, save_to, save_every).learn(budget, callbacks, progress)
        return self.history

    def ask(self, observations: Any, *, ids: Any = None, action_mask: Any = None) -> Any:
        """Actions for episodes that your own loop runs. Follow each with `tell_step`.

        Parameters
        ----------
        observations
            One row for each episode, or a single observation.
        ids : sequence, optional
            Numbers, strings or tuples that name the episodes or agents; by default the row numbers.
            Any may be asked, in any order. An id whose episode has ended starts a new one.
        action_mask : optional
            As for `Policy.act`.

        Returns
        -------
        actions
            Ready to apply, as from `Policy.act`.

        Examples
        --------
        >>> from gymnasium.spaces import Box, Discrete
        >>> agent = fastpg.PPO(fastpg.Spaces(Box(-1, 1, (3,)), Discrete(2)))
        >>> agent.ask(np.zeros((2, 3)), ids=["north", "south"]).shape
        (2,)
        >>> agent.tell_step([1.5], np.ones((1, 3)), terminated=[True], ids=["south"])
        >>> agent.steps, agent.episodes
        (1, 1)
        """
        self.policy.require_scores()
        noise = self.collector.keys[1], self.quota().noise_hold
        return self.host.ask(self.policy, observations, ids, action_mask, *noise)

    def tell_step(
        self,
        rewards: ArrayLike | float,
        next_observations: Any,
        *,
        terminated: ArrayLike | bool,
        truncated: ArrayLike | bool | None = None,
        ids: Any = None,
        metrics: Mapping[str, ArrayLike | float] | None = None,
    ) -> None:
        """Say what the actions from `ask` led to. The agent updates when it has enough steps.

        Parameters
        ----------
        rewards, terminated, truncated : array_like
            One for each row, or one for them all.
        next_observations
            The states that were really reached, before any reset.
        ids : sequence, optional
            As for `ask`, though they need not be the same ones, nor in the same order.
        metrics : dict, optional
            By name, each like `rewards`. It must hold the agent's `metrics`, and those with limits.
        """
        truncated = False if truncated is None else truncated
        numbers = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        given = next_observations, numbers, self._checked_metrics(metrics), longest_stretch(self)
        steps, episodes = self.host.tell(self.policy, ids, *given)
        self.steps, self.episodes = self.steps + steps, self.episodes + episodes
        Loop(self).absorb_hosted()

    def abandon(self, ids: Any = None) -> None:
        """Give up episodes that were asked for but will not go on. Their steps so far are kept.

        Parameters
        ----------
        ids : sequence, optional
            By default all, as after a restart of the host.
        """
        self.host.abandon(ids)

    def tell(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        terminated: bool,
        final_observation: object = None,
        action_masks: ArrayLike | None = None,
        log_probs: ArrayLike | None = None,
        metrics: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Learn from one episode that your own loop ran with `policy.sample`.

        If the policy has been updated since, the episode is weighted for that.

        Parameters
        ----------
        observations, actions, rewards : array_like
            One of each per step, along the first axis. Give the actions as sampled, unclipped.
        terminated : bool
            False if the episode was cut short, by a time limit for example.
        final_observation : optional
            The state after the last action. It is needed if the episode was cut short.
        action_masks : array_like, optional
            Shape (steps, choices): the masks that were passed to `sample`.
        log_probs : array_like, optional
            As `sample` gave them. They are needed only if a copy of the policy did the sampling.
        metrics : dict, optional
            As for `tell_step`, with one number per step.
        """
        ending = {"final_observation": final_observation, "action_masks": action_masks}
        episode = self._told(
            observations, actions, rewards, terminated, log_probs=log_probs, **ending
        )
        given, shape = self._checked_metrics(metrics), episode.rewards.shape
        measured = {name: finite_array(name, values, shape) for name, values in given.items()}
        sampled = as_sampled(episode, self.policy)
        episode = reweighted(sampled if log_probs is None else episode, self.policy)
        Loop(self).absorb(dataclasses.replace(episode, metrics=measured))

    @overload
    def evaluate(
        self,
        *,
        episodes: int = ...,
        steps: int | None = ...,
        env: EnvLike | None = ...,
        seed: int | None = ...,
        deterministic: bool = ...,
        policy: Policy | None = ...,
        metrics: None = ...,
    ) -> Array: ...
    @overload
    def evaluate(
        self,
        *,
        episodes: int = ...,
        steps: int | None = ...,
        env: EnvLike | None = ...,
        seed: int | None = ...,
        deterministic: bool = ...,
        policy: Policy | None = ...,
        metrics: Sequence[str],
    ) -> dict[str, Array]: ...
    def evaluate(
        self,
        *,
        episodes: int = 100,
        steps: int | None = None,
        env: EnvLike | None = None,
        seed: int | None = None,
        deterministic: bool = False,
        policy: Policy | None = None,
        metrics: Sequence[str] | None = None,
    ) -> Array | dict[str, Array]:
        """Run the policy on fresh episodes. Nothing that is learnt changes.

        Parameters
        ----------
        episodes : int
        steps : int, optional
            For a task that never ends: make each run this long, and score its reward per step.
        env : optional
            Another environment to use than the agent's own.
        seed : int, optional
            One seed gives any two policies the same episodes.
        deterministic : bool
            Take the likeliest action instead of sampling.
        policy : Policy, optional
            Another policy to score than the agent's own.
        metrics : sequence of str, optional
            Score these too, in the same way as the reward.

        Returns
        -------
        ndarray or dict
            Shape (episodes,): each one's undiscounted return. With `metrics`, a dict of such
            arrays, by "returns" and their names.
        """
        simulator = self.simulator if env is None or env is self.env else as_simulator(env)
        is_for_pool = not simulator.why_not_in_workers and (
            self.executor or not simulator.thread_safe
        )
        return evaluate(
            simulator,
            policy or self.policy,
            episodes=episodes,
            steps=steps,
            seed=seed,
            deterministic=deterministic,
            executor=self.collector.pool if is_for_pool else None,
            metrics=metrics,
        )

    def save(self, path: PathLike) -> None:
        """Write a checkpoint to `path`, from which `fastpg.load` continues the run."""
        write_checkpoint(self, path)

    def close(self) -> None:
        """Release its environments and its workers. Learning again makes new ones."""
        self.collector.close()

    def _checked_metrics(self, given: Mapping[str, Any] | None) -> Mapping[str, Any]:
        if given is None and not self.measured:
            return {}
        if not isinstance(given, Mapping) or not given.keys() >= {*self.measured}:
            raise ValueError(f"metrics must be a dict that holds {list(self.measured)}")
        self.history.require_room_for(metric_names("metrics", given))
        return given

    def _told(
        self, observations: Any, actions: Any, rewards: ArrayLike, terminated: bool, **others: Any
    ) -> Batch:
        if np.ndim(terminated) or terminated not in (0, 1):
            raise ValueError(f"terminated must be one flag for the episode, not {terminated!r}")
        if self.bootstraps and not terminated and others.get("final_observation") is None:
            raise ValueError("an episode that did not terminate needs its final_observation")
        steps = observations, actions, rewards
        return logged_episode(self.policy, *steps, terminated=terminated, **others)
