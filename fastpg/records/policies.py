"""Models, distributions and their working memory."""

from typing import NamedTuple

from fastpg.records.launch import Buffer

BLOCK = 64  # samples that go through a network together
TANH, RELU = range(2)


class Scratch(NamedTuple):
    """Working memory: `per_worker` elements for each thread, counted in rows of BLOCK."""

    memory: Buffer
    per_worker: int
    input_rows: int
    hidden_rows: int
    widest: int


class Workspace(NamedTuple):
    """A thread's memory for one block. A row holds one feature of BLOCK samples."""

    inputs: Buffer
    hidden: Buffer
    outputs: Buffer
    probabilities: Buffer
    actions: Buffer
    delta: Buffer  # the derivative of the objective with respect to the outputs
    spare: Buffer
    transposed: Buffer


class Network(NamedTuple):
    """Layer i is a `shapes[i]` matrix in `params`, input-major, with the bias as its last row.

    If `table` is set, the one input is a row number in the first matrix, which has no bias.
    Otherwise the inputs are clip((observation - shift) * scale, -limit, limit).

    Kernels reach its passes by address, so these are compiled once and other models can stand in.
    """

    forward: int
    backward: int
    tangent: int
    params: Buffer
    shapes: Buffer
    layers: int
    size: int
    inputs: int
    outputs: int
    activation: int
    table: int
    shift: Buffer
    scale: Buffer
    limit: float


class LinkedNetwork(Network):
    """A network whose forward pass is linked into the kernel, for code that leaves this process."""


class Categorical(NamedTuple):
    """`size` independent choices: the i-th has `choices[i]` logits, numbered from `starts[i]`."""

    size: int
    choices: Buffer
    starts: Buffer


class Gaussian(NamedTuple):
    """Independent normal actions. Learnt log s.d.s lie at `learnt_at` in the parameters, or -1."""

    size: int
    log_std: Buffer
    learnt_at: int
    low: Buffer
    high: Buffer


class Decisions(NamedTuple):
    """One row per step: what the policy saw, was allowed (if `mask_size`), and did."""

    observations: Buffer
    masks: Buffer
    mask_size: int
    actions: Buffer
