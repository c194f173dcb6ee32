"""Numba and C simulators that hold several agents."""

from collections.abc import Callable, Sequence

import numpy as np

from fastpg.data.metrics import read_fields
from fastpg.envs import _bridge
from fastpg.envs.simulator import Simulator, SimulatorError
from fastpg.envs.worlds import Results, Worlds
from fastpg.records import Block
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State


class CompiledWorlds(Worlds):
    """Every agent is there at the start, and leaves when it terminates."""

    def __init__(
        self,
        simulator: Simulator,
        count: int,
        metrics: Sequence[str],
        blank_block: Callable[[Array, Array], Block],
    ) -> None:
        super().__init__(
            (count, simulator.seats), simulator.observation_format.size, simulator.mask_size
        )
        self._simulator, self._blank_block = simulator, blank_block
        self._instances, self._fields = simulator.open(count), simulator.metric_fields(metrics)
        self._streams, self._times = np.zeros((2, count), np.int64)

    def reset(self, worlds: Array, seeds: Array) -> None:
        self._streams[worlds], self._times[worlds] = seeds, 0
        self._call(self._instances.functions.reset, worlds, 0)
        self.present[worlds] = True

    def step(self, worlds: Array, actions: Array) -> Results:
        block = self._call(self._instances.functions.step, worlds, actions)
        self._times[worlds] += 1
        is_late = block.truncated | (self._times[worlds] >= (self._simulator.max_steps or np.inf))
        truncated = np.broadcast_to(is_late[:, None], block.rewards.shape)
        self.present[worlds] &= ~(block.terminated | truncated)
        metrics = {
            name: np.broadcast_to(values.reshape(len(worlds), -1), truncated.shape)
            for name, values in read_fields(self._fields, block.states).items()
        }
        return Results(block.rewards, block.terminated, truncated, metrics)

    def state(self) -> State:
        states = self._instances.saved(self._instances.states)
        counters = {"streams": self._streams.copy(), "times": self._times.copy()}
        return super().state() | counters | {"states": states}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._instances.resume(state["states"], self._instances.states)
        self._streams[:], self._times[:] = state["streams"], state["times"]

    def close(self) -> None:
        self._instances.close()

    def _call(self, function: int, worlds: Array, actions: Array | int) -> Block:
        instances = self._instances
        block = self._blank_block(instances.functions.context, instances.states[worlds])
        block.streams[:], block.actions[:] = self._streams[worlds], actions
        completed = _bridge.call(function, block)
        instances.states[worlds], self._streams[worlds] = block.states, block.streams
        if completed != len(worlds):
            world = worlds[row := min(max(completed, 0), len(worlds) - 1)]
            cause = instances.failure(world, block.actions[row])
            place = f"{self._simulator.name} failed in step {self._times[world]}"
            raise SimulatorError(f"{place}: {cause}", getattr(cause, "code", None)) from cause
        self.observations[worlds], self.masks[worlds] = block.observations, block.masks
        return block
