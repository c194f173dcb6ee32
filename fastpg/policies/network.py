"""The functions from observations to outputs that policies and critics are made of."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastpg.compiler.cache import kernel
from fastpg.data.observations import ObservationFormat
from fastpg.records import BLOCK, RELU, TANH, Network, Scratch, Workspace
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, require_memory, widths
from fastpg.runtime.state import Stateful
from fastpg.runtime.threads import threads_for

ACTIVATIONS = {"tanh": TANH, "relu": RELU}
NORMALIZED_LIMIT = 10.0  # standard deviations, at which normalised observations are clipped
_SECONDS_PER_TASK = 0.02  # short enough for Ctrl-C, which is noticed between tasks


def pass_arguments(name: str, dtype: np.dtype[Any]) -> tuple[object, ...]:
    """Examples of what a model's "forward", "backward" or "tangent" pass takes."""
    real, shapes = np.zeros(0, dtype), np.zeros(0, np.int64)
    network = Network(0, 0, 0, real, shapes, 0, 0, 0, 0, 0, 0, real, real, 0.0)
    work = Workspace._make(real for _ in Workspace._fields)
    return (network, work, real, 0, 0) if name == "forward" else (network, work, 0, real)


@functools.cache
def _network_pass(name: str, dtype: np.dtype[Any]) -> int:
    return kernel(f"network.{name}").address(*pass_arguments(name, dtype))


class Layers(Stateful):
    """The shape of a network and how it scales its inputs. Its parameters are kept by its owner."""

    saved = ("shift", "scale", "limit")

    def __init__(
        self, observations: ObservationFormat, hidden: Sequence[int], outputs: int, activation: str
    ) -> None:
        self.hidden = widths("hidden", hidden)
        self.activation = choice("activation", activation, ACTIVATIONS)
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

        self.shift, self.scale, self.limit = np.zeros(self.inputs), np.ones(self.inputs), math.inf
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

    def initial_params(self, seed: int, output_gain: float) -> Array:
        """Zero if linear; otherwise orthogonal weights and zero biases."""
        params = np.zeros(self.size)
        if not self.hidden:
            return params
        rng = np.random.default_rng(seed)
        gains = [math.sqrt(2)] * len(self.hidden) + [output_gain]
        for layer, (matrix, gain) in enumerate(zip(self.matrices(params), gains, strict=True)):
            if self.table and layer == 0:
                matrix[:] = rng.standard_normal(matrix.shape)
                continue
            weights = matrix[:-1] if len(matrix) > matrix.shape[1] else matrix[:-1].T
            basis, triangle = np.linalg.qr(rng.standard_normal(weights.shape))
            weights[:] = gain * basis * np.sign(np.diag(triangle))
        return params

    def rescale(self, shift: Array, scale: Array, limit: float = NORMALIZED_LIMIT) -> None:
        """From now on, the inputs are clip((observation - shift) * scale, -limit, limit)."""
        self.shift, self.scale, self.limit = shift, scale, limit

    def compensated(self, params: Array, shift: Array, scale: Array) -> Array:
        """Parameters that give the same outputs once the inputs have this shift and scale."""
        params = params.copy()
        first = self.matrices(params)[0]
        first[-1] += (first[:-1] * (self.scale * (shift - self.shift))[:, None]).sum(axis=0)
        first[:-1] *= (self.scale / scale)[:, None]
        return params

    def weights_and_bias(self, params: Array) -> tuple[Array, Array]:
        """A linear model as new arrays, [outputs, features] and [outputs], for raw observations."""
        if not self.is_linear:
            raise ValueError("only a linear policy has weights and a bias; use params")
        matrix = self.matrices(params)[0]
        if self.table:
            return matrix.T.copy(), np.zeros(self.outputs)
        weights = matrix[:-1].T * self.scale
        return weights, matrix[-1] - weights @ self.shift

    def with_weights_and_bias(self, params: Array, weights: Array, bias: Array) -> Array:
        """A copy of `params` for which `weights_and_bias` gives these. A table absorbs the bias."""
        params = params.copy()
        matrix = self.matrices(params)[0]
        if self.table:
            matrix[:] = weights.T + bias
        else:
            matrix[:-1], matrix[-1] = (weights / self.scale).T, bias + weights @ self.shift
        return params

    def units(self, params: Array, observations: Array, sizes: Array, output_sizes: Array) -> Array:
        """See `gradients.parameter_units`."""
        units = np.ones(self.size)
        matrices = self.matrices(units)
        if not self.table:
            normalized = self.shift.any() or (self.scale != 1).any()
            matrices[0][:-1] /= 1 if normalized else np.where(sizes > 0, sizes, 1)[:, None]
        matrices[-1] *= output_sizes
        for matrix in matrices[1:]:
            matrix /= math.sqrt(len(matrix))
        return units

    def record(
        self, params: Array, *, differentiable: bool = False, tangent: bool = False
    ) -> Network:
        """The kernels' view of the network. Observations must have the precision of `params`."""
        # A table's row number is checked against the space alone, so nothing else may move it.
        shift, scale, limit = self._lookup if self.table else (self.shift, self.scale, self.limit)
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
            ACTIVATIONS[self.activation],
            self.table,
            shift.astype(params.dtype),
            scale.astype(params.dtype),
            limit,
        )

    def scratch(self, workers: int, dtype: DTypeLike = np.float32) -> Scratch:
        """Memory for `kernels.workspace`. With 0 `workers`, one share that any thread may use."""
        input_rows, hidden_rows, widest = self._scratch_rows
        share = BLOCK * (input_rows + hidden_rows + 6 * widest + 1)
        memory = np.empty((workers or 1) * share, dtype)
        return Scratch(memory, share if workers else 0, input_rows, hidden_rows, widest)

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
