"""A policy as plain data: 64-bit words, in this machine's byte order.

An `ExportHeader` is followed by its arrays, each padded to whole words. Reals are float32, except
that `limit` holds the bits of a float64. The sum of word i times (2i + 1) is 0 modulo 2^64.
"""

import numpy as np

from fastpg.policies.network import Layers
from fastpg.records import (
    EXPORT_HEADER_WORDS,
    EXPORT_MAGIC,
    Categorical,
    ExportHeader,
    Gaussian,
    Network,
)
from fastpg.runtime.arrays import Array, require_finite


def exported(layers: Layers, network: Network, head: Categorical | Gaussian, states: int) -> Array:
    require_finite("policy.params", network.params)
    nothing = np.zeros(0)
    if isinstance(head, Categorical):
        distribution, mask_size = (head.choices, nothing, head.starts, nothing), network.outputs
    else:
        distribution, mask_size = (nothing, head.log_std, head.low, head.high), 0
    arrays = (network.shapes, network.params, network.shift, network.scale, *distribution)
    parts = [
        np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), np.int64) for array in arrays
    ]
    *starts, words = np.cumsum([EXPORT_HEADER_WORDS, *map(len, parts)]).tolist()

    shape = (network.inputs, states, network.outputs, network.layers, network.size)
    limit = int(np.float64(network.limit).view(np.int64))
    fields = (network.activation, limit, head.size, mask_size, *layers.scratch(0)[1:], *starts)
    data = np.concatenate([ExportHeader._make((EXPORT_MAGIC, 0, words, *shape, *fields)), *parts])
    total = int((data * (2 * np.arange(words) + 1)).sum())
    data.view(np.uint64)[1] = -total * pow(3, -1, 2**64) % 2**64
    return data
