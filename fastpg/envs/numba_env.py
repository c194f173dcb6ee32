"""Simulators written as a few Python functions, which Numba compiles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space

from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import Instances, SimulatorError
from fastpg.layouts import Functions
from fastpg.runtime.arrays import Array, as_array, finite_array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.user_code import check_function, compile_around, described, plain

MAX_STATE_SIZE = 2**14  # an instance is stepped on the stack

_SIGNATURES = {
    "reset": ("state", "params", "rng"),
    "step": ("state", "action", "params", "rng"),
    "observe": ("state", "params", "out"),
    "action_mask": ("state", "params", "out"),
}


class NumbaEnv(CompiledEnv):
    """Your functions, compiled into the rollout loop. `state` and `params` are float64 vectors.

        reset(state, params, rng)          fills the state, which starts as zeros
        step(state, action, params, rng)   updates it, and returns (reward, terminated)
        observe(state, params, out)        by default the observation is the start of the state
        action_mask(state, params, out)    sets invalid actions in `out` to False

    Indices are checked unless `check_bounds` is false. Constant ones cost nothing to check.
    """

    resumable = True

    def __init__(
        self,
        reset: Callable[..., Any],
        step: Callable[..., Any],
        *,
        observation_space: Space[Any],
        action_space: Space[Any],
        params: Any = (),
        state_size: int | None = None,
        observe: Callable[..., Any] | None = None,
        action_mask: Callable[..., Any] | None = None,
        max_steps: int | None = None,
        check_bounds: bool = True,
    ) -> None:
        super().__init__("NumbaEnv", observation_space, action_space, max_steps)
        self.own: dict[str, Any] = {
            "reset": reset,
            "step": step,
            "observe": observe,
            "action_mask": action_mask,
        }
        for role, function in self.own.items():
            if function is not None or role in ("reset", "step"):
                check_function(role, function, _SIGNATURES[role])
        if action_mask and not self.action_format.discrete:
            raise ValueError(f"action masks need discrete actions, not {action_space}")
        self.mask_size = self.action_format.options if action_mask else 0

        seen = whole_number(
            "the observation's size", self.observation_format.size, most=MAX_STATE_SIZE
        )
        size = seen if state_size is None else state_size
        size = whole_number("state_size", size, least=1 if observe else seen, most=MAX_STATE_SIZE)
        self._params = finite_array("params", np.ravel(as_array("params", params)))
        self._sizes, self._check_bounds = self.sizes(size, self._params.size), bool(check_bounds)
        self._functions = self._compile()

    @property
    def params(self) -> Array:
        """Changing them takes effect at once, with no compiling."""
        return self._params

    @params.setter
    def params(self, params: Any) -> None:
        self._params[:] = finite_array("params", params, self._params.shape)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        super().__setstate__(state | {"_functions": self._compile()})

    def open(self, count: int) -> Instances:
        return _NumbaInstances(self, self._functions, count)

    def _compile(self) -> Functions:
        from fastpg.kernels.simulators.blocks import block_function

        example, addresses = self.blank_block(self._params, np.zeros(0)), []
        views = self.own["observe"], self.own["action_mask"]
        for role in ("reset", "step"):
            block = block_function(
                self._sizes, self.own[role], role == "step", *views, check_bounds=self._check_bounds
            )
            addresses.append(
                compile_around(block, (example,), [f for f in (self.own[role], *views) if f])
            )
        return Functions(addresses[0], addresses[1], self._params, self._sizes.state)


class _NumbaInstances(Instances):
    def __init__(self, env: NumbaEnv, functions: Functions, count: int) -> None:
        super().__init__(functions, count)
        self._env = env

    def failure(self, instance: int, action: Array) -> BaseException:
        """Compiled code cannot say what it raised, so run the same functions in Python to see."""
        env = self._env
        own = {role: plain(function) for role, function in env.own.items() if function}
        taken = action.astype(np.float64 if action.dtype.kind == "f" else np.int64)
        taken = taken if env.action_format.shape or not env.action_format.discrete else taken[0]
        for seed, first in np.ndindex(100, 2):
            state, rng = self.states[instance] * first, np.random.default_rng(seed)
            calls: dict[str, Any] = (
                {"step": (state, taken, env.params, rng)}
                if first
                else {"reset": (state, env.params, rng)}
            )
            calls["observe"] = (state, env.params, np.zeros(env.observation_format.size))
            calls["action_mask"] = (state, env.params, np.ones(env.mask_size, np.bool_))
            for role in [role for role in calls if role in own]:
                try:
                    with np.errstate(all="ignore"):
                        own[role](*calls[role])
                except Exception as cause:
                    error = SimulatorError(f"{described(own[role])} raised {cause!r}")
                    error.__cause__ = cause
                    return error
        places = " or ".join(map(described, own.values()))
        return SimulatorError(f"an exception, such as a helper's IndexError, came from {places}")
