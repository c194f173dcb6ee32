"""Switches that are on or off."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from fastpg.kernels import ops
from fastpg.policies.distributions.base import Distribution
from fastpg.records import BLOCK, Head, Workspace
from fastpg.runtime.onnx_graph import Graph, Tensor


class Bernoulli(Distribution):
    """Independent switches, each with one output: the log-odds that it is on."""

    tag = 3
    discrete = True

    @staticmethod
    def serves(space: spaces.Space[Any]) -> bool:
        return isinstance(space, spaces.MultiBinary)

    def onnx_mode(self, graph: Graph, outputs: Tensor, mask: Tensor | None) -> Tensor:
        is_on = graph.op("Greater", outputs, np.array(0.0))
        if mask:
            may_be_off, may_be_on = (
                graph.columns(mask, slice(value, self.actions.options, 2)) for value in (0, 1)
            )
            is_on = graph.op("And", may_be_on, graph.op("Or", is_on, graph.op("Not", may_be_off)))
        return graph.cast(is_on, np.float32)

    @staticmethod
    def prepare(
        head: Head, work: Workspace, count: int, masks: ops.Pointer, mask_size: int
    ) -> None:
        """A mask makes the log-odds infinite, or NaN if it allows neither value."""
        for switch in range(head.size):
            logits = work.outputs + switch * BLOCK
            for column in range(0, count, ops.LANES):  # so that overflow does not pass for a mask
                logit = ops.load(logits + column)
                ops.store(logits + column, ops.where(ops.is_finite(logit), logit, math.nan))
            for sample in range(count if mask_size else 0):
                allowed = masks + (sample * mask_size + 2 * switch)
                if not allowed[0]:
                    logits[sample] += math.inf
                if not allowed[1]:
                    logits[sample] -= math.inf

    @staticmethod
    def choose(
        head: Head, work: Workspace, column: int, streams: ops.Lanes, greedy: bool
    ) -> ops.Lanes:
        for at in range(column, head.size * BLOCK, BLOCK):
            streams, bits = ops.draw(streams)
            logit = ops.load(work.outputs + at)
            is_on = logit > 0 if greedy else ops.uniform32(bits) < _sigmoid(logit)
            ops.store(work.actions + at, is_on)
        return streams

    @staticmethod
    def log_prob(head: Head, work: Workspace, column: int) -> ops.Lanes:
        total = ops.broadcast(0, work.outputs)
        for at in range(column, head.size * BLOCK, BLOCK):
            total += _log_sigmoid(_sign(work, at) * ops.load(work.outputs + at))
        return total

    @staticmethod
    def score(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        for at in range(column, head.size * BLOCK, BLOCK):
            sign = _sign(work, at)
            ops.store(
                work.delta + at, weight * sign * _sigmoid(-sign * ops.load(work.outputs + at))
            )

    @staticmethod
    def add_entropy_slope(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        for at in range(column, head.size * BLOCK, BLOCK):
            logit = ops.load(work.outputs + at)
            slope = _times(_variance(logit), -logit)
            ops.store(work.delta + at, ops.load(work.delta + at) + weight * slope)

    @staticmethod
    def metric(
        head: Head,
        work: Workspace,
        column: int,
        weight: ops.Lanes,
        direction: ops.Pointer,
        out: ops.Pointer,
    ) -> None:
        for at in range(column, head.size * BLOCK, BLOCK):
            variance = _variance(ops.load(work.outputs + at))
            ops.store(work.delta + at, weight * variance * ops.load(work.delta + at))

    @staticmethod
    def divergence(
        head: Head, work: Workspace, other_head: Head, other: Workspace, column: int
    ) -> ops.Lanes:
        total = ops.broadcast(0, work.outputs)
        for at in range(column, head.size * BLOCK, BLOCK):
            ours, theirs = ops.load(work.outputs + at), ops.load(other.outputs + at)
            total += _times(_sigmoid(ours), _log_sigmoid(ours) - _log_sigmoid(theirs))
            total += _times(_sigmoid(-ours), _log_sigmoid(-ours) - _log_sigmoid(-theirs))
        return total


@ops.helper
def _sign(work: Workspace, at: int) -> ops.Lanes:
    """1 where the switch is on, and -1 where it is off."""
    return 2 * ops.load(work.actions + at) - 1


@ops.helper
def _sigmoid(logit: ops.Lanes) -> ops.Lanes:
    return 1 / (1 + ops.exp(-logit))


@ops.helper
def _log_sigmoid(logit: ops.Lanes) -> ops.Lanes:
    return ops.minimum(logit, 0) - ops.log(1 + ops.exp(-abs(logit)))


@ops.helper
def _variance(logit: ops.Lanes) -> ops.Lanes:
    return _sigmoid(logit) * _sigmoid(-logit)


@ops.helper
def _times(probability: ops.Lanes, value: ops.Lanes) -> ops.Lanes:
    """Their product, in which what is impossible counts for nothing even if it is infinite."""
    return ops.where(probability == 0, 0, probability * value)
