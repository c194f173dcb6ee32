"""Collecting from simulators whose agents share a policy. Each agent's episode is one episode."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpg.data.batch import Batch
from fastpg.envs.kinds import EnvLike
from fastpg.envs.simulator import Overflow
from fastpg.envs.worlds import Worlds
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory
from fastpg.runtime.state import State
from fastpg.sampling import tapes
from fastpg.sampling.collector import Collector
from fastpg.sampling.flights import Flights, Outcome
from fastpg.sampling.local import Salvage, gathered
from fastpg.sampling.running import EPISODE_CAP, endless_episode

_COMPILED_WORLDS = 256  # enough to hide the Python between their steps


class CrowdCollector(Collector):
    """Plays the host to its worlds. A lane is a seat, and each world's episodes are numbered."""

    serves_crowds = True

    def __init__(self, env: EnvLike, **options: Any) -> None:
        super().__init__(env, **options)
        self._worlds: Worlds | None = None
        self._flights, self._numbers = Flights(), np.zeros(0, np.int64)

    @property
    def width(self) -> int:
        return super().width * self.simulator.seats

    def collect_steps(self, policy: Policy, steps: int, deterministic: bool = False) -> Batch:
        size = steps * self.width * tapes.bytes_per_step(self.simulator)
        require_memory(f"a batch of {steps:,} steps x {self.width:,} agents", 4 * size)
        with self._driving(policy, self.num_envs or 1) as worlds:
            for _ in range(steps):
                self._start(worlds, np.flatnonzero(~worlds.present.any(axis=1)))
                self._step(worlds, policy, deterministic)
        return self._flights.take_steps(policy, len(self._flights))

    def collect_episodes(
        self,
        policy: Policy,
        episodes: int,
        salvage: Salvage | None = None,
        deterministic: bool = False,
    ) -> Batch:
        return gathered(self._waves(policy, episodes, deterministic), salvage)

    def returns(self, policy: Policy, episodes: int, deterministic: bool = False) -> Array:
        waves = self._waves(policy, episodes, deterministic)
        return np.concatenate([batch.episode_returns for batch in waves])

    def drop_open_episodes(self) -> None:
        self._flights = Flights()
        if self._worlds is not None:
            self._worlds.present[:] = False

    def close(self) -> None:
        self.drop_open_episodes()
        worlds, self._worlds = self._worlds, None
        if worlds is not None:
            worlds.close()

    def state(self) -> State:
        worlds, crowd = self._worlds, None
        if worlds is not None and worlds.present.any() and self.simulator.resumable:
            crowd = worlds.state() | {
                "flights": self._flights.state(),
                "numbers": self._numbers.copy(),
            }
        return super().state() | {"crowd": crowd}

    def restore(self, state: State) -> None:
        super().restore(state | {"fleet": None})
        crowd, count = state.get("crowd"), self.num_envs or 1
        if crowd and self.simulator.resumable and len(crowd["numbers"]) == count:
            self._open(count).restore(crowd)
            self._flights.restore(crowd["flights"])
            self._numbers[:] = crowd["numbers"]

    def _waves(self, policy: Policy, episodes: int, deterministic: bool) -> Iterator[Batch]:
        """Worlds run whole episodes. Of the last, only some agents' may be wanted."""
        simulator = self.simulator
        most = self.num_envs or (_COMPILED_WORLDS if simulator.thread_safe else 1)
        while episodes:
            self.drop_open_episodes()
            count = min(most, math.ceil(episodes / simulator.seats))
            with self._driving(policy, self.num_envs or count) as worlds:
                self._start(worlds, np.arange(count))
                for _ in range(simulator.max_steps or EPISODE_CAP):
                    self._step(worlds, policy, deterministic)
                    if not worlds.present.any():
                        break
                else:
                    raise endless_episode(simulator.name)
            batch = self._flights.take_episodes(policy, episodes, self._rank)
            self.drop_open_episodes()
            episodes -= len(batch.episode_lengths)
            yield batch

    def _rank(self, numbers: Array) -> Array:
        """By world, and within it at random, so that no seat is favoured."""
        worlds = numbers // self.simulator.seats
        return np.asarray(worlds + _seeds(self.keys[1], numbers) % 2**16 / 2**16)

    def _open(self, count: int) -> Worlds:
        if self._worlds is None or len(self._numbers) != count:
            self.close()
            self._worlds = self.simulator.open_worlds(count, self.metrics.names)
            self._numbers = np.zeros(count, np.int64)
        return self._worlds

    @contextlib.contextmanager
    def _driving(self, policy: Policy, count: int) -> Iterator[Worlds]:
        self.require_fit(policy)
        if policy.model.memory_size:
            raise ValueError("a law with memory cannot be shared by several agents")
        worlds = self._open(count)
        if not worlds.can_continue():
            self.drop_open_episodes()
        try:
            with worlds.running():
                yield worlds
        except BaseException:
            self.close()
            raise

    def _start(self, worlds: Worlds, which: Array) -> None:
        if not len(which):
            return
        self._numbers[which] = numbers = self.first_episode + np.arange(len(which))
        self.first_episode += len(which)
        absent = ~worlds.present
        worlds.reset(which, _seeds(self.keys[0], numbers))
        self._seat(absent & worlds.present)

    def _seat(self, is_new: Array) -> None:
        if len(lanes := np.flatnonzero(is_new)):
            world, seat = np.divmod(lanes, self.simulator.seats)
            self._flights.begin(lanes, self._numbers[world] * self.simulator.seats + seat)

    def _step(self, worlds: Worlds, policy: Policy, greedy: bool) -> None:
        acting, layout = worlds.present.copy(), policy.action_format
        lanes, running = np.flatnonzero(acting), np.flatnonzero(acting.any(axis=1))
        masks = worlds.masks[acting] if worlds.gave_masks else np.zeros((len(lanes), 0), np.bool_)
        asking = lanes, self._observations(worlds, acting), masks, self.keys[1], self.noise_hold
        actions = np.zeros((*acting.shape, layout.size), layout.dtype).clip(layout.low, layout.high)
        actions[acting] = self._flights.ask(policy, *asking, greedy)

        *results, metrics = worlds.step(running, actions[running])
        rewards, terminated, truncated = (each[acting[running]] for each in results)
        metrics = {name: values[acting[running]] for name, values in metrics.items()}
        if not np.isfinite([rewards, *metrics.values()]).all():
            raise Overflow(f"{self.simulator.name} gave a non-finite reward or metric")
        reached = self._observations(worlds, acting)
        self._flights.tell(lanes, Outcome(rewards, reached, terminated, truncated, metrics))
        self._seat(~acting & worlds.present)

    def _observations(self, worlds: Worlds, which: Array) -> Array:
        rows, layout = worlds.observations[which], self.simulator.observation_format
        if not np.isfinite(rows).all():
            raise Overflow(f"{self.simulator.name} gave a non-finite observation")
        return layout.rows(layout.present(rows, (len(rows),)))[0]


def _seeds(key: int, numbers: Array) -> Array:
    """Random words, each of which follows from its number alone."""
    first, span = int(numbers.min()), int(np.ptp(numbers)) + 1
    bits = np.random.Philox(key=key % 2**64, counter=first).random_raw(4 * span)  # 4 to a counter
    return np.asarray(bits.view(np.int64)[4 * (numbers - first)])
