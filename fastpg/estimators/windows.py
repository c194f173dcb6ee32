"""n-step windows, in a time that does not depend on n.

A long window is cut where it crosses into the next of the sequence's blocks of n steps, which are
counted from its end. Running sums within blocks then give both parts in constant time, and nothing
is ever subtracted, so no reward leaves a trace outside its windows.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastpg.estimators.layout import Layout, count_live_steps
from fastpg.records import COUNT_SLOT, Series
from fastpg.records.estimators import Windows, recurrence
from fastpg.runtime.memory import allocate

if TYPE_CHECKING:
    from fastpg.compiler.simd.lanes import Lanes
    from fastpg.kernels.sequences.step import Step

_LONGEST_SHORT_WINDOW = 6  # beyond it, the two passes whose time does not depend on n are faster


@recurrence(slots=_LONGEST_SHORT_WINDOW)
def _short_windows(step: Step, n: int, subtract_values: bool) -> None:
    """n-step returns, each from the next step's (n - 1)-step return."""
    result = step.target
    for _ in range(n - 1):
        longer = step.scaled(step.gamma, step.carried(result), step.reward)
        result = step.where(step.stops, step.target, longer)
    step.write(result - step.value if subtract_values else result)


@recurrence(slots=7, forward=True)
def _tails(step: Step, *, n: Lanes) -> None:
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

    if series.closed_up is None:
        step.write(tail)
    else:
        step.scatter(series.closed_up, _closed_up(step, step.running_sum(1 - present)), tail)


@recurrence(slots=4)
def _heads(step: Step, subtract_values: bool, *, n: Lanes) -> None:
    """The part of each window in the block where it starts, plus its tail."""
    where = step.where
    present = 1 if step.live is None else step.live.to(step.reward.element)
    ends_block = _divisible(step, step.running_sum(present) - 1, n)
    within = ~(step.stops | ends_block)
    head = step.accumulate(where(step.stops, step.target, step.reward), step.gamma, within)
    weight = step.accumulate(where(ends_block & ~step.stops, step.gamma, 0), step.gamma, within)
    if step.series.closed_up is None:
        tail = step.read(step.series.tails)
    else:
        skipped = step.extent.steps - step.running_sum(1 - present, COUNT_SLOT)
        tail = step.gather(step.series.closed_up, _closed_up(step, skipped))
    result = step.scaled(weight, tail.to(weight.element), head)
    step.write(result - step.value if subtract_values else result)


def _divisible(step: Step, count: Lanes, n: Lanes) -> Lanes:
    return count == n * step.floor((count + 0.5) * (1 / n))


def _closed_up(step: Step, skipped: Lanes) -> Lanes:
    """Each live step's place once masked ones are gone. Others get the spare place at the end."""
    extent = step.extent
    place = step.positions - (skipped * extent.inner).to(step.positions.element)
    return step.where(step.counted, place, extent.slabs * extent.steps * extent.inner)


WINDOWS = Windows(short=_short_windows, counts=count_live_steps, tails=_tails, heads=_heads)


def sweep_windows(
    windows: Windows, layout: Layout, series: Series, n: int, *constants: object
) -> None:
    if n <= _LONGEST_SHORT_WINDOW:
        layout.sweep(windows.short, series, n, *constants)
        return
    n = min(n, layout.steps)
    series = series._replace(counts=layout.live_counts(series.mask), options=(float(n),))
    tails = allocate((layout.size + n * layout.inner + 1,), series.outputs[0].dtype)
    ahead = tails[n * layout.inner :]
    if series.mask is None:
        writing, reading = series._replace(outputs=(tails,)), series._replace(tails=ahead)
    else:
        writing = series._replace(outputs=(), closed_up=tails)
        reading = series._replace(closed_up=ahead)
    layout.sweep(windows.tails, writing._replace(last_value=None))
    layout.sweep(windows.heads, reading, *constants)
