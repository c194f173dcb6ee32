"""A policy as plain data: 64-bit words, in this machine's byte order.

An `ExportHeader` is followed by a table of `Part`s, and then by the arrays of the network and of
the head, each padded to whole words. Reals are float32, except that `limit` holds the bits of a
float64. The sum of word i times (2i + 1) is 0 modulo 2^64.

That is format 2. Format 1 has no table, and is still written whenever the header alone implies the
distribution, so that libraries built by earlier releases can run the policy.
"""

import numpy as np

from fastpg.policies.distributions.base import Distribution
from fastpg.policies.network import Layers
from fastpg.records import (
    EXPORT_FORMAT_1,
    EXPORT_FORMAT_2,
    EXPORT_HEADER_WORDS,
    EXPORTABLE,
    FORMAT_1_MASKED_TAG,
    FORMAT_1_UNMASKED_TAG,
    AnyHead,
    ExportHeader,
    JointHead,
    Network,
    Part,
)
from fastpg.runtime.arrays import Array, require_finite


def exported(
    layers: Layers, network: Network, distribution: Distribution, head: AnyHead, states: int
) -> Array:
    """The words for a policy's records. `states` counts discrete observations, or is 0."""
    require_finite("policy.params", network.params)
    for part in distribution.parts:
        if type(part) not in EXPORTABLE:
            raise ValueError(f"{type(part).__name__} is your own code, which an export cannot hold")
    table, whole = _table(distribution, head), head.whole if isinstance(head, JointHead) else head
    arrays = {
        "shapes": network.shapes,
        "params": network.params,
        "shift": network.shift,
        "scale": network.scale,
        "choices": whole.choices,
        "own": whole.own,
        "low": whole.low,
        "high": whole.high,
    }
    body = [_words(array) for array in (table, *arrays.values())]
    *starts, words = (EXPORT_HEADER_WORDS + np.cumsum([len(each) for each in body])).tolist()
    scratch = layers.scratch(workers=1)
    header = ExportHeader(
        magic=EXPORT_FORMAT_2 if table.size else EXPORT_FORMAT_1,
        checksum=0,
        words=words,
        inputs=network.inputs,
        states=states,
        outputs=network.outputs,
        layers=network.layers,
        size=network.size,
        activation=network.activation,
        limit=int(np.float64(network.limit).view(np.int64)),
        action_size=head.size,
        mask_size=distribution.actions.options,
        scratch_size=scratch.per_worker,
        input_rows=scratch.input_rows,
        hidden_rows=scratch.hidden_rows,
        widest=scratch.widest,
        **dict(zip(arrays, starts, strict=True)),
    )
    return _with_checksum(np.concatenate([header, *body]))


def _table(distribution: Distribution, head: AnyHead) -> Array:
    """The rows of `Part`s: none if format 1 will do."""
    if isinstance(head, JointHead):
        return np.asarray(head.parts)
    implied = FORMAT_1_MASKED_TAG if distribution.actions.options else FORMAT_1_UNMASKED_TAG
    rows = [] if distribution.tag == implied else [Part(distribution.tag, head.size)]
    return np.array(rows, np.int64)


def _words(array: Array) -> Array:
    return np.frombuffer(array.tobytes() + bytes(-array.nbytes % 8), np.int64)


def _with_checksum(data: Array) -> Array:
    total = int((data * (2 * np.arange(len(data)) + 1)).sum())
    at = ExportHeader._fields.index("checksum")
    data.view(np.uint64)[at] = -total * pow(2 * at + 1, -1, 2**64) % 2**64
    return data
