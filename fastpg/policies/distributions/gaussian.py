"""Amounts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from fastpg.data.actions import ActionFormat
from fastpg.data.moments import ROUNDING
from fastpg.kernels import ops
from fastpg.policies.distributions.base import Distribution
from fastpg.records import BLOCK, Head, Workspace
from fastpg.runtime.arrays import Array
from fastpg.runtime.onnx_graph import Graph, Tensor

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_LOG_STD_UNIT = 0.25  # exploration should shrink more slowly than the mean moves
_LARGEST_LOG_STD = math.log(np.finfo(np.float32).max)
UNBOUNDED = 5e29  # a bound this large only stands for infinity
_NARROWEST, _WIDEST = 1e-4, 1e3  # what learning may multiply the s.d. that it was given by
_FEWEST_ROUNDINGS = 4
_MOST_CROSSED_ACTIONS = 6  # beyond it, products of pairs of actions would swamp a regression


class Gaussian(Distribution):
    """Independent normal amounts, which are clipped to their bounds on the way to the environment.

    The outputs are the means, in the action's own units. Its own parameters are the log s.d.s.
    """

    tag = 2
    discrete = False

    @staticmethod
    def serves(space: spaces.Space[Any]) -> bool:
        return isinstance(space, spaces.Box)

    def __init__(self, actions: ActionFormat) -> None:
        super().__init__(actions)
        low, high = np.array([actions.low, actions.high], np.float64)
        self._is_bounded = (low > -UNBOUNDED) & (high < UNBOUNDED)
        low, high = (np.where(self._is_bounded, end, 0) for end in (low, high))
        self._middle = np.clip((low + high) / 2, actions.low, actions.high)
        self._half_range = (high - low) / 2

    def initial_outputs(self) -> Array:
        """The middle of each range, or where that is unbounded, the amount nearest to 0."""
        return np.asarray(self._middle)

    def initial_own(self) -> Array:
        """A quarter of each range, or 0.5 where that is unbounded."""
        return np.log(np.where(self._half_range > 0, self._half_range / 2, 0.5))

    def own_limits(self, given: Array) -> Array:
        """Too narrow, and rounding decides the ratios; too wide, and every action is clipped."""
        std = self.std(given)
        lowest = np.maximum(_NARROWEST * std, _FEWEST_ROUNDINGS * ROUNDING * np.abs(self._middle))
        highest = np.where(self._is_bounded, self._half_range, _WIDEST * std)
        return np.log([np.minimum(lowest, std), np.maximum(highest, std)])

    def own_units(self) -> Array:
        return np.full(self.actions.size, _LOG_STD_UNIT)

    def output_units(self, own: Array) -> Array:
        return self.std(own)

    def has_diverged(self, own: Array) -> bool:
        """Whether an s.d. overflows, or its reciprocal does."""
        return bool(np.abs(own).max() >= _LARGEST_LOG_STD)

    def std(self, own: Array) -> Array:
        return np.asarray(np.exp(own))

    def with_std(self, own: Array, std: Array) -> Array:
        return np.asarray(np.log(std))

    def control_variates(self, outputs: Array, actions: Array, own: Array, learnt: bool) -> Array:
        """Products of pairs of the noises, less their means."""
        noise = (actions - outputs) / self.std(own)
        first, second = np.triu_indices(self.actions.size)
        # The squares are the scores of the log s.d.s, if those are learnt.
        wanted = np.where(first == second, not learnt, self.actions.size <= _MOST_CROSSED_ACTIONS)
        first, second = first[wanted], second[wanted]
        return np.asarray(noise[:, first] * noise[:, second] - (first == second))

    def constants(self, own: Array) -> dict[str, Array]:
        return {"std": self.std(own), "low": self.actions.low, "high": self.actions.high}

    def onnx_mode(self, graph: Graph, outputs: Tensor, mask: Tensor | None) -> Tensor:
        return graph.clip(outputs, self.actions.low, self.actions.high)

    @staticmethod
    def prepare(
        head: Head, work: Workspace, count: int, masks: ops.Pointer, mask_size: int
    ) -> None:
        """Keep the standard deviations at the start of `work.probabilities`."""
        for dimension in range(head.size):
            work.probabilities[dimension] = ops.exp(head.own[dimension])

    @staticmethod
    def choose(
        head: Head, work: Workspace, column: int, streams: ops.Lanes, greedy: bool
    ) -> ops.Lanes:
        for dimension in range(head.size):
            at = dimension * BLOCK + column
            action = ops.load(work.outputs + at)
            if not greedy:
                streams, bits = ops.draw(streams)
                action += ops.convert(ops.normal32(bits), action) * work.probabilities[dimension]
            ops.store(work.actions + at, ops.convert(action, np.float32))
        return streams

    @staticmethod
    def log_prob(head: Head, work: Workspace, column: int) -> ops.Lanes:
        total = ops.broadcast(0, work.outputs)
        for dimension in range(head.size):
            z, _ = _standardized(work, dimension, column)
            total -= 0.5 * z * z + (head.own[dimension] + _LOG_ROOT_TWO_PI)
        return total

    @staticmethod
    def score(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        for dimension in range(head.size):
            z, precision = _standardized(work, dimension, column)
            ops.store(work.delta + (dimension * BLOCK + column), weight * z * precision)
            if head.learnt_at >= 0:
                gradient[head.learnt_at + dimension] += ops.lane_sum(weight * (z * z - 1))

    @staticmethod
    def add_entropy_slope(
        head: Head, work: Workspace, column: int, weight: ops.Lanes, gradient: ops.Pointer
    ) -> None:
        if head.learnt_at >= 0:
            for dimension in range(head.size):
                gradient[head.learnt_at + dimension] += ops.lane_sum(weight)

    @staticmethod
    def metric(
        head: Head,
        work: Workspace,
        column: int,
        weight: ops.Lanes,
        direction: ops.Pointer,
        out: ops.Pointer,
    ) -> None:
        for dimension in range(head.size):
            rates, std = work.delta + (dimension * BLOCK + column), work.probabilities[dimension]
            ops.store(rates, weight * ops.load(rates) * (1 / (std * std)))
            if head.learnt_at >= 0:
                at = head.learnt_at + dimension
                out[at] += 2 * direction[at] * ops.lane_sum(weight)

    @staticmethod
    def divergence(
        head: Head, work: Workspace, other_head: Head, other: Workspace, column: int
    ) -> ops.Lanes:
        total = ops.broadcast(0, work.outputs)
        for dimension in range(head.size):
            at, precision = dimension * BLOCK + column, 1 / other.probabilities[dimension]
            gap = (ops.load(work.outputs + at) - ops.load(other.outputs + at)) * precision
            narrowing = np.float64(head.own[dimension]) - other_head.own[dimension]
            total += 0.5 * gap * gap + (0.5 * (ops.exp(2 * narrowing) - 1) - narrowing)
        return total

    @staticmethod
    def applied(head: Head, dimension: int, action: ops.Lanes) -> ops.Lanes:
        return ops.clip(action, head.low[dimension], head.high[dimension])


@ops.helper
def _standardized(work: Workspace, dimension: int, column: int) -> tuple[ops.Lanes, ops.Lanes]:
    """The action in standard deviations from the mean, and one over the standard deviation."""
    at = dimension * BLOCK + column
    precision = 1 / work.probabilities[dimension]
    return (ops.load(work.actions + at) - ops.load(work.outputs + at)) * precision, precision
