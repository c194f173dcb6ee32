"""Independent softmax distributions over the network's outputs. See `policy` for the contract."""

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.elementary import exp, log
from fastpg.compiler.simd.lanes import LANES, Lanes, broadcast, convert, load, maximum, store, where
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.streams import draw, uniform32
from fastpg.records import BLOCK, Categorical, Workspace


@inline
def _expected(work: Workspace, at: int, value: Lanes) -> Lanes:
    """An option's share of an expectation: none if it is impossible, whatever its value."""
    probability = load(work.probabilities + at)
    return where(probability == 0, 0, probability * value)


def normalize(head: Categorical, work: Workspace, count: int) -> None:
    """Turn the logits into log-probabilities, and fill in the probabilities."""
    for column in range(0, count, LANES):
        start = column
        for dimension in range(head.size):
            stop = start + head.choices[dimension] * BLOCK
            largest = load(work.outputs + start)
            for at in range(start + BLOCK, stop, BLOCK):
                largest = maximum(load(work.outputs + at), largest)
            total = broadcast(0, work.outputs)
            for at in range(start, stop, BLOCK):
                weight = exp(load(work.outputs + at) - largest)
                store(work.probabilities + at, weight)
                total += weight
            share, log_total = 1 / total, log(total)
            for at in range(start, stop, BLOCK):
                store(work.probabilities + at, load(work.probabilities + at) * share)
                store(work.outputs + at, load(work.outputs + at) - largest - log_total)
            start = stop


def choose(head: Categorical, work: Workspace, column: int, streams: Lanes, greedy: bool) -> Lanes:
    at = column
    for dimension in range(head.size):
        streams, bits = draw(streams)
        remaining = convert(uniform32(bits), work.outputs)
        action = best = broadcast(0, work.outputs)
        for option in range(head.choices[dimension]):
            probability = load(work.probabilities + at)
            # The last possible option that the draw reaches: rounding never picks a masked one.
            reached = (remaining >= 0) & (probability > 0)
            action = where(probability > best if greedy else reached, option, action)
            best = maximum(best, probability)
            remaining -= probability
            at += BLOCK
        store(work.actions + (dimension * BLOCK + column), action + head.starts[dimension])
    return streams


def log_prob(head: Categorical, work: Workspace, column: int) -> Lanes:
    total, at = broadcast(0, work.outputs), column
    for dimension in range(head.size):
        action = load(work.actions + (dimension * BLOCK + column)) - head.starts[dimension]
        for option in range(head.choices[dimension]):
            total += where(action == option, load(work.outputs + at), 0)
            at += BLOCK
    return total


def score(head: Categorical, work: Workspace, column: int, weight: Lanes, _: Pointer) -> None:
    at = column
    for dimension in range(head.size):
        action = load(work.actions + (dimension * BLOCK + column)) - head.starts[dimension]
        for option in range(head.choices[dimension]):
            taken = where(action == option, weight, 0)
            store(work.delta + at, taken - weight * load(work.probabilities + at))
            at += BLOCK


def add_entropy_slope(
    head: Categorical, work: Workspace, column: int, weight: Lanes, _: Pointer
) -> None:
    start = column
    for dimension in range(head.size):
        stop, entropy = start + head.choices[dimension] * BLOCK, broadcast(0, work.outputs)
        for at in range(start, stop, BLOCK):
            entropy -= _expected(work, at, load(work.outputs + at))
        for at in range(start, stop, BLOCK):
            slope = _expected(work, at, load(work.outputs + at) + entropy)
            store(work.delta + at, load(work.delta + at) - weight * slope)
        start = stop


def metric(
    head: Categorical, work: Workspace, column: int, weight: Lanes, direction: Pointer, _: Pointer
) -> None:
    start = column
    for dimension in range(head.size):
        stop, mean = start + head.choices[dimension] * BLOCK, broadcast(0, work.outputs)
        for at in range(start, stop, BLOCK):
            mean += _expected(work, at, load(work.delta + at))
        for at in range(start, stop, BLOCK):
            store(work.delta + at, weight * _expected(work, at, load(work.delta + at) - mean))
        start = stop


def divergence(
    head: Categorical, work: Workspace, _: Categorical, other: Workspace, column: int
) -> Lanes:
    total, at = broadcast(0, work.outputs), column
    for dimension in range(head.size):
        for _option in range(head.choices[dimension]):
            total += _expected(work, at, load(work.outputs + at) - load(other.outputs + at))
            at += BLOCK
    return total


def applied(head: Categorical, dimension: int, action: Lanes) -> Lanes:
    return action
