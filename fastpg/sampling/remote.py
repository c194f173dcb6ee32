"""Tasks of collecting, and what a worker does with them.

A task that carries its collector's state leaves nothing behind, so it gives the same bits on any
worker and can be run again if one dies. Open episodes that cannot be saved stay with their worker.
"""

import atexit
import collections
import dataclasses
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import cloudpickle

from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State
from fastpg.sampling.local import LocalCollector, Share

type Method[Result] = Callable[[LocalCollector, Policy, int], Result]

_MOST_KEPT = 64


class Setting(NamedTuple):
    """What the tasks of one batch have in common. The first two are pickled."""

    env: bytes
    policy: bytes
    learnt: State
    metrics: tuple[str, ...]
    noise_hold: int


class Done[Result](NamedTuple):
    result: Result
    state: State
    open_episodes: Array | None


@dataclasses.dataclass
class Task[Result]:
    """Call `method(collector, policy, amount)`, on a collector that is in this `state`.

    The collector is the one that is kept for the `tenant`, if there is one. With no `state` it goes
    on from where it stopped, and the result is None if it is not there.
    """

    method: Method[Result]
    amount: int
    state: State | None
    share: Share | None = None
    tenant: str | None = None

    def run(self, setting: Setting) -> Done[Result] | None:
        key = self.tenant or (threading.get_ident(), setting.env, setting.metrics)
        if (kept := _kept.pop(key, None)) is None and self.state is None:
            return None
        if kept is None:
            collector = LocalCollector(cloudpickle.loads(setting.env), metrics=setting.metrics)
            kept = _Kept(collector)
        _keep(key, kept)
        collector, policy = kept.collector, kept.policy_like(setting.policy)
        policy.restore(setting.learnt)
        collector.noise_hold = setting.noise_hold
        if self.state is not None:
            collector.share = self.share
            collector.num_envs = None if self.share is None else len(self.share.episodes)
            collector.restore(self.state)
        result = self.method(collector, policy, self.amount)
        return Done(result, collector.state(), collector.open_episodes)


@dataclasses.dataclass
class _Kept:
    """Making a simulator can be costly, and so can unpickling a policy."""

    collector: LocalCollector
    policy: tuple[bytes, Policy] | None = None

    def policy_like(self, pickled: bytes) -> Policy:
        if self.policy is None or self.policy[0] != pickled:
            self.policy = pickled, cloudpickle.loads(pickled)
        return self.policy[1]


_kept: collections.OrderedDict[Hashable, _Kept] = collections.OrderedDict()


def _keep(key: Hashable, kept: _Kept) -> None:
    _kept[key] = kept
    while len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)  # another thread may be using it, so it is not closed


def evict(tenant: Hashable) -> None:
    if kept := _kept.pop(tenant, None):
        kept.collector.close()


@atexit.register
def _close_all() -> None:
    for key in list(_kept):
        evict(key)
