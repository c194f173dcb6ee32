"""A policy's likeliest action as an ONNX model."""

import numpy as np

from fastpg.data.observations import ObservationFormat
from fastpg.policies.distributions.base import Distribution
from fastpg.policies.network import Layers
from fastpg.runtime.arrays import Array, require_finite
from fastpg.runtime.onnx_graph import Graph, Tensor


def onnx_model(
    observations: ObservationFormat,
    layers: Layers,
    distribution: Distribution,
    params: Array,
    *,
    masked: bool,
) -> bytes:
    require_finite("policy.params", params)
    graph, actions = Graph(), distribution.actions
    outputs = _outputs(graph, observations, layers, params)
    if masked and not actions.options:
        raise ValueError(f"action masks need discrete actions, not {actions.space}")
    mask = graph.input("action_mask", np.bool_, (actions.options,)) if masked else None
    likeliest = distribution.onnx_mode(graph, outputs, mask)
    dtype = np.int64 if actions.discrete else np.float32
    return graph.serialized("action", likeliest, dtype, actions.shape)


def _outputs(
    graph: Graph, observations: ObservationFormat, layers: Layers, params: Array
) -> Tensor:
    matrices = layers.matrices(params)
    if layers.table:
        state = graph.input("observation", np.int64, ())
        row = graph.op("Sub", state, np.array(observations.low, np.int64))
        # ONNX would count a negative row from the end; one past the end is an error, as it must be.
        stray = graph.op("Less", row, np.array(0, np.int64))
        row = graph.op("Where", stray, np.array(observations.states, np.int64), row)
        flowing = graph.op("Gather", matrices[0], row)
    else:
        flowing = graph.op("Flatten", graph.input("observation", np.float32, observations.shape))
        inputs = layers.standardizer
        flowing = graph.op("Mul", graph.op("Sub", flowing, inputs.shift), inputs.scale)
        flowing = graph.clip(flowing, np.array(-inputs.limit), np.array(inputs.limit))
    for index, matrix in list(enumerate(matrices))[layers.table :]:
        if index:
            flowing = graph.op(layers.activation.title(), flowing)
        flowing = graph.op("Gemm", flowing, matrix[:-1], matrix[-1])
    return flowing
