"""Sums of importance weights that are given as logarithms."""

import math

import numpy as np

from fastpg.compiler.simd.decorators import elementwise, inline, jit
from fastpg.compiler.simd.elementary import exp, log
from fastpg.compiler.simd.lanes import (
    LANES,
    Lanes,
    any_lane,
    broadcast,
    convert,
    first_lanes,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    where,
)
from fastpg.compiler.simd.memory import cancelled, share
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.streams import draw, stream_for, uniform64
from fastpg.records import Stages, StepTotals, Task

_SMALLEST_TRUSTED_SUM = 1e-200


@elementwise
def relative(log_weight: Lanes, log_reference: Lanes) -> Lanes:
    """A weight in units of a reference that is no smaller, even if both are 0 or infinite."""
    ratio = where(log_weight == log_reference, 1, exp(log_weight - log_reference))
    return where(log_weight == -math.inf, 0, ratio)


@inline
def log_of_sum(total: Lanes, log_reference: Lanes) -> Lanes:
    return where(total == 0, -math.inf, log_reference + log(total))


def log_mixture(
    task: Task,
    log_probs: Pointer[float],
    log_shares: Pointer[float],
    rows: int,
    columns: int,
    out: Pointer[float],
) -> int:
    first, stop = share(task, (columns + LANES - 1) // LANES)
    for column in range(first * LANES, stop * LANES, LANES):
        inside = first_lanes(columns - column)
        largest, total = broadcast(-math.inf, out), broadcast(0, out)
        for row in range(rows):
            if log_shares[row] > -math.inf:
                term = (
                    convert(load(log_probs + (row * columns + column), inside), out)
                    + log_shares[row]
                )
                lesser = relative(where(term > largest, largest, term), maximum(term, largest))
                total = where(term > largest, total * lesser + 1, total + lesser)
                largest = maximum(term, largest)
        store(out + column, log_of_sum(total, largest), inside)
    return 0


@jit
def _resample(counts: Pointer[float], episodes: int, key: int, first_resample: int) -> None:
    """How often each of LANES resamples draws each episode. Resample 0 is the data itself."""
    for episode in range(episodes):
        store(counts + episode * LANES, 0)
    for lane in range(LANES):
        stream = stream_for(key, first_resample + lane)
        for episode in range(episodes):
            stream, bits = draw(stream)
            drawn = np.int64(uniform64(bits) * episodes) if first_resample + lane else episode
            counts[drawn * LANES + lane] += 1


@inline
def _drawn(counts: Pointer[float], episode: int, log_weight: float) -> tuple[Lanes, Lanes]:
    count = load(counts + episode * LANES)
    return count, where(count > 0, log_weight, -math.inf)


def bootstrap(
    task: Task, stages: Stages, key: int, groups: int, scratch: Pointer[float], out: Pointer[float]
) -> int:
    """The sum over stages of the weighted mean payoff, for `groups` times LANES resamples.

    An episode that has ended stays in the later stages' denominators, with its last weight.
    """
    episodes = stages.sizes[0]
    counts = scratch + task.worker * episodes * LANES
    first_group, stop_group = share(task, groups)
    for group in range(first_group, stop_group):
        if cancelled(task):
            break
        _resample(counts, episodes, key, group * LANES)
        estimate, log_ended, at = broadcast(0, out), broadcast(-math.inf, out), 0
        for stage in range(stages.number):
            size, logs, payoffs = stages.sizes[stage], stages.log_weights + at, stages.payoffs + at
            total, earned = relative(log_ended, stages.log_units[stage]), broadcast(0, out)
            for episode in range(size):
                weight = load(counts + episode * LANES) * stages.weights[at + episode]
                total, earned = total + weight, multiply_add(weight, payoffs[episode], earned)

            if any_lane(total < _SMALLEST_TRUSTED_SUM):
                # Some resample lacks every episode that is heavy enough to register in this unit.
                log_unit = log_ended
                for episode in range(size):
                    log_unit = maximum(_drawn(counts, episode, logs[episode])[1], log_unit)
                total, earned = relative(log_ended, log_unit), broadcast(0, out)
                for episode in range(size):
                    count, log_weight = _drawn(counts, episode, logs[episode])
                    weight = count * relative(log_weight, log_unit)
                    total, earned = total + weight, multiply_add(weight, payoffs[episode], earned)
            estimate += earned / total

            for episode in range(
                stages.sizes[stage + 1] if stage + 1 < stages.number else size, size
            ):
                count, log_weight = _drawn(counts, episode, logs[episode])
                log_unit = maximum(log_weight, log_ended)
                pooled = relative(log_ended, log_unit) + count * relative(log_weight, log_unit)
                log_ended = log_of_sum(pooled, log_unit)
            at += size
        store(out + group * LANES, estimate)
    return 0


def step_totals(
    task: Task,
    count: int,
    lengths: Pointer[int],
    weights: Pointer[float],
    payoffs: Pointer[float],
    out: StepTotals,
) -> int:
    """Fill `out`, which starts as zeros, from `count` episodes that lie end to end."""
    shortest, longest = lengths[0], 0
    for episode in range(count):
        shortest, longest = min(shortest, lengths[episode]), max(longest, lengths[episode])

    # First the ended episodes: each is entered once, and then carried forward.
    stop = 0
    for episode in range(count):
        stop += lengths[episode]
        if lengths[episode] < longest:
            _add_weight(out, lengths[episode], weights[stop - 1])
    for step in range(1, longest):
        out.weights[step] += out.weights[step - 1]
        out.squares[step] += out.squares[step - 1]
        out.heaviest[step] = max(out.heaviest[step], out.heaviest[step - 1])

    for step in range(shortest):  # where no ended episode's 0 is among the payoffs
        out.least[step] = out.most[step] = payoffs[step]
    start = 0
    for episode in range(count):
        for step in range(lengths[episode]):
            weight, payoff = weights[start + step], payoffs[start + step]
            _add_weight(out, step, weight)
            out.earned[step] += weight * payoff
            out.least[step] = minimum(out.least[step], payoff)
            out.most[step] = maximum(out.most[step], payoff)
        start += lengths[episode]
    return 0


@inline
def _add_weight(out: StepTotals, step: int, weight: float) -> None:
    out.weights[step] += weight
    out.squares[step] += weight * weight
    out.heaviest[step] = maximum(out.heaviest[step], weight)
