"""Gymnasium environments, stepped from the compiled loop at Python's pace."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastpg.data.actions import ActionFormat
from fastpg.data.metrics import MOST_METRICS, Fields, consecutive
from fastpg.data.observations import ObservationFormat
from fastpg.envs._bridge import PythonSimulator
from fastpg.envs.infos import InfoMetrics
from fastpg.envs.portable import Env, PortableMaker
from fastpg.envs.scores import Score, Scorekeeper
from fastpg.envs.seal import Seal
from fastpg.envs.simulator import Instances, Simulator
from fastpg.runtime.arrays import Array

MaskMethod = Callable[[], Any]


class GymnasiumSimulator(Simulator):
    """The user's one `env`, or with `create`, as many like it as are asked for."""

    flattens_in_any_order = True

    def __init__(self, env: Env, create: Callable[[], Env] | None = None) -> None:
        super().__init__(env.observation_space, env.action_space)
        spec = env.unwrapped.spec
        self.name = spec.id if spec else type(env.unwrapped).__name__
        self.mask_size = self.action_format.options  # whether masks come is only known later
        if create is None:
            self.borrowed, self.fixed_count = env.unwrapped, 1
        self._idle = [env]
        self._create = None if create is None else PortableMaker(create, spec.id if spec else None)
        self._limited = env.has_wrapper_attr("_max_episode_steps")

    @property
    def has_time_limit(self) -> bool:
        return self._limited

    @property
    def description(self) -> Any:
        return self._create or self._idle[0]

    def metric_fields(self, names: Sequence[str]) -> Fields:
        return consecutive(names, 1)

    def open(self, count: int) -> Instances:
        envs = copies(self._idle, self._create, count)
        return _EnvInstances(self, envs, owned=self._create is not None)


def copies(idle: list[Any], create: Callable[[], Any] | None, count: int) -> list[Any]:
    """The user's one object, or else `count` new ones, starting with those that are `idle`."""
    if create is None:
        return idle
    envs, idle[:] = idle[:], []
    envs += [create() for _ in range(count - len(envs))]
    if len({id(env.unwrapped) for env in envs}) < count:
        raise ValueError("the function must make a new environment each time it is called")
    return envs


def mask_method(env: Env) -> MaskMethod | None:
    """The outermost `action_masks()` of an environment and its wrappers."""
    found = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
    return found if callable(found) else None


class PythonInstances(Instances):
    """Instances whose `reset_slots` and `step_slots` are the generators that the bridge calls.

    `stepped` are the innermost objects, which hold the state of the open episodes.
    """

    def __init__(self, simulator: Simulator, count: int, stepped: Iterable[object]) -> None:
        self._simulator, self._observations = simulator, simulator.observation_format
        self._actions = simulator.action_format
        self._bridge = PythonSimulator(
            self._observations.size,
            self._actions.size,
            self._actions.dtype,
            simulator.mask_size,
            MOST_METRICS,
        )
        super().__init__(self._bridge.functions(self), count)
        self.states[:, 0] = np.arange(count)
        self.gave_masks = False
        self._seal, self._has_run = Seal(stepped), False
        self._scores: list[Score | None] = []  # of the episodes that ended, in order
        self.watch(())

    def watch(self, metrics: Sequence[str]) -> None:
        self._infos = InfoMetrics(self._simulator.name, metrics, len(self.states))
        self._bridge.metrics = self._infos.rows

    def can_continue(self, actions: ActionFormat) -> bool:
        # The masks of open episodes are laid out for the last policy's order of keys.
        same_order = self._actions.key_order == actions.key_order
        return (self._seal.intact and same_order) or not self._has_run

    @contextlib.contextmanager
    def running(
        self, observations: ObservationFormat, actions: ActionFormat, current: Array | None
    ) -> Iterator[None]:
        if current is not None:
            observations.rearrange(current, self._observations)
        self._observations, self._has_run = observations, True
        self._actions = actions
        self._seal.lift()
        yield
        self._seal.apply()
        self._infos.warn_of_unseen()

    def correct_returns(self, returns: Array, lengths: Array) -> None:
        scores, self._scores = self._scores, []
        for ending, score in enumerate(scores[: len(returns)]):
            if score is not None and score.covers(lengths[ending]):
                returns[ending] = score.total

    def failure(self, instance: int, action: Array) -> BaseException:
        error, self._bridge.error = self._bridge.error, None
        return error or super().failure(instance, action)

    def close(self) -> None:
        self._seal.lift()

    def record(
        self,
        observation: Any,
        mask: Any,
        method: MaskMethod | None,
        rows: Array,
        masks: Array,
        row: int,
    ) -> None:
        """Fill one row. An action is valid if both the info's `mask` and the `method` allow it."""
        rows[row] = self._observations.flatten(observation).ravel()
        if self.gave_masks:
            masks[row] = True
        if (mask is not None or method is not None) and self._actions.options:
            own = self._simulator.action_format
            for offered in (mask, method and method()):
                if offered is not None:
                    masks[row] &= self._actions.rearranged_mask(own.mask_row(offered), own)
                    self.gave_masks = True


class _EnvInstances(PythonInstances):
    def __init__(self, simulator: Simulator, envs: list[Env], *, owned: bool) -> None:
        super().__init__(simulator, len(envs), (env.unwrapped for env in envs))
        self._envs, self._owned = envs, owned
        self._mask_methods = [mask_method(env) for env in envs]
        self._keepers = [Scorekeeper(env) for env in envs]

    def reset_slots(
        self, slots: list[int], seeds: list[int], observations: Array, masks: Array
    ) -> Iterator[None]:
        for row, slot in enumerate(slots):
            observation, info = self._envs[slot].reset(seed=seeds[row])
            self._keepers[slot].begin()
            mask, method = info.get("action_mask"), self._mask_methods[slot]
            self.record(observation, mask, method, observations, masks, row)
            yield

    def step_slots(
        self, slots: list[int], actions: Array, observations: Array, masks: Array
    ) -> Iterator[tuple[Any, Any, Any]]:
        chosen = self._actions.each(actions)
        for row, slot in enumerate(slots):
            observation, reward, terminated, truncated, info = self._envs[slot].step(chosen[row])
            if self._infos.names:
                self._infos.read(slot, info.get, info)
            mask, method = info.get("action_mask"), self._mask_methods[slot]
            if terminated or truncated:
                mask = method = None  # nothing is chosen in a final state
                self._scores.append(self._keepers[slot].end(info.get("episode")))
            self.record(observation, mask, method, observations, masks, row)
            yield reward.item() if isinstance(reward, np.ndarray) else reward, terminated, truncated

    def close(self) -> None:
        super().close()
        while self._owned and self._envs:
            self._envs.pop().close()
