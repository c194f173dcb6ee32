"""Models, which turn observations into outputs, and their working memory."""

from typing import NamedTuple

from fastpg.records.launch import Buffer

BLOCK = 64  # samples that go through a network together
TANH, RELU, SMOOTH = range(3)


class Scratch(NamedTuple):
    """Working memory: `per_worker` elements for each thread, counted in rows of BLOCK."""

    memory: Buffer
    per_worker: int
    input_rows: int
    hidden_rows: int
    widest: int


class Workspace(NamedTuple):
    """The memory in which one thread takes one block of samples through a policy.

    Each field is a matrix whose rows hold one number for each of BLOCK samples, so output i of
    sample j is `outputs[i * BLOCK + j]`.
    """

    inputs: Buffer
    hidden: Buffer
    outputs: Buffer
    probabilities: Buffer  # a row per output, for the distribution to use as it likes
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
    memories: Buffer  # a law's, with a row for each sample from the first at hand
    memory_size: int


class LawShape(NamedTuple):
    """What a law is compiled for. The last three have an entry for each number in the action.

    A number has `choices` values from `lowest` up, or 0 if it is an amount, and takes `widths` of
    the model's outputs.
    """

    inputs: int
    size: int
    memory: int
    choices: tuple[int, ...]
    lowest: tuple[float, ...]
    widths: tuple[int, ...]


class LinkedNetwork(Network):
    """A network whose forward pass is linked into the kernel, for code that leaves this process."""


class Decisions(NamedTuple):
    """One row per step: what the policy saw, was allowed (if `mask_size`), and did."""

    observations: Buffer
    masks: Buffer
    mask_size: int
    actions: Buffer
