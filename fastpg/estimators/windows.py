"""n-step windows, in a time that does not depend on n.

A long window is cut where it crosses into the next of the sequence's blocks of n steps, which are
counted from its end. Running sums within blocks then give both parts in constant time, and nothing
is ever subtracted, so no reward leaves a trace outside its windows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastpg.estimators.layout import FLOAT64, Layout, count_live_steps
from fastpg.records import COUNT_SLOT, Series
from fastpg.records.estimators import Windows, recurrence
from fastpg.runtime.memory import allocate

if TYPE_CHECKING:
    from fastpg.compiler.simd.lanes import Lanes
    from fastpg.kernels.sequences.step import Step

_LONGEST_SHORT_WINDOW = 6  # beyond it, the two passes whose time does not depend on n are faster


@recurrence(slots=_LONGEST_SHORT_WINDOW, forgets=True)
def _short_windows(step: Step, *, n: float, value_weight: float) -> None:
    """n-step returns, each from the next step's (n - 1)-step return."""
    result, stops, gamma, reward = step.target, step.stops, step.gamma, step.reward

    def longer(shorter: Lanes) -> Lanes:
        return step.where(stops, step.target, step.scaled(gamma, step.carried(shorter), reward))

    for length in range(1, _LONGEST_SHORT_WINDOW):
        result = step.only_if(n > length, longer, result)
    step.write(step.scaled(value_weight, step.value, result))


@recurrence(slots=7, forward=True)
def _tails(step: Step, *, n: float) -> None:
    """At each step, the part in its block of the window that ends just before it.

    Masked steps are closed up, so that it can be found n steps after the window's start.
    """
    series, where, scaled = step.series, step.where, step.scaled
    present = 1 if step.live is None else step.live.to(step.reward.element)
    starts_block = _divisible(step, step.running_sum(-present, COUNT_SLOT) + 1, n)
    link = step.carried(where(step.ended, 0, step.gamma))
    weight = step.accumulate(starts_block, link, ~starts_block)
    has_next, given = step.has(series.next_values), step.given_next_value
    earned = scaled(step.gamma, given, step.reward, has_next & step.ended & ~step.terminated)
    reached = where(has_next, step.carried(given), step.value)
    total = step.accumulate(scaled(weight, earned), 1, ~starts_block)
    tail = scaled(weight, reached, where(starts_block, 0, step.carried(total)))
    if step.live is None:
        step.store(series.tails, tail)
    else:
        step.scatter(series.tails, _closed_up(step, step.running_sum(1 - present)), tail)


@recurrence(slots=4)
def _heads(step: Step, *, n: float, value_weight: float) -> None:
    """The part of each window in the block where it starts, plus its tail."""
    where = step.where
    present = 1 if step.live is None else step.live.to(step.reward.element)
    ends_block = _divisible(step, step.running_sum(present) - 1, n)
    within = ~(step.stops | ends_block)
    head = step.accumulate(where(step.stops, step.target, step.reward), step.gamma, within)
    weight = step.accumulate(where(ends_block & ~step.stops, step.gamma, 0), step.gamma, within)
    if step.live is None:
        tail = step.read(step.series.tails)
    else:
        skipped = step.extent.steps - step.running_sum(1 - present, COUNT_SLOT)
        tail = step.gather(step.series.tails, _closed_up(step, skipped))
    result = step.scaled(weight, tail.to(weight.element), head)
    step.write(step.scaled(value_weight, step.value, result))


def _divisible(step: Step, count: Lanes, n: float) -> Lanes:
    return count == n * step.floor((count + 0.5) * (1 / n))


def _closed_up(step: Step, skipped: Lanes) -> Lanes:
    """Each live step's place once masked ones are gone. Others get the spare place at the end."""
    extent = step.extent
    place = step.positions - (skipped * extent.inner).to(step.positions.element)
    return step.where(step.counted, place, extent.slabs * extent.steps * extent.inner)


WINDOWS = Windows(_LONGEST_SHORT_WINDOW, _short_windows, count_live_steps, _tails, _heads)


def sweep_windows(windows: Windows, layout: Layout, series: Series) -> None:
    n, value_weight = series.options
    if n <= windows.longest_short:
        layout.sweep(windows.short, series)
        return
    n = min(n, float(layout.steps))
    ahead = int(n) * layout.inner
    tails = allocate((layout.size + ahead + 1,), FLOAT64)
    series = series._replace(counts=layout.live_counts(series.mask))
    layout.sweep(windows.tails, series._replace(tails=tails, options=(n,), outputs=()))
    layout.sweep(windows.heads, series._replace(tails=tails[ahead:], options=(n, value_weight)))
