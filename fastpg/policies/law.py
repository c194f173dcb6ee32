"""A policy around a law: a function that the user wrote, from observations to mean actions."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastpg.compiler.cache import kernel
from fastpg.compiler.user_cache import UserKernels, user_kernels
from fastpg.compiler.user_code import call_with_arrays, check_function, described
from fastpg.data.observations import ObservationFormat
from fastpg.data.parameters import Bounds, Parameters, Params, named_tuple
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.policies.base import Policy
from fastpg.policies.distributions.base import Distribution
from fastpg.policies.distributions.bernoulli import Bernoulli
from fastpg.policies.distributions.categorical import Categorical
from fastpg.policies.distributions.gaussian import Gaussian
from fastpg.policies.network import NO_MEMORIES, Layers, pass_arguments
from fastpg.records import Decisions, LawShape, Network
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.files import PathLike

MAX_LAW_PARAMETERS, MAX_LAW_MEMORY = 1024, 4096

type Mean = Callable[..., object]


class Law(Layers):
    """The user's function, behind the same three passes as a network."""

    def __init__(
        self,
        observations: ObservationFormat,
        distribution: Distribution,
        mean: Mean,
        parameters: Parameters,
        memory_size: int,
    ) -> None:
        super().__init__(observations, (), distribution.outputs, "tanh")
        self.mean, self.table, self.sample_seconds = mean, False, 3e-8
        self.size, self.memory_size = len(parameters.start), memory_size
        self._names, self._shape = parameters.names, self._shape_for(distribution)
        self._compiled: UserKernels | None = None

    @property
    def is_linear(self) -> bool:
        return False

    def pass_address(self, name: str, dtype: np.dtype[Any]) -> int:
        return _law_pass(name, dtype, self._shape)

    def record(self, params: Array, memories: Array = NO_MEMORIES, **passes: bool) -> Network:
        address = np.array(self._kernels.addresses)
        return super().record(params, memories, **passes)._replace(shapes=address)

    def replay(self, params: Array, observation: Array, memory: Array) -> Array:
        """The action that the function writes. If it raises, so does this, naming the line."""
        out, kernels = np.zeros(len(self._shape.choices)), self._kernels
        arrays = *(each.astype(np.float64) for each in (observation, params, memory)), out
        law = described(self.mean)
        problem = f"{law} gave no finite action for {observation}"
        if fault := call_with_arrays(kernels.addresses[0], *arrays):
            message, cause = kernels.explained(fault, lambda cause: law)
            raise ValueError(f"{problem}: {message}") from cause
        if not np.isfinite(out).all():
            raise ValueError(problem)
        return out

    def _shape_for(self, distribution: Distribution) -> LawShape:
        parts = distribution.parts
        choices = np.concatenate([part.actions.choices for part in parts])
        lowest = np.concatenate([part.actions.low for part in parts]).astype(np.float64)
        widths = [
            part.actions.choices if isinstance(part, Categorical) else [1] * part.actions.size
            for part in parts
        ]
        each = choices, np.where(choices, lowest, 0), np.concatenate(widths)
        return LawShape(
            self.inputs, self.size, self.memory_size, *(tuple(x.tolist()) for x in each)
        )

    @property
    def _kernels(self) -> UserKernels:
        if not (self._compiled and self._compiled.can_run):
            arguments = self.mean, self._shape, named_tuple(self._names) if self._names else None
            self._compiled = user_kernels("laws.users", *arguments, earlier=self._compiled)
        return self._compiled

    def is_constant(self, params: Array) -> bool:
        """Even with parameters of 0, it may do anything."""
        return False

    def observe(
        self, raw_params: Array, rows: Array, *, forget: bool = False, starts: Array | None = None
    ) -> Array:
        """The function was written for raw observations, so they are never standardised."""
        return raw_params

    def units(self, params: Array, rows: Array, output_units: Array, by_fan_in: bool) -> Array:
        rows = np.ascontiguousarray(rows[:: len(rows) // 256 + 1], np.float64)
        units, nudges = np.maximum(np.abs(params), 1), 1e-6 * np.maximum(np.abs(params), 1e-3)
        outputs = self.evaluate(params, rows)
        for index, nudge in enumerate(np.diag(nudges)):
            slopes = (self.evaluate(params + nudge, rows) - outputs) / (
                nudges[index] * output_units
            )
            if (effect := np.sqrt(np.square(slopes).sum(axis=1).mean())) > 0:
                units[index] = 1 / effect
        return units


@functools.cache
def _law_pass(name: str, dtype: np.dtype[Any], shape: LawShape) -> int:
    return kernel("laws.law_pass", name, shape).address(*pass_arguments(name, dtype))


class FunctionPolicy(Policy):
    """Your own control law, `mean(observation, params, out)`, with Gaussian noise on its amounts.

    The function fills `out` with the action, as a flat row, and only reads the rest. Numba compiles
    it, and it is differentiated for you. It may branch on its parameters.

    Parameters
    ----------
    env : str, environment or callable
    mean : callable
    params : array_like or dict
        The starting values, which become one float64 vector. If they are named, the function
        reads them as `params.name`.
    std : float or array_like, optional
        As for `GaussianPolicy`.
    bounds : sequence or dict, optional
        One (low, high) per parameter, with None for no limit. Learning stays inside.
    memory : int
        With n of 1 or more, the function is `mean(observation, params, memory, out)`. It may edit
        the n numbers in `memory`, which are 0 at the start of each episode.
    seed : int, optional
        For `act` and `sample`.

    Examples
    --------
    >>> def proportional(observation, params, out):
    ...     out[0] = -params.gain * observation[0]
    >>> policy = fastpg.FunctionPolicy("MovingParticle", proportional, {"gain": 2})
    >>> policy.act([0.25], deterministic=True).tolist()
    [-0.5]
    """

    def __init__(
        self,
        env: EnvLike,
        mean: Mean,
        params: Params,
        *,
        std: ArrayLike | None = None,
        bounds: Bounds | None = None,
        memory: int = 0,
        seed: int | None = None,
    ) -> None:
        memory = whole_number("memory", memory, least=0, most=MAX_LAW_MEMORY)
        check_function("mean", mean, ("observation", "params", *["memory"][:memory], "out"))
        kinds = [Gaussian, Categorical, Bernoulli]
        super().__init__(as_simulator(env), kinds, seed, learn_std=False)
        given = self.parameters = Parameters.of(params, bounds, most=MAX_LAW_PARAMETERS)
        self.model: Law = Law(self.observation_format, self.distribution, mean, given, memory)
        self._start_from(given.start.copy(), std)
        self.bounds, self._remembered = (given.low, given.high), NO_MEMORIES
        self.records()  # compiles, so that a mistake shows here

    @property
    def named_params(self) -> dict[str, float]:
        """A copy of `params`, by name. Assign a whole dict."""
        return self.parameters.named(self.params)

    @named_params.setter
    def named_params(self, params: Params) -> None:
        self.params = self.parameters.vector(params)

    @property
    def has_scores(self) -> bool:
        """Whether single steps can be learnt from, which takes no memory and no choices."""
        return not self.model.memory_size and not self.action_format.options

    def reset(self, where: ArrayLike | None = None) -> None:
        """Clear the memory that `act` and `sample` use, as at the start of an episode.

        Parameters
        ----------
        where : array_like of bool, optional
            If you act on several observations at once: the rows to clear.
        """
        if where is None:
            self._remembered = NO_MEMORIES
        elif rows := len(self._remembered):
            if np.size(where) != rows:
                raise ValueError(f"where must have a flag for each of {rows} rows, not {where!r}")
            self._remembered[np.ravel(where).astype(np.bool_)] = 0

    def _memories(self, count: int) -> Array:
        if self.model.memory_size and len(self._remembered) != count:
            if len(self._remembered):
                raise ValueError(
                    f"the law remembers {len(self._remembered)} episodes, but was given {count} "
                    "observations; call reset() first"
                )
            self._remembered = np.zeros((count, self.model.memory_size))
        return self._remembered

    def export(self) -> Array:
        """Always raises, since only a network can be written as data."""
        raise ValueError("a FunctionPolicy is your own code; call it with its params")

    def export_onnx(self, path: PathLike, *, masked: bool = False) -> None:
        """Always raises, as `export` does."""
        self.export()

    def explain_failure(self, decisions: Decisions, memories: Array = NO_MEMORIES) -> NoReturn:
        """Raise the reason why there was no valid action, with whatever `mean` raised."""
        rows, law = decisions.observations.astype(np.float64), described(self.model.mean)
        for row, observation in enumerate(rows if np.isfinite(rows).all() else ()):
            memory = memories[row] if memories.size else np.zeros(self.model.memory_size)
            action = self.model.replay(self.params, observation, memory)
            if not self._allows(action, decisions.masks[row]):
                raise ValueError(
                    f"{law} chose {action} for {observation}, which is not in "
                    f"{self.action_format.space} or is masked"
                )
        super().explain_failure(decisions)

    def _allows(self, action: Array, mask: Array) -> bool:
        choices = self.action_format.choices
        options = (action - self.action_format.low)[choices > 0]
        choices = choices[choices > 0]
        if ((options < 0) | (options >= choices) | (options % 1 != 0)).any():
            return False
        return not mask.size or bool(mask[np.cumsum(choices) - choices + options.astype(int)].all())
