"""Simulators written as a few Python functions, which Numba compiles."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space

from fastpg.compiler.user_code import (
    UserCode,
    check_function,
    described,
    described_returning,
    explained,
)
from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import Instances, SimulatorError
from fastpg.records import Functions
from fastpg.runtime.arrays import Array, ArrayLike, as_array, finite_array
from fastpg.runtime.checks import whole_number

if TYPE_CHECKING:
    from fastpg.kernels.simulators.one_hot import OneHot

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

    An observation has one number for each discrete part, and `params` is read-only.
    Indices are checked unless `check_bounds` is false. Constant ones cost nothing to check.

    `action` is an int for a Discrete space. Otherwise it is a flat vector, in which the parts of a
    Dict or Tuple follow the order of the space: float64 if any part is a Box, and else int64.
    A mask has an entry for each value of each discrete number in it, so two for a binary one.

    Parameters
    ----------
    reset, step : callable
    observation_space, action_space : gymnasium.Space
    params : array_like
        Constants that the functions read, as one vector.
    state_size : int, optional
        By default the size of the flattened observation.
    observe, action_mask : callable, optional
    max_steps : int, optional
        The time limit.
    check_bounds : bool

    Examples
    --------
    >>> from gymnasium.spaces import Box, Discrete, Tuple
    >>> def reset(state, params, rng):
    ...     state[0] = rng.uniform(-1, 1)
    >>> def step(state, action, params, rng):
    ...     state[0] += action[1] if action[0] == 1 else -action[1]
    ...     return -abs(state[0]), False
    >>> actions = Tuple([Discrete(2), Box(0, 1, (1,))])
    >>> env = fastpg.NumbaEnv(
    ...     reset, step, observation_space=Box(-9, 9, (1,)), action_space=actions, max_steps=5
    ... )
    >>> fastpg.rollout(env, fastpg.NetworkPolicy(env), episodes=2).actions.shape
    (10, 2)
    """

    resumable = True

    def __init__(
        self,
        reset: Callable[..., object],
        step: Callable[..., object],
        *,
        observation_space: Space[Any],
        action_space: Space[Any],
        params: ArrayLike = (),
        state_size: int | None = None,
        observe: Callable[..., object] | None = None,
        action_mask: Callable[..., object] | None = None,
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
        if action_mask and not self.action_format.options:
            raise ValueError(f"action masks need discrete actions, not {action_space}")
        self.mask_size = self.action_format.options if action_mask else 0

        flat = whole_number(
            "the observation's size", self.observation_format.size, most=MAX_STATE_SIZE
        )
        seen = one_hot.size if (one_hot := self._one_hot()) else flat
        size = flat if state_size is None else state_size
        size = whole_number("state_size", size, least=1 if observe else seen, most=MAX_STATE_SIZE)
        self._params = finite_array("params", np.ravel(as_array("params", params)))
        self._sizes, self._check_bounds = self.sizes(size, self._params.size), bool(check_bounds)
        self._functions = self._compile()

    @property
    def params(self) -> Array:
        """The functions' constants, as a vector. A change applies at once, with no compiling."""
        return self._params

    @params.setter
    def params(self, params: ArrayLike) -> None:
        self._params[:] = finite_array("params", params, self._params.shape)

    def __copy__(self) -> Self:
        """It shares the compiled code, and the params."""
        twin = object.__new__(type(self))
        CompiledEnv.__setstate__(twin, self.__getstate__())
        return twin

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        super().__setstate__(state | {"_functions": self._compile()})

    def open(self, count: int) -> Instances:
        """Create `count` instances for a rollout to step."""
        return _NumbaInstances(self, self._functions, count)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """As in Gymnasium. If your function raises, `state` stays as it was."""
        before = self.state.copy()
        try:
            return super().step(action)
        except SimulatorError:
            self.state[:] = before  # so that the state from which it failed can be inspected
            raise

    def _one_hot(self) -> "OneHot | None":
        from fastpg.kernels.simulators.one_hot import OneHot

        return OneHot(self.observation_space) if self.observation_format.structured else None

    def _compile(self) -> Functions:
        from fastpg.kernels.simulators.blocks import block_function

        code = UserCode(check_bounds=self._check_bounds)
        example, addresses = self.blank_block(self._params, np.zeros(0)), []
        for role in ("reset", "step"):
            own = self.own[role], self.own["observe"], self.own["action_mask"]
            transition, observe, action_mask = (each and code.strict(each) for each in own)
            block = block_function(
                self._sizes, transition, role == "step", observe, action_mask, self._one_hot()
            )
            addresses.append(code.compile(block, (example,), [each for each in own if each]))
        return Functions(addresses[0], addresses[1], self._params, self._sizes.state)


class _NumbaInstances(Instances):
    def __init__(self, env: NumbaEnv, functions: Functions, count: int) -> None:
        super().__init__(functions, count)
        self._own = env.own

    def failure(self, instance: int, action: Array) -> BaseException:
        first_word = self.states[instance, :1]
        message, cause = explained(first_word.view(np.int64).item(), self._suspect)
        first_word[:] = 0
        error = SimulatorError(message)
        error.__cause__ = cause
        return error

    def _suspect(self, cause: Exception) -> str:
        """The function whose result was refused."""
        from fastpg.kernels.simulators.one_hot import NotInSpace

        if not isinstance(cause, NotInSpace):
            return described_returning(self._own["step"])
        roles = ["observe"] if self._own["observe"] else ["reset", "step"]
        return " or ".join(described(self._own[role]) for role in roles)
