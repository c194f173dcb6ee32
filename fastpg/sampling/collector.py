"""Collecting experience, in this process or in others."""

import functools
import itertools
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager

import cloudpickle
import numpy as np

from fastpg.data.batch import Batch, join_environments
from fastpg.envs.kinds import EnvLike
from fastpg.envs.simulator import Overflow, SimulatorError
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.pools import pool_for
from fastpg.runtime.pools.base import Pool, WorkerLost
from fastpg.sampling.local import LocalCollector, Salvage, Share, Trial, gathered, run_trial
from fastpg.sampling.remote import Done, Method, Setting, Task
from fastpg.sampling.tenants import Tenants

MOST_TASKS = 64


class Collector(LocalCollector):
    """Runs policies in `num_envs` copies of an environment, continuing where it stopped.

    Episodes are numbered, and an episode's number and the seed alone decide its randomness. Use
    the collector in a `with` block, or call `close`, to release the environments that it made and
    to end its workers.

    Parameters
    ----------
    env
        An id, an environment, or a function that makes one.
    num_envs : int, optional
        By default 1 for `steps=`. For `episodes=` it affects only the speed.
    seed : int, optional
    metrics : sequence of str
        Fields of the state, or keys of the `info`, to record after each step.
    workers : int, optional
        Step a Python simulator in this many processes, with the same result.
    executor : concurrent.futures.Executor, optional
        Or in these processes, such as a Dask cluster's.

    Examples
    --------
    >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
    >>> with fastpg.Collector("CartPole-v1", num_envs=4, seed=0) as collector:
    ...     collector.collect(policy, steps=32).observations.shape
    (32, 4, 4)
    """

    def __init__(
        self,
        env: EnvLike,
        *,
        num_envs: int | None = None,
        seed: int | None = None,
        metrics: Sequence[str] = (),
        workers: int | None = None,
        executor: Executor | Pool | None = None,
    ) -> None:
        super().__init__(env, num_envs=num_envs, seed=seed, metrics=metrics)
        self.pool = pool_for(executor, workers, runs_in_threads=self.simulator.thread_safe)
        if self.pool and (obstacle := self.simulator.why_not_in_workers):
            raise ValueError(obstacle)
        self._owns_pool = self.pool is not executor
        self._tenants: Tenants | None = None
        self._tenants_suit: object = None
        self._pickled_policy: tuple[Policy | None, bytes] = None, b""

    @property
    def open_episodes(self) -> Array | None:
        return self._tenants.open_episodes if self._tenants else super().open_episodes

    def collect_episodes(
        self,
        policy: Policy,
        episodes: int,
        salvage: Salvage | None = None,
        deterministic: bool = False,
    ) -> Batch:
        if self.pool is None:
            return super().collect_episodes(policy, episodes, salvage, deterministic)
        collect = functools.partial(LocalCollector.collect_episodes, deterministic=deterministic)
        results = self._results(policy, self._episode_tasks(collect, episodes))
        return gathered((done.result for done in results), salvage)

    def collect_trials(
        self, policy: Policy, trials: Sequence[Trial], episodes: int = 1
    ) -> Iterator[Batch | Overflow]:
        if self.pool is None:
            return super().collect_trials(policy, trials, episodes)
        runs = [functools.partial(run_trial, trial) for trial in trials]
        tasks = [task for run in runs for task in self._episode_tasks(run, episodes)]
        return (done.result for done in self._results(policy, tasks))

    def returns(self, policy: Policy, episodes: int, deterministic: bool = False) -> Array:
        if self.pool is None:
            return super().returns(policy, episodes, deterministic)
        score = functools.partial(LocalCollector.returns, deterministic=deterministic)
        results = self._results(policy, self._episode_tasks(score, episodes))
        return np.concatenate([done.result for done in results])

    def collect_steps(self, policy: Policy, steps: int, deterministic: bool = False) -> Batch:
        if self.pool is None:
            return super().collect_steps(policy, steps, deterministic)
        collect = functools.partial(LocalCollector.collect_steps, deterministic=deterministic)
        step = self._step_and_move if self.simulator.resumable else self._step_in_place
        return step(self.pool, collect, policy, steps)

    def drop_open_episodes(self) -> None:
        super().drop_open_episodes()
        if self._tenants:
            self._tenants.drop_open_episodes()

    def close(self) -> None:
        """Release the environments and the workers. Collecting again makes new ones."""
        super().close()
        if self.pool and self._owns_pool:
            self.pool.close()
        self._dismiss_tenants()

    def _step_and_move(
        self, pool: Pool, collect: Method[Batch], policy: Policy, steps: int
    ) -> Batch:
        """The open episodes go out with the tasks, and come back."""
        state, tasks = self.state(), []
        for start, stop in _cuts(self.width, pool.most_shares):
            fleet = state["fleet"] and {k: v[start:stop] for k, v in state["fleet"].items()}
            share = Share(np.arange(start, stop), self.width)
            tasks.append(Task(collect, steps, state | {"fleet": fleet}, share))
        batches, states, _ = zip(*self._results(policy, tasks), strict=True)
        fleets = [each["fleet"] for each in states]
        joined = {name: np.concatenate([fleet[name] for fleet in fleets]) for name in fleets[0]}
        self.restore(state | {"fleet": joined})
        return join_environments(batches)

    def _step_in_place(
        self, pool: Pool, collect: Method[Batch], policy: Policy, steps: int
    ) -> Batch:
        setting = self._setting(policy)
        # A C simulator's data can be swapped. A function's environments are made once.
        env = self.simulator.description is self.simulator and setting.env
        suit = self.width, env, policy.action_format.key_order, policy.model.memory_size
        if self._tenants is None or suit != self._tenants_suit:
            self.drop_open_episodes()
            self._dismiss_tenants()
            self._tenants, self._tenants_suit = Tenants(pool, self.width, self.simulator.name), suit
        start = self.state() | {"first_episode": self.first_episode}
        with self._closing_on_failure():
            return self._tenants.step(collect, steps, setting, start)

    def _dismiss_tenants(self) -> None:
        tenants, self._tenants = self._tenants, None
        if tenants:
            tenants.leave()

    def _episode_tasks[Result](self, method: Method[Result], episodes: int) -> list[Task[Result]]:
        self.drop_open_episodes()
        state, first = self.state(), self.first_episode
        self.first_episode += episodes
        return [
            Task(method, stop - start, state | {"first_episode": first + start})
            for start, stop in _cuts(episodes, MOST_TASKS)
        ]

    def _results[Result](self, policy: Policy, tasks: list[Task[Result]]) -> Iterator[Done[Result]]:
        assert self.pool is not None
        setting = self._setting(policy)
        with self._closing_on_failure():
            yield from self.pool.map([functools.partial(task.run, setting) for task in tasks])  # type: ignore[misc]

    def _setting(self, policy: Policy) -> Setting:
        self.require_fit(policy)
        # The policy is pickled once, and then only its numbers, so workers keep what they load.
        if self._pickled_policy[0] is not policy:
            self._pickled_policy = policy, _pickled("the policy", policy)
        env = _pickled(self.simulator.name, self.simulator.description)
        shared = policy.state(), self.metrics.names, self.noise_hold
        return Setting(env, self._pickled_policy[1], *shared)

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerLost):
                raise SimulatorError(f"{self.simulator.name} failed in {error}") from None
            raise


def _cuts(count: int, most: int) -> list[tuple[int, int]]:
    tasks = min(count, most)
    return list(itertools.pairwise(count * task // tasks for task in range(tasks + 1)))


def _pickled(name: str, value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"{name} cannot be sent to workers ({error}); create such objects inside the function"
        ) from None
