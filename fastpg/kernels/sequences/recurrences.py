"""Every estimator's recurrence, written once for all layouts, precisions and options."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from fastpg.kernels.sequences.step import COUNT_SLOT, LAST_VALUE_SLOT, TOTAL_SLOT, Step
from fastpg.kernels.sequences.walk import nowhere, scaled
from fastpg.simd.elementary import floor
from fastpg.simd.lanes import Lanes, gather, minimum, scatter, where


class Recurrence(NamedTuple):
    visit: Callable[..., None]
    slots: int  # how many values it carries, besides those in named slots
    forward: bool


def _recurrence(*, slots: int, forward: bool = False) -> Callable[[Any], Recurrence]:
    return lambda visit: Recurrence(visit, slots, forward)


@_recurrence(slots=2)
def discounted_returns(step: Step) -> None:
    step.write(
        step.accumulate(where(step.stops, step.target, step.reward), step.gamma, step.continues)
    )


@_recurrence(slots=2)
def gae(step: Step, add_values: bool) -> None:
    advantage = step.accumulate(step.target - step.value, step.gamma * step.lam, step.continues)
    step.write(advantage + step.value if add_values else advantage)


@_recurrence(slots=3)
def vtrace(step: Step) -> None:
    rho_max, c_max, pg_rho_max = step.series.options
    error = step.target - step.value
    trace = scaled(step.gamma * step.lam, minimum(step.ratio, c_max))
    correction = step.accumulate(minimum(step.ratio, rho_max) * error, trace, step.continues)
    advantage = scaled(step.gamma, step.carried(correction), error, step.continues)
    step.write(step.value + correction, minimum(step.ratio, pg_rho_max) * advantage)


@_recurrence(slots=3)
def retrace(step: Step) -> None:
    weight, decay = minimum(step.ratio, 1), step.gamma * step.lam
    error = step.target - step.read(step.series.q_values)
    weighted = step.accumulate(weight * error, scaled(decay, weight), step.continues)  # c (R - Q)
    step.write(scaled(decay, step.carried(weighted), step.target, step.continues))


@_recurrence(slots=6)
def short_windows(step: Step, n: int, subtract_values: bool) -> None:
    """n-step returns, each from the next step's (n - 1)-step return."""
    result = step.target
    for _ in range(n - 1):
        longer = scaled(step.gamma, step.carried(result), step.reward)
        result = where(step.stops, step.target, longer)
    step.write(result - step.value if subtract_values else result)


# A long window is cut where it crosses into the next of the sequence's blocks of n steps, which
# are counted from its end. Running sums within blocks then give both parts in constant time, and
# nothing is ever subtracted, so no reward leaves a trace outside its windows.


@_recurrence(slots=7, forward=True)
def window_tails(step: Step) -> None:
    """At each step, the part in its block of the window that ends just before it.

    Masked steps are closed up, so that it can be found n steps after the window's start.
    """
    series = step.series
    n: Any = series.options[0]
    present = 1 if step.live is None else step.live.to(step.reward.element)
    starts_block = _divisible(step.running_sum(-present, COUNT_SLOT) + 1, n)
    link = step.carried(where(step.ended, 0, step.gamma))
    weight = step.accumulate(starts_block, link, ~starts_block)
    has_next, given = step.has(series.next_values), step.given_next_value
    earned = scaled(step.gamma, given, step.reward, has_next & step.ended & ~step.terminated)
    reached = where(has_next, step.carried(given), step.value)
    total = step.accumulate(scaled(weight, earned), 1, ~starts_block)
    tail = scaled(weight, reached, where(starts_block, 0, step.carried(total)))

    if step.live is None:
        step.write(tail)
    else:
        scatter(series.closed_up, _closed_up(step, step.running_sum(1 - present)), tail)


@_recurrence(slots=4)
def long_windows(step: Step, subtract_values: bool) -> None:
    (n,) = step.series.options
    present = 1 if step.live is None else step.live.to(step.reward.element)
    ends_block = _divisible(step.running_sum(present) - 1, n)
    within = ~(step.stops | ends_block)
    head = step.accumulate(where(step.stops, step.target, step.reward), step.gamma, within)
    weight = step.accumulate(where(ends_block & ~step.stops, step.gamma, 0), step.gamma, within)
    if step.live is None:
        tail = step.read(step.series.tails)
    else:
        skipped = step.extent.steps - step.running_sum(1 - present, COUNT_SLOT)
        tail = gather(step.series.closed_up, _closed_up(step, skipped))
    result = scaled(weight, tail.to(weight.element), head)
    step.write(result - step.value if subtract_values else result)


def _divisible(count: Lanes, n: Any) -> Lanes:
    return count == n * floor((count + 0.5) * (1 / n))


def _closed_up(step: Step, skipped: Lanes) -> Lanes:
    """Each live step's place once masked ones are gone. Others get the spare place at the end."""
    slabs, steps, inner, *_ = step.extent
    place = step.positions - (skipped * inner).to(step.positions.element)
    return where(step.live, place, slabs * steps * inner)


@_recurrence(slots=0)
def live_counts(step: Step) -> None:
    step.running_sum(step.live, TOTAL_SLOT)


def _deviation(step: Step) -> Lanes:
    """From a centre and times a scale, which ride in the slots of `last_value` and `counts`."""
    return (step.value - step.running_sum(0, LAST_VALUE_SLOT)) * step.running_sum(0, COUNT_SLOT)


@_recurrence(slots=0)
def deviation_sums(step: Step, kind: str) -> None:
    deviation = where(step.counted, _deviation(step), 0)
    terms = {"signed": deviation, "absolute": abs(deviation), "squared": deviation * deviation}
    step.running_sum(terms[kind], TOTAL_SLOT)


@_recurrence(slots=0)
def standardized(step: Step) -> None:
    step.write(_deviation(step))


def _live_log_ratio(step: Step) -> Lanes:
    log_ratio = step.read(step.series.log_ratios)
    return log_ratio if step.live is None else where(step.live, log_ratio, 0)


@_recurrence(slots=0)
def trajectory_log_weights(step: Step) -> None:
    step.running_sum(_live_log_ratio(step), TOTAL_SLOT)


@_recurrence(slots=1, forward=True)
def decayed_sums(step: Step) -> None:
    step.write(step.accumulate(step.read(step.series.log_ratios), step.gamma, ~nowhere()))


@_recurrence(slots=1, forward=True)
def cumulative_log_weights(step: Step) -> None:
    step.write(step.running_sum(_live_log_ratio(step)), masked=-math.inf)
