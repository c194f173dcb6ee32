"""The records that the estimators' kernels take, and the faults that they report.

A sweep is one pass of a recurrence over every sequence. A slot holds a value that it carries from
one step to the next.
"""

from typing import NamedTuple

from fastpg.records.launch import Buffer

SCAN_WIDTH = 16  # float64 lanes that the estimators work on at once
ACROSS, ANY_STRIDE = 0, -1  # ways to sweep, besides along a known number of interleaved sequences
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


# The forms that an input can take: none, one number, or an array of one of these types.
ABSENT, NUMBER, BYTES, INT64S, FLOAT32S, FLOAT64S = range(6)
FLAG_DTYPES = "?bBlLqQfd"  # NumPy's codes for those types, which flags may have unconverted


class Loose(NamedTuple):
    """An input or output whose form is known only at run time, so one kernel serves them all."""

    form: int
    word: int  # the array's address, or the number's bits


class Extent(NamedTuple):
    """Arrays seen as [slabs, steps, inner]. The fields after `chunk` are addresses, or 0.

    With `starts` and `stops`, the slabs lie between those. With `states` too, they are pieces of
    one slab, and each leaves what it carries there. If it `resumes`, it also begins with that.
    """

    slabs: int
    steps: int
    inner: int
    chunk: int  # how many of the inner sequences are swept together
    starts: int = 0
    stops: int = 0
    states: int = 0
    resumes: int = 0


class Series(NamedTuple):
    """The inputs and outputs of a recurrence. Kernels are compiled for the type of each.

    `gamma`, `lam` and `last_value` may be numbers. `last_value`, `counts` and `totals` have one
    entry per sequence. A kernel may be given any in `LOOSE_FORMS` as `Loose` instead.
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
    totals: Buffer | None = None
    tails: Buffer | None = None  # indexed as if there were no masked steps
    options: tuple[float, ...] = ()  # the settings that `Recurrence.options` names
    outputs: tuple[Buffer, ...] = ()


_REALS, _FLAGS = (FLOAT32S, FLOAT64S), (ABSENT, BYTES, FLOAT32S, FLOAT64S, INT64S)
# The forms that each field may take when it is `Loose`.
LOOSE_FORMS = {
    **dict.fromkeys(("rewards", "values", "log_ratios", "q_values", "totals", "outputs"), _REALS),
    **dict.fromkeys(("terminated", "truncated", "mask"), _FLAGS),
    **dict.fromkeys(("gamma", "lam", "counts"), (NUMBER, *_REALS)),
    "next_values": (ABSENT, *_REALS),
    "last_value": (ABSENT, NUMBER, *_REALS),
}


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
