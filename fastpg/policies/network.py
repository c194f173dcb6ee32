"""The functions from observations to outputs that policies and critics are made of."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import DTypeLike

from fastpg.compiler.cache import kernel
from fastpg.data.observations import ObservationFormat
from fastpg.policies.standardizer import Standardizer
from fastpg.records import BLOCK, RELU, SMOOTH, TANH, Network, Scratch, Workspace
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory, widths
from fastpg.runtime.state import Stateful
from fastpg.runtime.threads import threads_for

NO_MEMORIES = np.zeros((0, 0))
ACTIVATIONS = {"tanh": TANH, "relu": RELU}  # which a policy may have, and every export serves
_ALL_ACTIVATIONS = ACTIVATIONS | {"smooth": SMOOTH}
_SECONDS_PER_TASK = 0.02  # short enough for Ctrl-C, which is noticed between tasks


def pass_arguments(name: str, dtype: np.dtype[Any]) -> tuple[object, ...]:
    """Examples of what a model's "forward", "backward" or "tangent" pass takes."""
    real, shapes = np.zeros(0, dtype), np.zeros(0, np.int64)
    network = Network(0, 0, 0, real, shapes, 0, 0, 0, 0, 0, 0, real, real, 0.0, NO_MEMORIES, 0)
    work = Workspace._make(real for _ in Workspace._fields)
    return (network, work, real, 0, 0) if name == "forward" else (network, work, 0, real)


@functools.cache
def _network_pass(name: str, dtype: np.dtype[Any]) -> int:
    return kernel(f"network.{name}").address(*pass_arguments(name, dtype))


