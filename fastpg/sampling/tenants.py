"""Batches of steps from simulators that cannot be moved in mid-episode.

Each worker keeps a share of the environments, a tenant, and steps it for a whole batch at a time.
"""

import collections
import dataclasses
import functools
import uuid
import warnings

import numpy as np

from fastpg.data.batch import Batch, join_environments
from fastpg.envs.simulator import SimulatorError
from fastpg.runtime.arrays import Array
from fastpg.runtime.pools.base import Home, Pool
from fastpg.runtime.state import State
from fastpg.sampling.local import Share
from fastpg.sampling.remote import Method, Setting, Task, evict

_MOST_LOSSES = 3  # in one batch; any more, and it is the simulator that kills its workers


@dataclasses.dataclass
class _Tenant:
    home: Home
    columns: Array
    name: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)
    episodes: Array | None = None  # the numbers of those that are open


class Tenants:
    def __init__(self, pool: Pool, count: int, simulator_name: str) -> None:
        if not (homes := pool.homes()):
            raise ValueError(
                f"the state of {simulator_name} cannot be sent to this executor in mid-episode; "
                "use workers=, or a Dask client, or give the budget in episodes"
            )
        self._pool, self.count, self._name = pool, count, simulator_name
        shares = np.array_split(np.arange(count), min(count, len(homes)))
        self._tenants = [_Tenant(*each) for each in zip(homes, shares, strict=False)]

    @property
    def open_episodes(self) -> Array | None:
        numbers = [each.episodes for each in self._tenants if each.episodes is not None]
        return np.concatenate(numbers) if numbers else None

    def step(self, method: Method[Batch], steps: int, setting: Setting, start: State) -> Batch:
        """`start` is the state of a collector whose episodes are yet to begin."""
        batches: dict[str, Batch] = {}
        starting = {each.name: each.columns for each in self._tenants if each.episodes is None}
        for _ in range(_MOST_LOSSES + 1):
            waiting = [each for each in self._tenants if each.name not in batches]
            calls = []
            for tenant in waiting:
                task = Task(method, steps, None, tenant=tenant.name)
                if tenant.name in starting:
                    task.state, task.share = start, Share(starting[tenant.name], self.count)
                calls.append((tenant.home, functools.partial(task.run, setting)))
            for tenant, done in zip(waiting, self._pool.run_at(calls), strict=True):
                if done is None:
                    lost = starting.get(tenant.name, tenant.episodes)
                    assert lost is not None
                    starting[tenant.name] = lost + self.count
                    self._move(tenant, start["first_episode"] + lost)
                else:
                    batches[tenant.name], _, tenant.episodes = done
            if len(batches) == len(self._tenants):
                return join_environments([batches[each.name] for each in self._tenants])
        raise SimulatorError(
            f"{self._name} lost a worker {_MOST_LOSSES + 1} times in one batch; "
            "run it with workers=, where a crash names its episode and step"
        )

    def drop_open_episodes(self) -> None:
        for tenant in self._tenants:
            tenant.episodes = None

    def leave(self) -> None:
        self._pool.notify(
            [(each.home, functools.partial(evict, each.name)) for each in self._tenants]
        )

    def _move(self, tenant: _Tenant, lost: Array) -> None:
        crowding = collections.Counter(each.home for each in self._tenants if each is not tenant)
        tenant.home = min(self._pool.homes(), key=crowding.__getitem__)
        warnings.warn(
            f"a worker was lost, and with it the open episodes {lost.tolist()} of {self._name}",
            stacklevel=2,
        )
