"""Rollouts on a `concurrent.futures` executor.

A task carries all that it needs and leaves nothing behind, so it gives the same bits on any worker
and can be run again if one dies.
"""

import dataclasses
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeAlias, TypeVar

import cloudpickle
import numpy as np

from fastpg.data.batch import Batch, join_environments
from fastpg.envs.kinds import EnvLike
from fastpg.envs.simulator import Overflow
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State
from fastpg.sampling.collector import Collector, Salvage, Trial, gathered, run_trial

Result = TypeVar("Result")
_Method: TypeAlias = Callable[[Collector, Policy, int], Result]

MOST_TASKS = 64


class RemoteCollector(Collector):
    """Keeps the random state and the open episodes here, and has workers do the stepping."""

    def __init__(
        self,
        env: EnvLike,
        executor: Executor,
        *,
        num_envs: int | None,
        seed: int | None,
        metrics: Sequence[str],
    ) -> None:
        super().__init__(env, num_envs=num_envs, seed=seed, metrics=metrics)
        if self.simulator.borrowed is not None:
            raise ValueError("workers cannot step your own object; pass a function that makes one")
        if not hasattr(executor, "submit"):
            raise ValueError(f"executor must be a concurrent.futures executor, not {executor!r}")
        self._executor = executor
        self._pickled_policy: tuple[Policy | None, bytes] = None, b""

    def collect_episodes(
        self,
        policy: Policy,
        episodes: int,
        salvage: Salvage | None = None,
        deterministic: bool = False,
    ) -> Batch:
        collect = functools.partial(Collector.collect_episodes, deterministic=deterministic)
        results = self._results(policy, self._episode_tasks(collect, episodes))
        return gathered((batch for batch, _ in results), salvage)

    def collect_trials(
        self, policy: Policy, trials: Sequence[Trial], episodes: int = 1
    ) -> Iterator[Batch | Overflow]:
        runs = [functools.partial(run_trial, trial) for trial in trials]
        tasks = [task for run in runs for task in self._episode_tasks(run, episodes)]
        return (result for result, _ in self._results(policy, tasks))

    def returns(self, policy: Policy, episodes: int, deterministic: bool = False) -> Array:
        score = functools.partial(Collector.returns, deterministic=deterministic)
        tasks = self._episode_tasks(score, episodes)
        return np.concatenate([returns for returns, _ in self._results(policy, tasks)])

    def collect_steps(self, policy: Policy, steps: int, deterministic: bool = False) -> Batch:
        if not self.simulator.resumable:
            raise ValueError(
                f"the state of {self.simulator.name} cannot be sent to workers in mid-episode; "
                "with an executor, give the budget in episodes"
            )
        count, state, tasks = self.num_envs or 1, self.state(), []
        collect = functools.partial(Collector.collect_steps, deterministic=deterministic)
        for start, stop in _shares(count):
            fleet = state["fleet"] and {k: v[start:stop] for k, v in state["fleet"].items()}
            tasks.append(
                _Task(collect, steps, state | {"fleet": fleet}, stop - start, (start, count))
            )
        batches, states = zip(*self._results(policy, tasks), strict=True)
        fleets = [each["fleet"] for each in states]
        joined = {name: np.concatenate([fleet[name] for fleet in fleets]) for name in fleets[0]}
        self.restore(state | {"fleet": joined})
        return join_environments(batches)

    def _episode_tasks(self, method: _Method[Result], episodes: int) -> list["_Task[Result]"]:
        self.drop_open_episodes()
        state, first = self.state(), self.first_episode
        self.first_episode += episodes
        return [
            _Task(method, stop - start, state | {"first_episode": first + start})
            for start, stop in _shares(episodes)
        ]

    def _results(
        self, policy: Policy, tasks: list["_Task[Result]"]
    ) -> Iterator[tuple[Result, State]]:
        self.require_fit(policy)
        # The policy is pickled once, and then only its numbers, so workers keep what they compile.
        if self._pickled_policy[0] is not policy:
            self._pickled_policy = policy, cloudpickle.dumps(policy)
        env, pickled = cloudpickle.dumps(self.simulator.description), self._pickled_policy[1]
        work = functools.partial(
            _work, env, self.metrics.names, pickled, policy.state(), self.noise_hold
        )
        futures = [self._executor.submit(work, task) for task in tasks]
        try:
            for future in futures:
                yield future.result()
        except BaseException:
            for future in futures:
                future.cancel()
            raise


@dataclasses.dataclass
class _Task(Generic[Result]):
    """Call `method(collector, policy, amount)` on a collector that is in this `state`."""

    method: _Method[Result]
    amount: int
    state: State
    num_envs: int | None = None
    share: tuple[int, int] | None = None


def _shares(count: int) -> list[tuple[int, int]]:
    tasks = min(count, MOST_TASKS)
    return list(itertools.pairwise(count * task // tasks for task in range(tasks + 1)))


@functools.lru_cache(maxsize=64)
def _unpickled(
    thread: int, env: bytes, metrics: tuple[str, ...], policy: bytes
) -> tuple[Collector, Policy]:
    """Each worker thread keeps its own, since making a simulator can be costly too."""
    return Collector(cloudpickle.loads(env), metrics=metrics), cloudpickle.loads(policy)


def _work(
    env: bytes,
    metrics: tuple[str, ...],
    pickled_policy: bytes,
    learnt: State,
    noise_hold: int,
    task: _Task[Result],
) -> tuple[Result, State]:
    collector, policy = _unpickled(threading.get_ident(), env, metrics, pickled_policy)
    policy.restore(learnt)
    collector.num_envs, collector.share = task.num_envs, task.share
    collector.noise_hold = noise_hold
    collector.restore(task.state)
    return task.method(collector, policy, task.amount), collector.state()
