"""Choices among a few options."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from fastpg.kernels import ops
from fastpg.policies.distributions.base import Distribution
from fastpg.records import BLOCK, Head, Workspace
from fastpg.runtime.onnx_graph import Graph, Tensor


class Categorical(Distribution):
    """A softmax for each dimension of the action, with one output, a logit, for each option."""

    tag = 1
    discrete = True

    @staticmethod
    def serves(space: spaces.Space[Any]) -> bool:
        return isinstance(space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def outputs(self) -> int:
        return self.actions.options

    def onnx_mode(self, graph: Graph, outputs: Tensor, mask: Tensor | None) -> Tensor:
        logits = graph.op("Where", mask, outputs, np.array(-np.inf)) if mask else outputs
        ends = itertools.accumulate(self.actions.choices, initial=0)
        best = [
            graph.op("ArgMax", graph.columns(logits, slice(*options)), axis=1)
            for options in itertools.pairwise(ends)
        ]
        chosen = graph.cast(graph.op("Concat", *best, axis=1), np.float32)
        return graph.op("Add", chosen, self.actions.low.astype(np.float32))

    @staticmethod
    def prepare(
        head: Head, work: Workspace, count: int, masks: ops.Pointer, mask_size: int
    ) -> None:
        """Turn the logits into log-probabilities, and fill in the probabilities."""
        option = 0
        for dimension in range(head.size if mask_size else 0):
            for _ in range(head.choices[dimension]):
                for sample in range(count):
                    if not masks[sample * mask_size + option]:
                        work.outputs[option * BLOCK + sample] = -math.inf
                option += 1
        for column in range(0, count, ops.LANES):
            start = column
            for dimension in range(head.size):
                stop = start + head.choices[dimension] * BLOCK
                largest = ops.load(work.outputs + start)
                for at in range(start + BLOCK, stop, BLOCK):
                    largest = ops.maximum(ops.load(work.outputs + at), largest)
                total = ops.broadcast(0, work.outputs)
                for at in range(start, stop, BLOCK):
                    weight = ops.exp(ops.load(work.outputs + at) - largest)
                    ops.store(work.probabilities + at, weight)
                    total += weight
                share, log_total = 1 / total, ops.log(total)
                for at in range(start, stop, BLOCK):
                    ops.store(work.probabilities + at, ops.load(work.probabilities + at) * share)
                    ops.store(work.outputs + at, ops.load(work.outputs + at) - largest - log_total)
                start = stop

    @staticmethod
    def choose(
        head: Head, work: Workspace, column: int, streams: ops.Lanes, greedy: bool
    ) -> ops.Lanes:
        at = column
        for dimension in range(head.size):
            streams, bits = ops.draw(streams)
            remaining = ops.convert(ops.uniform32(bits), work.outputs)
            action = best = ops.broadcast(0, work.outputs)
            for option in range(head.choices[dimension]):
                probability = ops.load(work.probabilities + at)
                # The last possible option that the draw reaches: rounding never picks a masked one.
                reached = (remaining >= 0) & (probability > 0)
                action = ops.where(probability > best if greedy else reached, option, action)
                best = ops.maximum(best, probability)
                remaining -= probability
                at += BLOCK
            ops.store(work.actions + (dimension * BLOCK + column), action + head.low[dimension])
        return streams

    @staticmethod
    def log_prob(head: Head, work: Workspace, column: int) -> ops.Lanes:
        total, at = ops.broadcast(0, work.outputs), column
        for dimension in range(head.size):
            action = ops.load(work.actions + (dimension * BLOCK + column)) - head.low[dimension]
            for option in range(head.choices[dimension]):
                total += ops.where(action == option, ops.load(work.outputs + at), 0)
                at += BLOCK
        return total

    @staticmethod
    def score(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        at = column
        for dimension in range(head.size):
            action = ops.load(work.actions + (dimension * BLOCK + column)) - head.low[dimension]
            for option in range(head.choices[dimension]):
                taken = ops.where(action == option, weight, 0)
                ops.store(work.delta + at, taken - weight * ops.load(work.probabilities + at))
                at += BLOCK

    @staticmethod
    def add_entropy_slope(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        start = column
        for dimension in range(head.size):
            stop, entropy = start + head.choices[dimension] * BLOCK, ops.broadcast(0, work.outputs)
            for at in range(start, stop, BLOCK):
                entropy -= _expected(work, at, ops.load(work.outputs + at))
            for at in range(start, stop, BLOCK):
                slope = _expected(work, at, ops.load(work.outputs + at) + entropy)
                ops.store(work.delta + at, ops.load(work.delta + at) - weight * slope)
            start = stop

    @staticmethod
    def metric(
        head: Head,
        work: Workspace,
        column: int,
        weight: ops.Lanes,
        direction: ops.Pointer,
        out: ops.Pointer,
    ) -> None:
        start = column
        for dimension in range(head.size):
            stop, mean = start + head.choices[dimension] * BLOCK, ops.broadcast(0, work.outputs)
            for at in range(start, stop, BLOCK):
                mean += _expected(work, at, ops.load(work.delta + at))
            for at in range(start, stop, BLOCK):
                ops.store(
                    work.delta + at, weight * _expected(work, at, ops.load(work.delta + at) - mean)
                )
            start = stop

    @staticmethod
    def divergence(
        head: Head, work: Workspace, other_head: Head, other: Workspace, column: int
    ) -> ops.Lanes:
        total, at = ops.broadcast(0, work.outputs), column
        for dimension in range(head.size):
            for _option in range(head.choices[dimension]):
                total += _expected(
                    work, at, ops.load(work.outputs + at) - ops.load(other.outputs + at)
                )
                at += BLOCK
        return total


@ops.helper
def _expected(work: Workspace, at: int, value: ops.Lanes) -> ops.Lanes:
    """An option's share of an expectation: none if it is impossible, whatever its value."""
    probability = ops.load(work.probabilities + at)
    return ops.where(probability == 0, 0, probability * value)
