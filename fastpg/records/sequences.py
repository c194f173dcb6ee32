"""The records that the estimators' kernels take, and the faults that they report.

A sweep is one pass of a recurrence over every sequence. A slot holds a value that it carries from
one step to the next.
"""

from typing import NamedTuple

from fastpg.records.launch import Buffer

SCAN_WIDTH = 8  # float64 lanes that the estimators work on at once
ACROSS, TRANSPOSED = 0, -1  # ways to sweep, besides along a few interleaved sequences
WIDEST_CHUNK = 2048  # sequences whose carried state a thread keeps on its stack

# Where a sweep carries the values that start from `last_value` and `counts`, and end in `totals`.
LAST_VALUE_SLOT, COUNT_SLOT, TOTAL_SLOT = range(3)
NAMED_SLOTS = 3

# Bits that kernels set to report bad input. fastpg.h has the same.
BAD_TERMINATED, BAD_TRUNCATED, BAD_MASK, BAD_GAMMA, BAD_LAM = 1, 2, 4, 8, 16
NO_NEXT_VALUE, NO_LAST_VALUE, BAD_ARGUMENT, BAD_POLICY, NO_ACTION = 32, 64, 128, 256, 512
FAULTS = {
    BAD_MASK: "mask must hold only 0 and 1",
    BAD_TERMINATED: "terminated must hold only 0 and 1",
    BAD_TRUNCATED: "truncated must hold only 0 and 1",
    BAD_GAMMA: "every gamma must be in [0, 1]",
    BAD_LAM: "every lam must be in [0, 1]",
    NO_NEXT_VALUE: (
        "a step is truncated but not terminated, so it needs the value of the state that it "
        "reached: pass next_values"
    ),
    NO_LAST_VALUE: (
        "a sequence's last step is not terminated, so it needs the value of the state that it "
        "reached: pass last_value or next_values"
    ),
    BAD_ARGUMENT: "an array is missing or overlaps an output, or a size or setting is out of range",
    BAD_POLICY: "the policy's data are damaged, or from another version",
    NO_ACTION: "an observation is not finite or not in its space, or no action is valid",
}


class VTrace[Result](NamedTuple):
    """The result of `vtrace`: targets for the values, and advantages for the policy."""

    targets: Result
    advantages: Result


class Extent(NamedTuple):
    """Arrays seen as [slabs, steps, inner], or if there are `bounds`, as slabs cut at those."""

    slabs: int
    steps: int
    inner: int
    chunk: int  # how many of the inner sequences are swept together
    bounds: Buffer | None


class Series(NamedTuple):
    """The inputs and outputs of a recurrence. Kernels are compiled without those that are None.

    `gamma`, `lam` and `last_value` may be numbers. `last_value`, `counts` and `totals` have one
    entry per sequence.
    """

    rewards: Buffer | None = None
    values: Buffer | None = None
    log_ratios: Buffer | None = None
    q_values: Buffer | None = None
    next_values: Buffer | None = None
    terminated: Buffer | None = None
    truncated: Buffer | None = None
    mask: Buffer | None = None
    gamma: Buffer | float | None = None
    lam: Buffer | float | None = None
    last_value: Buffer | float | None = None
    counts: Buffer | float | None = None
    tails: Buffer | None = None
    closed_up: Buffer | None = None  # like `tails`, but indexed as if there were no masked steps
    options: tuple[float, ...] = ()  # the settings that `Recurrence.options` names
    outputs: tuple[Buffer, ...] = ()
    totals: Buffer | None = None


class Stages(NamedTuple):
    """Weighted means to be summed. Stage i covers the first `sizes[i]` episodes, never more than
    the stage before, and its entries follow that stage's. `weights` are in units of the stage's
    largest, counting episodes that have ended.
    """

    number: int
    sizes: Buffer
    log_units: Buffer
    log_weights: Buffer
    weights: Buffer
    payoffs: Buffer


class StepTotals(NamedTuple):
    """Over episodes, for each step. An episode that has ended keeps its weight and earns 0."""

    weights: Buffer
    squares: Buffer
    heaviest: Buffer
    earned: Buffer  # the sum of weight times payoff
    least: Buffer  # payoff
    most: Buffer
