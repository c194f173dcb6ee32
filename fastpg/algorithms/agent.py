"""What users do with any algorithm: learn, tell, evaluate and save."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from fastpg.data.batch import Batch
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, ArrayLike
from fastpg.runtime.files import PathLike
from fastpg.sampling.logged import logged_episode
from fastpg.sampling.one_off import evaluate
from fastpg.training.algorithm import Algorithm
from fastpg.training.checkpoint import write_checkpoint
from fastpg.training.history import History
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

    def tell(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        terminated: bool,
        final_observation: object = None,
        action_masks: ArrayLike | None = None,
    ) -> None:
        """Learn from one episode that your own loop ran with `policy.sample`.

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
        """
        ending = {"final_observation": final_observation, "action_masks": action_masks}
        Loop(self).absorb(self._told(observations, actions, rewards, terminated, **ending))

    def evaluate(
        self,
        *,
        episodes: int = 100,
        steps: int | None = None,
        env: EnvLike | None = None,
        seed: int | None = None,
        deterministic: bool = False,
        policy: Policy | None = None,
    ) -> Array:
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

        Returns
        -------
        ndarray
            Shape (episodes,): each one's undiscounted return.
        """
        simulator = self.simulator if env is None or env is self.env else as_simulator(env)
        return evaluate(
            simulator,
            policy or self.policy,
            episodes=episodes,
            steps=steps,
            seed=seed,
            deterministic=deterministic,
            executor=None if simulator.fixed_count else self.executor,
        )

    def save(self, path: PathLike) -> None:
        """Write a checkpoint to `path`, from which `fastpg.load` continues the run."""
        write_checkpoint(self, path)

    def close(self) -> None:
        """Release the environments that the agent made. Learning again makes new ones."""
        self.collector.close()

    def _told(
        self, observations: Any, actions: Any, rewards: ArrayLike, terminated: bool, **others: Any
    ) -> Batch:
        if np.ndim(terminated) or terminated not in (0, 1):
            raise ValueError(f"terminated must be one flag for the episode, not {terminated!r}")
        if self.bootstraps and not terminated and others.get("final_observation") is None:
            raise ValueError("an episode that did not terminate needs its final_observation")
        steps = observations, actions, rewards
        return logged_episode(self.policy, *steps, terminated=terminated, **others)
