"""Independent normal distributions around the network's outputs. See `policy` for the contract."""

import math
from typing import Any

import numpy as np

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.elementary import exp
from fastpg.compiler.simd.lanes import Lanes, broadcast, clip, convert, lane_sum, load, store
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.streams import draw, normal32
from fastpg.records import BLOCK, Gaussian, Workspace

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@inline
def _standardized(work: Workspace, dimension: Any, column: Any) -> tuple[Lanes, Lanes]:
    """The action in standard deviations from the mean, and one over the standard deviation."""
    at = dimension * BLOCK + column
    precision = 1 / work.probabilities[dimension]
    return (load(work.actions + at) - load(work.outputs + at)) * precision, precision


def normalize(head: Gaussian, work: Workspace, count: int) -> None:
    """The outputs are the means already. The standard deviations take the probabilities' place."""
    for dimension in range(head.size):
        work.probabilities[dimension] = exp(head.log_std[dimension])


def choose(head: Gaussian, work: Workspace, column: int, streams: Lanes, greedy: bool) -> Lanes:
    for dimension in range(head.size):
        at = dimension * BLOCK + column
        action = load(work.outputs + at)
        if not greedy:
            streams, bits = draw(streams)
            action += convert(normal32(bits), action) * work.probabilities[dimension]
        store(work.actions + at, convert(action, np.float32))
    return streams


def log_prob(head: Gaussian, work: Workspace, column: int) -> Lanes:
    total = broadcast(0, work.outputs)
    for dimension in range(head.size):
        z, _ = _standardized(work, dimension, column)
        total -= 0.5 * z * z + (head.log_std[dimension] + _LOG_ROOT_TWO_PI)
    return total


def score(head: Gaussian, work: Workspace, column: int, weight: Lanes, gradient: Pointer) -> None:
    for dimension in range(head.size):
        z, precision = _standardized(work, dimension, column)
        store(work.delta + (dimension * BLOCK + column), weight * z * precision)
        if head.learnt_at >= 0:
            gradient[head.learnt_at + dimension] += lane_sum(weight * (z * z - 1))


def add_entropy_slope(
    head: Gaussian, work: Workspace, column: int, weight: Lanes, gradient: Pointer
) -> None:
    if head.learnt_at >= 0:
        for dimension in range(head.size):
            gradient[head.learnt_at + dimension] += lane_sum(weight)


def metric(
    head: Gaussian, work: Workspace, column: int, weight: Lanes, direction: Pointer, out: Pointer
) -> None:
    for dimension in range(head.size):
        rates, std = work.delta + (dimension * BLOCK + column), work.probabilities[dimension]
        store(rates, weight * load(rates) * (1 / (std * std)))
        if head.learnt_at >= 0:
            at = head.learnt_at + dimension
            out[at] += 2 * direction[at] * lane_sum(weight)


def divergence(
    head: Gaussian, work: Workspace, other_head: Gaussian, other: Workspace, column: int
) -> Lanes:
    total = broadcast(0, work.outputs)
    for dimension in range(head.size):
        at, precision = dimension * BLOCK + column, 1 / other.probabilities[dimension]
        gap = (load(work.outputs + at) - load(other.outputs + at)) * precision
        narrowing = np.float64(head.log_std[dimension]) - other_head.log_std[dimension]
        total += 0.5 * gap * gap + (0.5 * (exp(2 * narrowing) - 1) - narrowing)
    return total


def applied(head: Gaussian, dimension: int, action: Lanes) -> Lanes:
    return clip(action, head.low[dimension], head.high[dimension])
