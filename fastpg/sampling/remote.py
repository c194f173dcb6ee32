"""Rollouts on a `concurrent.futures` executor.

A task carries all that it needs and leaves nothing behind, so it gives the same bits on any worker
and can be run again if one dies.
"""

import functools
import itertools
import threading
from concurrent.futures import Executor
from typing import Any

import cloudpickle
import numpy as np

from fastpg.data.batch import Batch, join_environments, join_episodes
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.state import State
from fastpg.sampling.collector import Collector

MOST_TASKS = 64


class RemoteCollector(Collector):
    """Keeps the random state and the open episodes here, and has workers do the stepping."""

    def __init__(self, env: Any, executor: Executor, **options: Any) -> None:
        super().__init__(env, **options)
        if self.simulator.borrowed is not None:
            raise ValueError("workers cannot step your own object; pass a function that makes one")
        if not hasattr(executor, "submit"):
            raise ValueError(f"executor must be a concurrent.futures executor, not {executor!r}")
        self._executor = executor
        self._pickled_policy: tuple[Policy | None, bytes] = None, b""

    def collect_episodes(self, policy: Policy, episodes: Any) -> Batch:
        return join_episodes(self._episodes("collect_episodes", policy, episodes))

    def returns(self, policy: Policy, *, episodes: int, deterministic: bool = False) -> Array:
        return np.concatenate(
            self._episodes("returns", policy, episodes, deterministic=deterministic)
        )

    def collect_steps(self, policy: Policy, steps: Any, deterministic: bool = False) -> Batch:
        if not self.simulator.resumable:
            raise ValueError(
                f"the state of {self.simulator.name} cannot be sent to workers in mid-episode; "
                "with an executor, give the budget in episodes"
            )
        count, state = self.num_envs or 1, self.state()
        arguments = {"steps": whole_number("steps", steps), "deterministic": deterministic}
        jobs = []
        for start, stop in _shares(count):
            fleet = state["fleet"] and [array[start:stop] for array in state["fleet"]]
            place = {"num_envs": stop - start, "share": (start, count)}
            jobs.append((state | {"fleet": fleet}, place, arguments))
        batches, states = zip(*self._run("collect_steps", policy, jobs), strict=True)
        fleets = zip(*(each["fleet"] for each in states), strict=True)
        self.restore(state | {"fleet": [np.concatenate(parts) for parts in fleets]})
        return join_environments(batches)

    def _episodes(self, method: str, policy: Policy, episodes: Any, **options: Any) -> list[Any]:
        episodes = whole_number("episodes", episodes)
        self.require_fit(policy)
        self.drop_open_episodes()
        state, place = self.state(), {"num_envs": None}
        jobs = [
            (
                state | {"first_episode": self.first_episode + start},
                place,
                options | {"episodes": stop - start},
            )
            for start, stop in _shares(episodes)
        ]
        self.first_episode += episodes
        return [result for result, _ in self._run(method, policy, jobs)]

    def _run(self, method: str, policy: Policy, jobs: list[Any]) -> list[Any]:
        self.require_fit(policy)
        if (
            self._pickled_policy[0] is not policy
        ):  # once, so that workers can keep what they compile
            self._pickled_policy = policy, cloudpickle.dumps(policy)
        shared = (
            cloudpickle.dumps(self.simulator.description),
            self._pickled_policy[1],
            policy.state(),
            method,
        )
        futures, results = [self._executor.submit(_work, *shared, *job) for job in jobs], []
        try:
            for future in futures:
                results.append(future.result())
        except BaseException as error:
            for future in futures:
                future.cancel()
            finished = [batch for batch, _ in results] + [getattr(error, "finished", None)]
            if method == "collect_episodes" and any(finished):
                error.finished = join_episodes([batch for batch in finished if batch])  # type: ignore[attr-defined]
            raise
        return results


def _shares(count: int) -> list[tuple[int, int]]:
    tasks = min(count, MOST_TASKS)
    return list(itertools.pairwise(count * task // tasks for task in range(tasks + 1)))


@functools.lru_cache(maxsize=64)
def _unpickled(thread: int, env: bytes, policy: bytes) -> tuple[Collector, Policy]:
    """Each worker thread keeps its own, since making a simulator can be costly too."""
    return Collector(cloudpickle.loads(env)), cloudpickle.loads(policy)


def _work(
    env: bytes,
    pickled_policy: bytes,
    learnt: State,
    method: str,
    state: State,
    place: State,
    arguments: State,
) -> tuple[Any, State]:
    collector, policy = _unpickled(threading.get_ident(), env, pickled_policy)
    policy.restore(learnt)
    vars(collector).update({"share": None} | place)
    collector.restore(state)
    return getattr(collector, method)(policy, **arguments), collector.state()
