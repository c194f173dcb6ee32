"""Simulators written in C, C++ or Cython, against fastpg.h."""

import ctypes
import functools
import os
import weakref
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from fastpg.envs._native import NativeSimulator, simulator_address
from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import Instances, SimulatorError
from fastpg.runtime.arrays import Array, ArrayLike, as_array, finite_array


class NativeEnv(CompiledEnv):
    """`source` is the path of a shared library that exports `symbol`, or a capsule.

    The simulator declares its own spaces and time limit; `max_steps` replaces the limit.

    Parameters
    ----------
    source : str, path or capsule
    params : array_like
        Constants for the simulator, as one vector.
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

    def __reduce__(self) -> tuple[Any, ...]:
        return self._again, ()

    def check_states(self, states: Array) -> None:
        """Refuse `states` from outside: only the simulator knows what they mean."""
        if self._own is None or states is not self._own[1].states:
            raise ValueError(f"the state of {self.name} is opaque")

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
