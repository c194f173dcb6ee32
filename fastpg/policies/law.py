"""A policy around a law: a function that the user wrote, from observations to mean actions."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastpg.compiler.user_code import (
    UserCode,
    call_with_arrays,
    check_function,
    described,
    explained,
)
from fastpg.data.observations import ObservationFormat
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.policies.base import Policy
from fastpg.policies.distributions.gaussian import Gaussian
from fastpg.policies.network import Layers, pass_arguments
from fastpg.policies.standard import require_served
from fastpg.records import Decisions
from fastpg.runtime.arrays import Array, as_array, finite_array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.files import PathLike

MAX_LAW_PARAMETERS = 1024

Mean: TypeAlias = Callable[[Array, Array, Array], object]
Bounds: TypeAlias = ArrayLike | Sequence[float | None] | Sequence[Sequence[float | None]]


class Law(Layers):
    """The user's function, behind the same three passes as a network."""

    def __init__(
        self, observations: ObservationFormat, outputs: int, mean: Mean, size: int
    ) -> None:
        super().__init__(observations, (), outputs, "tanh")
        self.mean, self.size, self.table, self.sample_seconds = mean, size, False, 3e-8
        self._compiled = _Compiled()

    @property
    def is_linear(self) -> bool:
        return False

    def pass_address(self, name: str, dtype: np.dtype[Any]) -> int:
        return self._address(name, dtype, lambda: pass_arguments(name, dtype))

    def fault(self, params: Array, observation: Array) -> int:
        """What the function raises on this observation, for `explained`, or else 0."""
        arrays = observation.astype(np.float64), params.astype(np.float64), np.zeros(self.outputs)
        return call_with_arrays(self._address("fault", arrays[0].dtype, lambda: arrays), *arrays)

    def _address(
        self, name: str, dtype: np.dtype[Any], examples: Callable[[], tuple[object, ...]]
    ) -> int:
        compiled = self._compiled
        if not compiled:
            from fastpg.kernels.laws import law_passes

            code = UserCode()
            passes = law_passes(code.strict(self.mean), self.inputs, self.size, self.outputs)
            compiled.update(passes, code=code)
        if (name, dtype) not in compiled:
            compiled[name, dtype] = compiled["code"].compile(
                compiled[name], examples(), [self.mean]
            )
        return int(compiled[name, dtype])

    def is_constant(self, params: Array) -> bool:
        return not params.any()

    def observe(self, raw_params: Array, rows: Array, *, forget: bool = False) -> Array:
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


class _Compiled(dict[Any, Any]):
    """Machine code, which copies share and other processes make for themselves."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Compiled, ()


class FunctionPolicy(Policy):
    """Gaussian noise of fixed `std` around your `mean(observation, params, out)`.

    The function fills `out` with the action and only reads the rest. Numba compiles it, and it is
    differentiated for you.

    Parameters
    ----------
    env : str, environment or callable
        Its actions must be a Box.
    mean : callable
    params : array_like
        The starting values, which become one float64 vector.
    std : float or array_like, optional
        As for `GaussianPolicy`.
    bounds : sequence, optional
        One (low, high) per parameter, with None for no limit. Learning stays inside.
    seed : int, optional
        For `act` and `sample`.

    Examples
    --------
    >>> def proportional(observation, params, out):
    ...     out[0] = -params[0] * observation[0]
    >>> policy = fastpg.FunctionPolicy("MovingParticle", proportional, [2.0], bounds=[(0, 5)])
    >>> policy.act([0.25], deterministic=True).tolist()
    [-0.5]
    """

    def __init__(
        self,
        env: EnvLike,
        mean: Mean,
        params: ArrayLike,
        *,
        std: ArrayLike | None = None,
        bounds: Bounds | None = None,
        seed: int | None = None,
    ) -> None:
        check_function("mean", mean, ("observation", "params", "out"))
        simulator = as_simulator(env)
        require_served(simulator, Gaussian)
        super().__init__(simulator, [Gaussian], seed, learn_std=False)
        start = finite_array("params", np.ravel(as_array("params", params)))
        size = whole_number("the number of params", start.size, most=MAX_LAW_PARAMETERS)
        self.model: Law = Law(self.observation_format, self.distribution.outputs, mean, size)
        self._start_from(start, std)
        self.bounds = self.bounds if bounds is None else _low_and_high(bounds, start)
        self.records()  # compiles, so that a mistake shows here

    def export(self) -> Array:
        """Always raises, since only a network can be written as data."""
        raise ValueError("a FunctionPolicy is your own code; call it with its params")

    def export_onnx(self, path: PathLike, *, masked: bool = False) -> None:
        """Always raises, as `export` does."""
        self.export()

    def explain_failure(self, decisions: Decisions) -> NoReturn:
        """Raise the reason why there was no finite action, with whatever `mean` raised."""
        rows = decisions.observations.astype(np.float64)
        broken = ~np.isfinite(self.model.evaluate(self.params, rows)).all(axis=1)
        if not broken.any() or not np.isfinite(rows).all():
            super().explain_failure(decisions)
        observation, law = rows[broken.argmax()], described(self.model.mean)
        problem = f"{law} gave no finite action for {observation}"
        if fault := self.model.fault(self.params, observation):
            message, cause = explained(fault, lambda cause: law)
            raise ValueError(f"{problem}: {message}") from cause
        raise ValueError(problem)


def _low_and_high(bounds: Bounds, params: Array) -> tuple[Array, Array]:
    """Pairs as SciPy takes them, or else all the lows and then all the highs."""
    table = np.array(bounds, np.float64)  # None becomes NaN
    for reading in (table.T,) if table.shape == (2, 2) else (table.T, table):
        if reading.shape in ((2,), (2, params.size)):
            low, high = np.fmax(reading[0], -np.inf + params), np.fmin(reading[1], np.inf + params)
            if ((low <= params) & (params <= high)).all():
                return low, high
    raise ValueError(f"bounds must be one (low, high) around each of {params}, not {bounds!r}")
