"""Environments whose dynamics are a module of `fastpg.kernels.simulators`."""

from typing import Any

import numpy as np
from gymnasium import Space

from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import Instances
from fastpg.layouts import Functions
from fastpg.runtime.arrays import Array
from fastpg.runtime.cache import kernel


class BuiltInEnv(CompiledEnv):
    resumable = True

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
        self._sizes = self.sizes(state_size, params)
        self.step_seconds = 4e-9 * state_size
        self._example_block = self.blank_block(params, np.zeros(0))

    def open(self, count: int) -> Instances:
        example = self._example_block
        reset, step = (
            kernel("simulators.blocks.built_in", self._dynamics, self._sizes, name).address(example)
            for name in ("reset", "step")
        )
        return Instances(Functions(reset, step, self._params, self._sizes.state), count)
