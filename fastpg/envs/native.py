"""Simulators written in C, C++ or Cython, against fastpg.h."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from fastpg.data.metrics import Fields, consecutive
from fastpg.envs._native import NativeSimulator, simulator_address
from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import SAVED_STATES, Instances, SimulatorError
from fastpg.runtime.arrays import Array, ArrayLike, as_array, finite_array
from fastpg.runtime.checks import choice
from fastpg.runtime.state import conforming


class NativeEnv(CompiledEnv):
    """`source` is the path of a shared library that exports `symbol`, or a capsule.

    The simulator declares its own spaces and time limit; `max_steps` replaces the limit.

    Parameters
    ----------
    source : str, path or capsule
    params : array_like
        Constants for the simulator, as one vector.
    data : optional
        Memory for the simulator to use, which is not copied: a contiguous array, bytes, or a ctypes
        object or pointer. Assign to `data` to swap it between calls.
    max_steps : int, optional
        `math.inf` for no limit.
    symbol : str
        The library's function that returns its `fastpg_simulator`.
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | object,
        *,
        params: ArrayLike = (),
        data: object = None,
        max_steps: float | None = None,
        symbol: str = "fastpg_get_simulator",
    ) -> None:
        self._owner: object  # whatever keeps the code loaded
        if isinstance(source, str | os.PathLike):
            source = os.path.abspath(source)
            self._owner = ctypes.CDLL(source)
            if not hasattr(self._owner, symbol):
                raise ValueError(f'{source} does not export {symbol}; in C++, is it extern "C"?')
            address = ctypes.CFUNCTYPE(ctypes.c_ssize_t)((symbol, self._owner))()
        else:
            self._owner, address = source, simulator_address(source)
        params = finite_array("params", np.ravel(as_array("params", params)))
        self._again = functools.partial(
            NativeEnv, source, params=params, max_steps=max_steps, symbol=symbol
        )
        native = self._native = NativeSimulator(address, params)

        observations: Space[Any] = Box(-np.inf, np.inf, (native.observation_size,))
        if native.observation_states:
            observations = Discrete(native.observation_states)
        actions: Space[Any] = Box(
            np.array(native.low, np.float32), np.array(native.high, np.float32)
        )
        if native.choices:
            actions = (
                MultiDiscrete(native.choices) if native.choices[1:] else Discrete(native.choices[0])
            )
        super().__init__(
            native.name,
            observations,
            actions,
            native.max_steps or None if max_steps is None else max_steps,
        )
        self.mask_size, self.thread_safe = native.mask_size, native.thread_safe
        self.seats, self.resumable, self.data = native.agents, native.resumable, data

    @property
    def data(self) -> Any:
        """What the simulator's `data` points to."""
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if data is None or isinstance(data, ctypes.c_void_p | ctypes._Pointer):
            self._native.point_to(ctypes.cast(data or 0, ctypes.c_void_p).value or 0, 0)
        else:
            try:
                memory = np.frombuffer(data, np.uint8)
            except TypeError, ValueError, BufferError:
                raise ValueError(
                    "data must be a C-contiguous array, bytes, or a ctypes object or pointer, "
                    f"not this {type(data).__name__}"
                ) from None
            self._native.point_to(memory.ctypes.data, memory.size)
            self._pinned = memory  # so that a bytearray cannot be resized, and move
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self._again, data=self._data), ()

    @property
    def state(self) -> Any:
        """The words that fastpg keeps for the instance. Only the simulator knows what they mean."""
        return super().state

    @state.setter
    def state(self, state: Any) -> None:
        raise ValueError(f"the state of {self.name} is opaque")

    def metric_fields(self, names: Sequence[str]) -> Fields:
        """Where in an instance's state these metrics are."""
        known = consecutive(self._native.metric_names, self._native.first_metric)
        if not known:
            return super().metric_fields(names)
        return {name: known[choice("metric", name, known)] for name in names}

    def open(self, count: int) -> Instances:
        """Create `count` instances for a rollout to step."""
        return _NativeInstances(self._native, self._owner, count)


class _NativeInstances(Instances):
    def __init__(self, native: NativeSimulator, owner: object, count: int) -> None:
        super().__init__(native.functions(), count)
        self._native = native
        created: list[Array] = []
        self._destroy = weakref.finalize(self, _destroy_all, native, created, owner)
        for state in self.states[: count * native.has_objects]:
            if code := native.create(state):
                self.close()
                raise SimulatorError(
                    f"{native.name} could not be created: {native.describe_error(code)}", code
                )
            created.append(state.copy())

    def saved(self, states: Array) -> Array:
        if not self._native.has_objects:
            return super().saved(states)
        saved = self._room_to_save(states)
        self._for_each(self._native.save, "saved", states, saved)
        return saved

    def resume(self, saved: Array, states: Array) -> None:
        if not self._native.has_objects:
            return super().resume(saved, states)
        saved = conforming(SAVED_STATES, saved, self._room_to_save(states))
        self._for_each(self._native.restore, "restored", states, saved)

    def _room_to_save(self, states: Array) -> Array:
        return np.zeros((len(states), self._native.saved_size), np.uint8)

    def _for_each(
        self, call: Callable[[Array, Array], int], done: str, states: Array, saved: Array
    ) -> None:
        for code in filter(None, map(call, states, saved, strict=False)):
            reason = self._native.describe_error(code)
            raise SimulatorError(f"{self._native.name} could not be {done}: {reason}", code)

    def failure(self, instance: int, action: Array) -> BaseException:
        if not self._native.has_objects:
            return super().failure(instance, action)
        code = self._native.error_code(self.states[instance])
        return SimulatorError(self._native.describe_error(code), code)

    def close(self) -> None:
        self._destroy()


def _destroy_all(native: NativeSimulator, states: list[Array], owner: object) -> None:
    """Holding `owner` keeps the code loaded until now."""
    for state in states:
        native.destroy(state)
