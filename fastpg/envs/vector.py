"""Gymnasium vector environments, in any autoreset mode, and EnvPool's pools."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from fastpg.data.metrics import Fields, consecutive
from fastpg.envs.python import PythonInstances
from fastpg.envs.scores import Score, Scorekeeper
from fastpg.envs.simulator import Instances, Simulator
from fastpg.envs.vector_stack import Vector, VectorStack, info_entry, is_envpool
from fastpg.runtime.arrays import Array

_INT_MAX = 2**31 - 1


class VectorSimulator(Simulator):
    in_lockstep = flattens_in_any_order = True

    def __init__(self, env: Vector) -> None:
        super().__init__(env.single_observation_space, env.single_action_space)
        base: Any = env.unwrapped
        self.name = getattr(env.spec, "id", type(base).__name__)
        self.env, self.borrowed, self.fixed_count = env, base, env.num_envs
        self.mask_size = self.action_format.options
        if is_envpool(env) and base.is_async:
            raise ValueError("a pool must step all its members at once: leave out its batch_size")
        settings = base.spec.config if is_envpool(env) else env.spec
        self._limited = 0 < (getattr(settings, "max_episode_steps", None) or 0) < _INT_MAX

    @property
    def has_time_limit(self) -> bool:
        return self._limited

    def metric_fields(self, names: Sequence[str]) -> Fields:
        return consecutive(names, 1)

    def open(self, count: int) -> Instances:
        return VectorInstances(self, count)


class VectorInstances(PythonInstances):
    """The rollout loop resets each slot after its episode ends; this supplies that state.

    Where only a filler step can bring it about, the filler passes for an episode of one step.
    `fillers` marks those, one row per step, for the collector to take out.
    """

    def __init__(self, simulator: VectorSimulator, count: int) -> None:
        self._stack = stack = VectorStack(simulator.env)
        super().__init__(simulator, count, stack.stepped)
        self._mask_methods = stack.mask_methods()
        self._keepers = [Scorekeeper(member) for member in stack.members]
        self._ended, self._filling = np.zeros((2, count), np.bool_)
        self._recorded_returns = np.zeros(count)
        self._seeded = False
        self.fillers: list[Array] = []

    def reseed(self) -> None:
        self._seeded = False

    def reset_slots(
        self, slots: list[int], seeds: list[int], observations: Array, masks: Array
    ) -> Iterator[None]:
        if not self._ended[slots].all():
            self._restart(seeds[0], observations, masks)
        elif self._stack.mode is AutoresetMode.NEXT_STEP:
            self._filling[slots] = ~self._filling[slots]
        for row, slot in enumerate(slots):
            self._ended[slot], self._recorded_returns[slot] = False, 0
            if self._filling[slot]:
                self.record(self._stack.observations[slot], None, None, observations, masks, row)
            else:
                self._keepers[slot].begin()
                self._record_choice(slot, observations, masks, row)
            yield

    def step_slots(
        self, slots: list[int], actions: Array, observations: Array, masks: Array
    ) -> Iterator[tuple[Any, Any, Any]]:
        stack = self._stack
        rewards, terminated, truncated = stack.step(
            self._actions.for_environment(actions, (len(slots),))
        )
        terminated = np.logical_or(terminated, self._filling)
        self._ended = np.logical_or(terminated, truncated)
        self.fillers.append(self._filling.copy())
        if stack.recorded_rewards is not None:
            self._recorded_returns += stack.recorded_rewards
        endings = self._ended.tolist()
        for slot, ended in enumerate(endings):
            if self._infos.names:
                self._read_metrics(slot, ended)
            if ended:
                self._record_ending(slot, observations, masks)
            else:
                self._record_choice(slot, observations, masks, slot)
        if stack.mode is AutoresetMode.DISABLED and any(endings):
            stack.reset_members(self._ended)
        rewards = np.where(self._filling, 0, rewards)
        yield from zip(rewards.tolist(), terminated.tolist(), truncated.tolist(), strict=True)

    def _read_metrics(self, slot: int, ended: bool) -> None:
        info = self._stack.info
        if ended and self._stack.mode is AutoresetMode.SAME_STEP:  # whose `info` is the reset's
            final = info_entry(info, "final_info", slot) or {}
            self._infos.read(slot, final.get, final)
        else:
            keys = info[slot] if isinstance(info, Sequence) else info
            self._infos.read(slot, lambda name: info_entry(info, name, slot), keys)

    def _restart(self, seed: int, observations: Array, masks: Array) -> None:
        self._ended[:] = self._filling[:] = False
        if self._stack.fillers_outlast_resets:
            self._filling[:] = self._settle_fillers(observations, masks)
        # Members add their index to the seed, and the sum must still fit a C int.
        self._stack.reset(None if self._seeded else min(seed, _INT_MAX - len(self._ended)))
        self._seeded = True

    def _settle_fillers(self, observations: Array, masks: Array) -> Array:
        """Which members are due a filler. Only a step can tell, as it uses up any that was due."""
        self._stack.reset(None)
        for slot in range(len(masks)):
            self._record_choice(slot, observations, masks, slot)
        actions = self._actions.for_environment(self._actions.first_valid(masks), (len(masks),))
        _, terminated, truncated = self._stack.step(actions)
        return np.asarray(np.logical_or(terminated, truncated))

    def _record_choice(self, slot: int, observations: Array, masks: Array, row: int) -> None:
        stack = self._stack
        mask = info_entry(stack.info, "action_mask", slot) if stack.info else None
        method = self._mask_methods[slot]
        self.record(stack.observations[slot], mask, method, observations, masks, row)

    def _record_ending(self, slot: int, observations: Array, masks: Array) -> None:
        info, observation = self._stack.info, self._stack.observations[slot]
        record = info_entry(info, "episode", slot) if self._stack.recorded_rewards is None else None
        if self._stack.mode is AutoresetMode.SAME_STEP:
            observation = info_entry(info, "final_obs", slot)
            record = (info_entry(info, "final_info", slot) or {}).get("episode", record)
        self.record(observation, None, None, observations, masks, slot)
        score = None if self._filling[slot] else self._keepers[slot].end(record)
        if score is None and self._stack.recorded_rewards is not None:
            score = Score(self._recorded_returns[slot])
        self._scores.append(score)
