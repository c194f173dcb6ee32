"""Simulators written as a few Python functions, which Numba compiles."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import DTypeLike

from fastpg.compiler.user_cache import UserKernels, user_kernels
from fastpg.compiler.user_code import check_function, described, described_returning, plain
from fastpg.data.metrics import Fields
from fastpg.data.named import WORD, NamedParams, state_dtype
from fastpg.data.spaces import choices_in
from fastpg.envs.compiled import CompiledEnv
from fastpg.envs.simulator import Instances, SimulatorError
from fastpg.records import Functions
from fastpg.runtime.arrays import Array, ArrayLike, as_array, finite_array
from fastpg.runtime.checks import choice, whole_number

MAX_STATE_SIZE = 2**14  # an instance is stepped on the stack

_SIGNATURES = {
    "reset": ("state", "params", "rng"),
    "step": ("state", "action", "params", "rng"),
    "observe": ("state", "params", "out"),
    "action_mask": ("state", "params", "out"),
}


class NumbaEnv(CompiledEnv):
    """Your functions, compiled into the rollout loop.

        reset(state, params, rng)          fills the state, which starts as zeros
        step(state, action, params, rng)   updates it, and returns (reward, terminated)
        observe(state, params, out)        by default the start of the state; it may take `rng` too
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
    params : dict or array_like
        Numbers and tables that the functions read as `params.name`, or else one float64 vector.
    state : dtype, optional
        Its fields are `state.name`, and any of them can be a metric.
    state_size : int, optional
        Without `state`, the length of a float64 vector; by default that of the observation.
    agents : int, optional
        How many share the simulator and the policy. `action` and each `out` then have a row for
        each, and the reward and the flag may have one. The spaces are those of one agent.
    observe, action_mask : callable, optional
    max_steps : int, optional
        The time limit.
    check_bounds : bool

    Examples
    --------
    >>> from gymnasium.spaces import Box, Discrete, Tuple
    >>> def reset(state, params, rng):
    ...     state.position = rng.uniform(-1, 1)
    >>> def step(state, action, params, rng):
    ...     state.position += params.gain * (action[1] if action[0] == 1 else -action[1])
    ...     return -abs(state.position), False
    >>> env = fastpg.NumbaEnv(
    ...     reset, step, state=[("position", "f8")], params={"gain": 0.5}, max_steps=5,
    ...     observation_space=Box(-9, 9, (1,)), action_space=Tuple([Discrete(2), Box(0, 1, (1,))]),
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
        params: Mapping[str, Any] | ArrayLike = (),
        state: DTypeLike | None = None,
        state_size: int | None = None,
        observe: Callable[..., object] | None = None,
        action_mask: Callable[..., object] | None = None,
        agents: int | None = None,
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
        self._observe_rng = _place_of_rng(observe)
        for role, function in self.own.items():
            if function is not None or role in ("reset", "step"):
                noisy = ("rng",) if role == "observe" and self._observe_rng else ()
                check_function(role, function, _SIGNATURES[role] + noisy)
        if action_mask and not self.action_format.options:
            raise ValueError(f"action masks need discrete actions, not {action_space}")
        self.mask_size = self.action_format.options if action_mask else 0

        self.seats = 0 if agents is None else whole_number("agents", agents)
        self._state = None if state is None else state_dtype(state)
        self._size_was_assumed = state is None and state_size is None
        self._params: NamedParams | Array = (
            NamedParams(params)
            if isinstance(params, Mapping)
            else finite_array("params", np.ravel(as_array("params", params)))
        )
        self._sizes = self.sizes(self._state_words(state_size), self._context.size)
        self._check_bounds = bool(check_bounds)
        self._kernels = self._compile()

    @property
    def params(self) -> Any:
        """The functions' constants, by name or as a vector. A change needs no compiling."""
        return self._params

    @params.setter
    def params(self, params: Any) -> None:
        if not isinstance(self._params, NamedParams):
            self._params[:] = finite_array("params", params, self._params.shape)
        elif isinstance(params, Mapping):
            self._params.update(params)
        else:
            raise ValueError(f"params must be a dict of some of {', '.join(self._params)}")

    @property
    def state(self) -> Any:
        """The state, as a record or a vector. Edit it to step on from a state of your choice."""
        words = self._running()[1].states[0]
        return words if self._state is None else words.view(self._state).view(np.recarray)[0]

    @state.setter
    def state(self, state: Any) -> None:
        words = self._running()[1].states[0]
        if self._state is None:
            words[:] = finite_array("state", np.ravel(state), words.shape)
        else:
            words.view(self._state)[0] = state

    def metric_fields(self, names: Sequence[str]) -> Fields:
        """Where in the state these fields are."""
        if names and self._state is None:
            raise ValueError("a metric is a field of the state, so give NumbaEnv a state dtype")
        known: Any = self._state and self._state.fields
        fields = {name: known[choice("metric", name, known)][:2] for name in names}
        for name, (dtype, _) in fields.items():
            if dtype.shape not in ((), (self.seats,)):
                raise ValueError(f"the metric {name!r} must be one number, not {dtype.shape}")
        return fields

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        kernels = self._kernels if self._kernels.can_run else self._compile(earlier=self._kernels)
        super().__setstate__(state | {"_kernels": kernels})

    def open(self, count: int) -> Instances:
        """Create `count` instances for a rollout to step."""
        reset, step = self._kernels.addresses
        functions = Functions(reset, step, self._context, self._sizes.state)
        return _NumbaInstances(self.own, self._kernels, functions, count, self._size_was_assumed)

    def step(self, action: Any) -> tuple[Any, Any, Any, bool, dict[str, Any]]:
        """As in Gymnasium. If your function raises, `state` stays as it was."""
        words = self._running()[1].states
        before = words.copy()
        try:
            return super().step(action)
        except SimulatorError:
            words[:] = before  # so that the state from which it failed can be inspected
            raise

    @property
    def _context(self) -> Array:
        return self._params.words if isinstance(self._params, NamedParams) else self._params

    def _state_words(self, state_size: int | None) -> int:
        agents, is_structured = max(self.seats, 1), self.observation_format.structured
        flat = agents * self.observation_format.size
        whole_number("the observation's size", flat, most=MAX_STATE_SIZE)
        written = agents * len(choices_in(self.observation_space)) if is_structured else flat
        seen = 1 if self.own["observe"] else written
        if self._state is None:
            size = flat if state_size is None else state_size
            return whole_number("state_size", size, least=seen, most=MAX_STATE_SIZE)
        if state_size is not None:
            raise ValueError("give either state or state_size")
        numbers = sum(math.prod(self._state[name].shape) for name in self._state.names or ())
        if numbers < seen:
            raise ValueError(
                f"the state has {numbers} numbers, but {seen} are observed; add observe"
            )
        return whole_number("the state's size", self._state.itemsize // WORD, most=MAX_STATE_SIZE)

    def _compile(self, earlier: UserKernels | None = None) -> UserKernels:
        space, is_structured = self.observation_space, self.observation_format.structured
        described = {
            "observe_rng": self._observe_rng,
            "state": self._state,
            "params": self._params.example() if isinstance(self._params, NamedParams) else None,
            "seats": self.seats,
        }
        return user_kernels(
            "simulators.blocks.users",
            self.own,
            self._sizes,
            self.blank_block(np.zeros(0), np.zeros(0)),
            (choices_in(space), str(space)) if is_structured else None,
            described,
            check_bounds=self._check_bounds,
            earlier=earlier,
        )


def _place_of_rng(observe: object) -> int | None:
    """A fourth argument is `rng`, unless the third has that name."""
    if not inspect.isfunction(function := plain(observe)):
        return None
    parameters = inspect.signature(function).parameters
    needed = [name for name, each in parameters.items() if each.default is each.empty]
    return None if len(needed) != 4 else 2 if needed[2] == "rng" else 3


class _NumbaInstances(Instances):
    def __init__(
        self,
        own: dict[str, Any],
        kernels: UserKernels,
        functions: Functions,
        count: int,
        size_was_assumed: bool,
    ) -> None:
        super().__init__(functions, count)
        self._own, self._kernels, self._size_was_assumed = own, kernels, size_was_assumed

    def failure(self, instance: int, action: Array) -> BaseException:
        first_word = self.states[instance, :1]
        message, cause = self._kernels.explained(first_word.view(np.int64).item(), self._suspect)
        first_word[:] = 0
        if self._size_was_assumed and isinstance(cause, IndexError):
            size = self.functions.state_size
            message += f". The state has the observation's {size} numbers; for more, set state_size"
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
