"""A vector environment and its wrappers, behind one interface whoever made them."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import vector
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers.vector import (
    DictInfoToList,
    RecordEpisodeStatistics,
    VectorizeTransformObservation,
)

from fastpg.envs.python import MaskMethod, mask_method
from fastpg.envs.scores import Wrapped
from fastpg.runtime.arrays import Array

type Vector = VectorEnv[Any, Any, Any]
type Info = Mapping[str, Any] | Sequence[Mapping[str, Any]]

# Their `step` and `reset` bear a reset of some members in place of a filler step. Others may not:
# NormalizeObservation refuses it, and NormalizeReward forgets the returns of every member.
_BEAR_PARTIAL_RESETS = (
    SyncVectorEnv,
    AsyncVectorEnv,
    VectorWrapper,
    vector.VectorActionWrapper,
    vector.VectorObservationWrapper,
    vector.VectorRewardWrapper,
    VectorizeTransformObservation,
    DictInfoToList,
    RecordEpisodeStatistics,
)


def is_envpool(env: Vector) -> bool:
    return hasattr(env.unwrapped, "all_env_ids")


def info_entry(info: Info, key: str, member: int) -> Any:
    """One member's `info[key]`, or None if it gave none."""
    if not isinstance(info, dict) and isinstance(info, Sequence):
        return info[member].get(key)
    values, given = info.get(key), info.get(f"_{key}")
    if values is None or (given is not None and not given[member]):
        return None
    if isinstance(values, Mapping):
        flags = {f"_{name}" for name in values}  # which say what members gave each entry
        return {name: info_entry(values, name, member) for name in values if name not in flags}
    return values[member] if hasattr(values, "__len__") else values


class VectorStack:
    """`observations` and `info` are those of the latest `reset` or `step`."""

    def __init__(self, env: Vector) -> None:
        self._env, self._base, self._layers = env, env.unwrapped, [env]
        while isinstance(self._layers[-1], VectorWrapper):
            self._layers.append(self._layers[-1].env)
        self._batched_space = batch_space(env.single_observation_space, env.num_envs)
        self._taps = [_Tap(each) for each in self._layers if type(each) is RecordEpisodeStatistics]
        self._answers: dict[object, Any] = {}  # to questions put to all members since they moved
        self.observations: Any = None
        self.info: Info = {}

        # Instances of a class share one `metadata`, so it may describe another of them.
        stated = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(self._base, "autoreset_mode", stated))
        # Without shared memory, a worker that is reset still takes the filler step it was due.
        self.fillers_outlast_resets = (
            self.mode is AutoresetMode.NEXT_STEP
            and isinstance(self._base, AsyncVectorEnv)
            and not self._base.shared_memory
        )
        if self.mode is AutoresetMode.NEXT_STEP and self._can_be_reset_by_hand():
            self.mode = AutoresetMode.DISABLED  # which spares the fillers

    @property
    def stepped(self) -> list[object]:
        """The innermost objects in this process."""
        members = self._base.envs if isinstance(self._base, SyncVectorEnv) else []
        return [self._base, *(member.unwrapped for member in members)]

    @property
    def members(self) -> Sequence[Wrapped | None]:
        if isinstance(self._base, SyncVectorEnv):
            return self._base.envs
        if isinstance(self._base, AsyncVectorEnv):
            ask = functools.partial(self._ask, self._base.call)
            return [_Worker(ask, member) for member in range(self._env.num_envs)]
        return [None] * self._env.num_envs

    @property
    def recorded_rewards(self) -> Array | None:
        """The latest step's rewards as the innermost vector recorder got them, if there is one."""
        return self._taps[-1].rewards if self._taps else None

    def mask_methods(self) -> list[MaskMethod | None]:
        """Each member's `action_masks()`, or its row of one that serves the whole vector."""
        count = self._env.num_envs
        for layer in self._layers:
            if callable(method := getattr(layer, "action_masks", None)):
                return [functools.partial(self._ask, method, member=k) for k in range(count)]
        if isinstance(self._base, SyncVectorEnv):
            return [mask_method(member) for member in self._base.envs]
        if not isinstance(self._base, AsyncVectorEnv):
            return [None] * count
        offered = self._base.call("has_wrapper_attr", "action_masks")
        if any(offered) != all(offered):
            raise ValueError("all members of an AsyncVectorEnv must have action_masks(), or none")
        ask = functools.partial(self._ask, self._base.call, "action_masks")
        return [functools.partial(ask, member=k) if all(offered) else None for k in range(count)]

    def reset(self, seed: int | None) -> None:
        if is_envpool(self._env):
            seed = None  # a pool is seeded when it is made, and warns of any other seed
        self._keep(*self._call(self._env.reset, seed=seed))

    def reset_members(self, chosen: Array) -> None:
        """Afterwards, `observations` and `info` hold for the chosen members alone."""
        self._keep(*self._call(self._env.reset, options={"reset_mask": chosen.copy()}))
        if is_envpool(self._env):  # it answers with their rows and no others
            rows = np.cumsum(chosen) - 1
            self.observations = [self.observations[row] for row in rows]
            self.info = [{"action_mask": info_entry(self.info, "action_mask", r)} for r in rows]

    def step(self, actions: Any) -> tuple[Array, Array, Array]:
        """The rewards, terminations and truncations."""
        observations, rewards, terminated, truncated, info = self._call(self._env.step, actions)
        self._keep(observations, info)
        return np.ravel(rewards), np.ravel(terminated), np.ravel(truncated)

    def _can_be_reset_by_hand(self) -> bool:
        if is_envpool(self._env):
            return self._env is self._base  # wrappers expect a row for every member
        return not self.fillers_outlast_resets and all(
            any(getattr(type(layer), name) is getattr(kind, name) for kind in _BEAR_PARTIAL_RESETS)
            for layer in self._layers
            for name in ("reset", "step")
        )

    def _call(self, method: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        self._answers.clear()
        for tap in self._taps:
            tap.recorder.env = tap
        try:
            return method(*args, **kwargs)
        finally:
            for tap in self._taps:
                tap.recorder.env = tap.env

    def _keep(self, observations: Any, info: Info) -> None:
        if not isinstance(observations, np.ndarray):
            observations = list(iterate(self._batched_space, observations))
        self.observations, self.info = observations, info

    def _ask(self, question: Callable[..., Any], *args: str, member: int | slice) -> Any:
        """One member's part of an answer that all give at once."""
        if (key := (question, args)) not in self._answers:
            self._answers[key] = question(*args)
        return self._answers[key][member]


class _Worker:
    """A member of an `AsyncVectorEnv`."""

    def __init__(self, ask: Callable[..., Any], member: int) -> None:
        self._ask, self._member = ask, member

    def has_wrapper_attr(self, name: str) -> bool:
        """Only if all have it: reading it asks them all, and kills any that do not."""
        return all(self._ask("has_wrapper_attr", name, member=slice(None)))

    def get_wrapper_attr(self, name: str) -> Any:
        return self._ask(name, member=self._member)


class _Tap(VectorWrapper):
    """Goes beneath a vector recorder for the length of a call, to see the rewards that it gets.

    The recorder's own totals miss a step in same-step mode whenever it takes that for another.
    """

    def __init__(self, recorder: Any) -> None:
        super().__init__(recorder.env)
        self.recorder = recorder
        self.rewards: Array | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        # The base pops `reset_mask`, and a recorder that missed it would wipe every member's total.
        return self.env.reset(seed=seed, options=options and dict(options))

    def step(self, actions: Any) -> Any:
        outcome = self.env.step(actions)
        self.rewards = np.array(outcome[1], np.float64).ravel()
        return outcome