class Layers(Stateful):
    """The shape of a network and how it standardises its inputs.

    Its parameters are kept by its owner. Its methods take standard ones; see `Standardizer`.
    """

    saved = ("standardizer",)
    memory_size = 0  # how many numbers it carries from step to step

    def __init__(
        self, observations: ObservationFormat, hidden: Sequence[int], outputs: int, activation: str
    ) -> None:
        self.hidden = widths("hidden", hidden)
        self.activation = activation
        self.inputs, self.outputs = observations.size, outputs
        self.table = bool(observations.states)

        rows = [observations.states or self.inputs + 1, *(width + 1 for width in self.hidden)]
        shapes = list(zip(rows, [*self.hidden, outputs], strict=True))
        self.size = sum(map(math.prod, shapes))
        require_memory(f"a network of {self.size:,} parameters", 32 * self.size)
        self.shapes = np.array(shapes, np.int64)
        bounds = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        self._places = [(slice(*ends), shape) for ends, shape in zip(bounds, shapes, strict=True)]
        self.sample_seconds = 2e-9 + 1.5e-11 * (self.size - self.table * math.prod(shapes[0]))

        self.standardizer = Standardizer(self.inputs, shapes[0][1])
        self._lookup = np.full(1, observations.low), np.ones(1), math.inf

    @property
    def is_linear(self) -> bool:
        """Whether it has no hidden layers."""
        return not self.hidden

    def pass_address(self, name: str, dtype: np.dtype[Any]) -> int:
        """Where the compiled "forward", "backward" or "tangent" pass in this precision is."""
        return _network_pass(name, dtype)

    def matrices(self, params: Array) -> list[Array]:
        """Views of each layer's input-major matrix, with its bias as the last row."""
        return [params[place].reshape(shape) for place, shape in self._places]

    def initial_params(self, seed: int, outputs: Array | float = 0.0, gain: float = 1.0) -> Array:
        """Orthogonal hidden layers times `gain`, and a last one that always gives `outputs`."""
        params, rng = np.zeros(self.size), np.random.default_rng(seed)
        *hidden, _ = self.matrices(params)
        for layer, matrix in enumerate(hidden):
            if self.table and layer == 0:
                matrix[:] = rng.standard_normal(matrix.shape)
                continue
            weights = matrix[:-1] if len(matrix) > matrix.shape[1] else matrix[:-1].T
            basis, triangle = blas.qr(rng.standard_normal(weights.shape))
            weights[:] = gain * basis * np.sign(np.diag(triangle))
        self.output_bias(params)[:] = outputs
        return params

    def output_bias(self, params: Array) -> Array:
        """A view of the rows that add to every output. A bare table has no bias, so all do."""
        last = self.matrices(params)[-1]
        return last if self.table and self.is_linear else last[-1:]

    def is_constant(self, params: Array) -> bool:
        """Whether its last layer ignores its inputs, as a new model's does."""
        last = self.matrices(params)[-1]
        return not (last - last[0] if self.table and self.is_linear else last[:-1]).any()

    def observe(
        self, raw_params: Array, rows: Array, *, forget: bool = False, starts: Array | None = None
    ) -> Array:
        """Standardise by these observations too. Returns raw parameters with the same outputs.

        They are those that were given, unless the model is new. Its first layer was drawn for
        standardised inputs and has no effect yet, so it is now put to that use.
        """
        if self.table:
            return raw_params
        standardizer = self.standardizer
        # Converting a first layer gives it biases, unless there is no shift to make up for.
        would_show = not standardizer.seen.count or standardizer.shift.any()
        is_new = self.hidden and would_show and not self.matrices(raw_params)[0][-1].any()
        standardizer.observe(rows, forget=forget, starts=starts)
        if not (is_new and self.is_constant(raw_params)):
            return raw_params
        standard, varies = raw_params.copy(), standardizer.seen.varies
        if varies.any():  # the others' units are unknown, so their weights start from zero
            self.matrices(standard)[0][:-1][~varies] = 0
        return standardizer.raw_params(standard)

    def weights_and_bias(self, raw_params: Array) -> tuple[Array, Array]:
        """A linear model as new arrays, [outputs, features] and [outputs]."""
        if not self.is_linear:
            raise ValueError("only a linear policy has weights and a bias; use params")
        matrix = self.matrices(raw_params)[0]
        if self.table:
            return matrix.T.copy(), np.zeros(self.outputs)
        return matrix[:-1].T.copy(), matrix[-1].copy()

    def with_weights_and_bias(self, raw_params: Array, weights: Array, bias: Array) -> Array:
        """A copy for which `weights_and_bias` gives these. A table absorbs the bias."""
        raw_params = raw_params.copy()
        matrix = self.matrices(raw_params)[0]
        matrix[:] = weights.T + bias if self.table else np.vstack([weights.T, bias])
        return raw_params

    def units(self, params: Array, rows: Array, output_units: Array, by_fan_in: bool) -> Array:
        """See `gradients.parameter_units`."""
        units = np.ones(self.size)
        matrices = self.matrices(units)
        matrices[-1] *= output_units
        for matrix in matrices[1:] if by_fan_in else ():
            matrix /= math.sqrt(len(matrix))
        return units

    def record(
        self,
        params: Array,
        memories: Array = NO_MEMORIES,
        *,
        differentiable: bool = False,
        tangent: bool = False,
    ) -> Network:
        """The kernels' view of the network. Observations must have the precision of `params`."""
        # A table's row number is checked against the space alone, so nothing else may move it.
        inputs = self.standardizer
        shift, scale, limit = (
            self._lookup if self.table else (inputs.shift, inputs.scale, inputs.limit)
        )
        return Network(
            self.pass_address("forward", params.dtype),
            self.pass_address("backward", params.dtype) if differentiable else 0,
            self.pass_address("tangent", params.dtype) if tangent else 0,
            params,
            self.shapes,
            len(self.shapes),
            self.size,
            self.inputs,
            self.outputs,
            _ALL_ACTIVATIONS[self.activation],
            self.table,
            shift.astype(params.dtype),
            scale.astype(params.dtype),
            limit,
            memories,
            memories.shape[1],
        )

    def scratch(self, workers: int, dtype: DTypeLike = np.float32) -> Scratch:
        """Memory for `kernels.workspace`."""
        input_rows, hidden_rows, widest = self._scratch_rows
        share = BLOCK * (input_rows + hidden_rows + 6 * widest + 1)
        memory = np.empty(workers * share, dtype)
        return Scratch(memory, share, input_rows, hidden_rows, widest)

    @functools.cached_property
    def _scratch_rows(self) -> tuple[int, int, int]:
        """With room for padding to whole vectors."""
        hidden_rows = sum(self.hidden) + len(self.shapes) + self.outputs
        return self.inputs + 16, hidden_rows + 16, max((*self.hidden, self.outputs)) + 16

    def split(self, rows: int) -> tuple[int, int]:
        """The numbers of tasks and threads for a forward pass over this many samples."""
        seconds = rows * self.sample_seconds
        threads = threads_for(seconds)
        return max(4 * threads - 3, math.ceil(seconds / _SECONDS_PER_TASK)), threads

    def evaluate(self, params: Array, observation_rows: Array) -> Array:
        """The outputs, [rows, outputs], in the precision of `params`."""
        rows = len(observation_rows)
        tasks, threads = self.split(rows)
        out = np.empty((rows, self.outputs), params.dtype)
        scratch = self.scratch(threads, params.dtype)
        kernel("batches.outputs")(
            tasks, threads, self.record(params), scratch, observation_rows, rows, out
        )
        return out


def plain_layers(
    inputs: int, hidden: Sequence[int], outputs: int, activation: str = "tanh"
) -> Layers:
    """A network of this many numbers that are no environment's observations."""
    return Layers(ObservationFormat(Box(-np.inf, np.inf, (inputs,))), hidden, outputs, activation)
