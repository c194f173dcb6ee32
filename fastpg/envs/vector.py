"""Gymnasium vector environments, in any autoreset mode."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from fastpg.envs.python import PythonInstances
from fastpg.envs.simulator import Instances, Simulator
from fastpg.runtime.arrays import Array


class VectorSimulator(Simulator):
    in_lockstep = True

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env.single_observation_space, env.single_action_space)
        self.name = env.spec.id if env.spec else type(env.unwrapped).__name__
        self.env, self.borrowed, self.fixed_count = env, env.unwrapped, env.num_envs
        self.mask_size = self.action_format.options

    @property
    def has_time_limit(self) -> bool:
        return bool(self.env.spec and self.env.spec.max_episode_steps)

    def open(self, count: int) -> Instances:
        return VectorInstances(self, count)


class VectorInstances(PythonInstances):
    """The rollout loop resets each slot after its episode ends; this supplies that state.

    Where only a filler step can bring it about, the filler passes for an episode of one step.
    `fillers` marks those, one row per step, for the collector to take out.
    """

    def __init__(self, simulator: VectorSimulator, count: int) -> None:
        super().__init__(simulator, count)
        self._env = env = simulator.env
        # Instances of a class share one `metadata`, so it may describe another of them.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", stated))
        if self._mode is AutoresetMode.NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            self._mode = AutoresetMode.DISABLED  # these can be reset by hand, which spares fillers
        self._ended, self._filling = np.zeros((2, count), np.bool_)
        self._latest: list[tuple[Any, Any]] = []
        self.fillers: list[Array] = []

    def reset_slots(
        self, slots: list[int], seeds: list[int], observations: Array, masks: Array
    ) -> Iterator[None]:
        if not self._ended[slots].all():
            self._keep(*self._env.reset(seed=seeds[0] >> 1))
            self._ended[:] = self._filling[:] = False
        elif self._mode is AutoresetMode.DISABLED:
            chosen = np.zeros(len(self._ended), np.bool_)
            chosen[slots] = True
            self._keep(*self._env.reset(options={"reset_mask": chosen}))
        elif self._mode is AutoresetMode.NEXT_STEP:
            self._filling[slots] = ~self._filling[slots]
        for row, slot in enumerate(slots):
            observation, mask = self._latest[slot]
            self._ended[slot] = False
            self.record(
                observation, None if self._filling[slot] else mask, observations, masks, row
            )
            yield

    def step_slots(
        self, slots: list[int], actions: Array, observations: Array, masks: Array
    ) -> Iterator[tuple[Any, Any, Any]]:
        outcome = self._env.step(self._actions.for_environment(actions, (len(slots),)))
        self._keep(outcome[0], outcome[4])
        rewards, terminated, truncated = (np.ravel(column) for column in outcome[1:4])
        terminated = np.logical_or(terminated, self._filling)
        self._ended = np.logical_or(terminated, truncated)
        self.fillers.append(self._filling.copy())
        for slot, (observation, mask) in enumerate(self._latest):
            if self._mode is AutoresetMode.SAME_STEP and self._ended[slot]:
                observation = outcome[4]["final_obs"][slot]
            self.record(observation, mask, observations, masks, slot)
        rewards = np.where(self._filling, 0, rewards)
        yield from zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True)

    def _keep(self, observations: Any, info: dict[str, Any]) -> None:
        if not isinstance(observations, np.ndarray):
            observations = iterate(self._env.observation_space, observations)
        masks, given = info.get("action_mask"), info.get("_action_mask")
        self._latest = [
            (
                observation,
                None if masks is None or (given is not None and not given[slot]) else masks[slot],
            )
            for slot, observation in enumerate(observations)
        ]
