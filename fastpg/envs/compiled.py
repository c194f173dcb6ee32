"""Compiled simulators, which are also ordinary Gymnasium environments."""

import abc
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space

from fastpg.envs import _bridge
from fastpg.envs.compiled_worlds import CompiledWorlds
from fastpg.envs.simulator import Instances, Simulator
from fastpg.envs.worlds import Worlds
from fastpg.records import Block, Sizes
from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.checks import whole_number


def time_limit(max_steps: float | None) -> int | None:
    return None if max_steps in (None, np.inf) else whole_number("max_steps", max_steps)


class CompiledEnv(Simulator, gymnasium.Env[Any, Any], abc.ABC):
    """Rollouts step instances of their own; `reset` and `step` drive one more, for hand use."""

    thread_safe = True

    def __init__(
        self,
        name: str,
        observation_space: Space[Any],
        action_space: Space[Any],
        max_steps: float | None,
    ) -> None:
        super().__init__(observation_space, action_space)
        self.name = name
        self.observation_space, self.action_space = observation_space, action_space
        self.max_steps = time_limit(max_steps)
        self.metadata = {"render_modes": []}
        self._own: tuple[Instances, Block] | None = None
        self._elapsed = 0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    __str__ = __repr__

    def __getstate__(self) -> dict[str, Any]:
        # Function pointers mean nothing in another process.
        kept = self._own[1]._replace(context=np.zeros(0)) if self._own and self.resumable else None
        return self.__dict__ | {"_own": kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if block := state["_own"]:
            instances = self.open(1)
            self._own = instances, block._replace(context=instances.functions.context)

    @property
    def state(self) -> Any:
        """The simulator's state vector; assign to it to step on from a state of your choice."""
        return self._running()[1].states[0]

    @state.setter
    def state(self, state: Any) -> None:
        values = finite_array("state", np.ravel(state), self.state.shape)
        self.check_states(values[None])
        self.state[:] = values

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and return its first observation and an info, as in Gymnasium."""
        if options:
            raise ValueError(f"{self.name} takes no reset options; assign to its state instead")
        super().reset(seed=seed)
        if self._own is None:
            instances = self.open(1)
            self._own = instances, self.blank_block(instances.functions.context, instances.states)
        instances, block = self._own
        block.streams[0] = self.np_random.integers(2**63)
        self._elapsed = 0
        return self._call(instances.functions.reset)

    def step(self, action: Any) -> tuple[Any, Any, Any, bool, dict[str, Any]]:
        """Take an action, and return Gymnasium's five results. Any mask is in the info.

        With several agents, all but `truncated` have an entry for each.
        """
        instances, block = self._running()
        self.check_states(block.states)
        block.actions[:] = self.action_format.rows(action, self._leading).reshape(
            block.actions.shape
        )
        block.truncated[0] = False
        observation, info = self._call(instances.functions.step)
        self._elapsed += 1
        truncated = bool(block.truncated[0]) or self._elapsed >= (self.max_steps or np.inf)
        reward, terminated = (
            each[0].copy() if self.seats else each.item()
            for each in (block.rewards, block.terminated)
        )
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Release the instance that `reset` made."""
        if self._own is not None:
            self._own[0].close()
            self._own = None

    def open_worlds(self, count: int, metrics: Sequence[str]) -> Worlds:
        """Create `count` instances that each hold several agents."""
        return CompiledWorlds(self, count, metrics, self.blank_block)

    def blank_block(self, context: Array, states: Array) -> Block:
        """Memory for stepping an instance for each row of `states`."""
        count = len(states)
        each = (count, *self._leading)
        return Block(
            size=count,
            context=context,
            states=states,
            streams=np.zeros(count, np.int64),
            actions=np.zeros((*each, self.action_format.size), self.action_format.dtype),
            observations=np.zeros((*each, self.observation_format.size), np.float32),
            masks=np.ones((*each, self.mask_size), np.bool_),
            rewards=np.zeros(each),
            terminated=np.zeros(each, np.bool_),
            truncated=np.zeros(count, np.bool_),
        )

    def sizes(self, state_size: int, param_count: int) -> Sizes:
        """The lengths of the rows that its compiled functions work on."""
        bare_integer = self.action_format.discrete and not self.action_format.shape
        action_size = 0 if bare_integer else self.action_format.size
        return Sizes(
            state_size, param_count, self.observation_format.size, action_size, self.mask_size
        )

    @property
    def _leading(self) -> tuple[int, ...]:
        return (self.seats,) if self.seats else ()

    def _running(self) -> tuple[Instances, Block]:
        if self._own is None:
            raise gymnasium.error.ResetNeeded(f"call reset() on {self.name} first")
        return self._own

    def _call(self, function: int) -> tuple[Any, dict[str, Any]]:
        instances, block = self._running()
        if _bridge.call(function, block) != 1:
            raise instances.failure(0, block.actions[0])
        rows = block.observations.reshape(-1, self.observation_format.size).copy()
        if self.observation_format.states:
            seen = [int(row[0]) for row in rows]
        else:
            seen = [gymnasium.spaces.unflatten(self.observation_space, row) for row in rows]
        observation = seen if self.seats else seen[0]
        info = {"action_mask": block.masks[0].astype(np.int8)} if self.mask_size else {}
        return observation, info
