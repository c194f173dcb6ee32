"""The C interface and exported policies."""

from typing import NamedTuple

from fastpg.records.launch import Buffer

# The estimators in fastpg.h, in its order. Version 1 of the interface fixes both.
HOSTED_ESTIMATORS = (
    "discounted_returns",
    "n_step_returns",
    "td_advantages",
    "gae",
    "lambda_returns",
    "vtrace",
    "retrace",
    "trajectory_log_weights",
    "cumulative_log_weights",
)


class HostSeries(NamedTuple):
    """`fastpg_series` in fastpg.h."""

    steps: int
    sequences: int
    rewards: Buffer
    values: Buffer
    log_ratios: Buffer
    q_values: Buffer
    next_values: Buffer
    last_value: Buffer
    terminated: Buffer
    truncated: Buffer
    mask: Buffer
    gamma: float
    lam: float
    n: int
    rho_max: float
    c_max: float
    pg_rho_max: float
    out: Buffer
    advantages: Buffer
    scratch: Buffer


class Acting(NamedTuple):
    """`fastpg_acting` in fastpg.h."""

    data: Buffer
    size: int
    observations: Buffer
    masks: Buffer
    stream: Buffer
    actions: Buffer
    raw_actions: Buffer
    log_probs: Buffer
    scratch: Buffer


class ExportHeader(NamedTuple):
    """The first words of an exported policy. From `shapes` on, each says where an array starts."""

    magic: int
    checksum: int
    words: int
    inputs: int
    states: int
    outputs: int
    layers: int
    size: int
    activation: int
    limit: int
    action_size: int
    mask_size: int
    scratch_size: int
    input_rows: int
    hidden_rows: int
    widest: int
    shapes: int
    params: int
    shift: int
    scale: int
    choices: int
    own: int
    low: int
    high: int


# An exported policy's first word. Its last byte is the number of the format.
EXPORT_FORMAT_1, EXPORT_FORMAT_2 = (int.from_bytes(b"fastpg\0%c" % n, "little") for n in (1, 2))
# Format 1 has one distribution and stores no tag: whether it takes masks tells which.
FORMAT_1_MASKED_TAG, FORMAT_1_UNMASKED_TAG = 1, 2
EXPORT_HEADER_WORDS = len(ExportHeader._fields)
