"""Environments whose dynamics are a module of `fastpg.kernels.simulators`."""

from typing import Any

import numpy as np
from gymnasium import Space

from fastpg.compiler.cache import kernel
from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import Instances
from fastpg.records import LARGEST_UNROLLED, Functions
from fastpg.runtime.arrays import Array


class BuiltInEnv(CompiledEnv):
    resumable = timed = True
    fixed_names: frozenset[str] = frozenset()  # the parameters, once they are compiled in

    def __init__(
        self,
        name: str,
        dynamics: str,
        observation_space: Space[Any],
        action_space: Space[Any],
        state_size: int,
        params: Array,
        max_steps: int | None,
    ) -> None:
        super().__init__(name, observation_space, action_space, max_steps)
        self._dynamics, self._params = dynamics, params
        # Built-ins never ask for the size of large parameters, so those can share one kernel.
        self._sizes = self.sizes(state_size, min(params.size, LARGEST_UNROLLED + 1))
        self.step_seconds = 4e-9 * state_size
        self._example_block = self.blank_block(params, np.zeros(0))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.fixed_names:
            raise AttributeError(f"{name} is fixed; use make({self.name!r}, {name}=...)")
        super().__setattr__(name, value)

    def open(self, count: int) -> Instances:
        example = self._example_block
        reset, step = (
            kernel("simulators.blocks.built_in", self._dynamics, self._sizes, name).address(example)
            for name in ("reset", "step")
        )
        return Instances(Functions(reset, step, self._params, self._sizes.state), count)
