"""Gymnasium environments, stepped from the compiled loop at Python's pace."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from fastpg.envs._bridge import PythonSimulator
from fastpg.envs.simulator import Instances, Simulator
from fastpg.runtime.arrays import Array

Env = gymnasium.Env[Any, Any]


class GymnasiumSimulator(Simulator):
    """The user's one `env`, or with `create`, as many like it as are asked for."""

    def __init__(self, env: Env, create: Callable[[], Env] | None = None) -> None:
        super().__init__(env.observation_space, env.action_space)
        self.name = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.mask_size = self.action_format.options  # whether masks come is only known later
        if create is None:
            self.borrowed, self.fixed_count = env.unwrapped, 1
        self._idle, self._create = [env], create
        self._limited = env.has_wrapper_attr("_max_episode_steps")

    @property
    def has_time_limit(self) -> bool:
        return self._limited

    @property
    def description(self) -> Any:
        return self._create or self._idle[0]

    def open(self, count: int) -> Instances:
        if self._create is None:
            return _EnvInstances(self, self._idle, owned=False)
        envs, self._idle = self._idle, []
        envs += [self._create() for _ in range(count - len(envs))]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise ValueError("the function must make a new environment each time it is called")
        return _EnvInstances(self, envs, owned=True)


class PythonInstances(Instances):
    """Instances whose `reset_slots` and `step_slots` are the generators that the bridge calls."""

    def __init__(self, simulator: Simulator, count: int) -> None:
        self._observations, self._actions = simulator.observation_format, simulator.action_format
        self._bridge = PythonSimulator(
            self._observations.size, self._actions.size, self._actions.dtype, simulator.mask_size
        )
        super().__init__(self._bridge.functions(self), count)
        self.states[:, 0] = np.arange(count)
        self.gave_masks = False

    def failure(self, instance: int, action: Array) -> BaseException:
        error, self._bridge.error = self._bridge.error, None
        return error or super().failure(instance, action)

    def record(self, observation: Any, mask: Any, rows: Array, masks: Array, row: int) -> None:
        rows[row] = self._observations.flatten(observation).ravel()
        if mask is not None and self._actions.discrete:
            masks[row] = self._actions.mask_rows(mask, ())
            self.gave_masks = True
        elif self.gave_masks:
            masks[row] = True


class _EnvInstances(PythonInstances):
    def __init__(self, simulator: Simulator, envs: list[Env], *, owned: bool) -> None:
        super().__init__(simulator, len(envs))
        self._envs, self._owned = envs, owned

    def reset_slots(
        self, slots: list[int], seeds: list[int], observations: Array, masks: Array
    ) -> Iterator[None]:
        for row, slot in enumerate(slots):
            observation, info = self._envs[slot].reset(seed=seeds[row])
            self.record(observation, info.get("action_mask"), observations, masks, row)
            yield

    def step_slots(
        self, slots: list[int], actions: Array, observations: Array, masks: Array
    ) -> Iterator[tuple[Any, Any, Any]]:
        for row, slot in enumerate(slots):
            action = self._actions.for_environment(actions[row], ())
            observation, reward, terminated, truncated, info = self._envs[slot].step(action)
            self.record(observation, info.get("action_mask"), observations, masks, row)
            yield reward.item() if isinstance(reward, np.ndarray) else reward, terminated, truncated

    def close(self) -> None:
        while self._owned and self._envs:
            self._envs.pop().close()
