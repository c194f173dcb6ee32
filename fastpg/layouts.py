"""The records and constants that Python and the kernels share. Importing it costs nothing."""

from typing import Any, NamedTuple, TypeAlias

Buffer: TypeAlias = Any  # a contiguous array in Python, and a pointer to its data in a kernel

BLOCK = 64  # samples that go through a network together
TANH, RELU = range(2)
MAX_LQR_SIZE = 256
LARGEST_UNROLLED = 128  # a simulator's longer vectors are looped over, not held in registers

# Why a rollout stopped early.
SIMULATOR_FAILED, BAD_OBSERVATION, BAD_REWARD, BAD_ACTION, ENDLESS_EPISODE = range(1, 6)


class Task(NamedTuple):
    """Which share of a launch a kernel is to do. The launcher fills it in."""

    number: int
    total: int
    worker: int
    poll: int
    job: int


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


class Block(NamedTuple):
    """`fastpg_block` in fastpg.h."""

    size: int
    context: Buffer
    states: Buffer
    streams: Buffer
    actions: Buffer
    observations: Buffer
    masks: Buffer
    rewards: Buffer
    terminated: Buffer
    truncated: Buffer


class Sizes(NamedTuple):
    """Row lengths of a simulator. An `action` of 0 stands for one bare integer."""

    state: int
    params: int
    observation: int
    action: int
    mask: int


class Functions(NamedTuple):
    """A simulator as the rollout loop sees it: two C functions of a `Block`, and their data."""

    reset: int
    step: int
    context: Buffer
    state_size: int


class Fleet(NamedTuple):
    """One row per running instance of a simulator."""

    states: Buffer
    simulator_streams: Buffer
    policy_streams: Buffer
    current: Decisions  # its actions are the clipped ones that the simulator is given
    episodes: Buffer
    returns: Buffer
    lengths: Buffer


class Plan(NamedTuple):
    """What a rollout is to do.

    With `num_envs` set, a step of all instances fills one row of a rectangular tape and an
    instance's next episode is numbered `stride` higher. With 0, steps are packed as they come
    and instances draw episode numbers from `next_episode` until it reaches `episodes`.
    """

    simulator_key: int
    policy_key: int
    deterministic: int
    num_envs: int
    stride: int
    first_episode: int  # added to an episode's number to choose its random streams
    next_episode: Buffer
    claim_size: int  # episode numbers that a group takes at once
    episodes: int
    max_steps: int
    step_cap: int
    observation_low: float
    observation_high: float
    strip: int  # instances per simulator call; Ctrl-C is noticed between calls
    keep_steps: int
    failures: Buffer


class Groups(NamedTuple):
    """One entry per group of instances: a group is one task, and resumes from here."""

    first: Buffer
    active: Buffer
    started: Buffer
    claimed: Buffer
    claimed_stop: Buffer
    row: Buffer
    row_stop: Buffer
    ending: Buffer
    ending_stop: Buffer
    steps: Buffer
    failure: Buffer
    culprit: Buffer


class Tape(NamedTuple):
    """One row per recorded step. `episodes` and `times` are written only when steps are packed."""

    decisions: Decisions
    log_probs: Buffer
    rewards: Buffer
    terminated: Buffer
    truncated: Buffer
    episodes: Buffer
    times: Buffer


class Endings(NamedTuple):
    """One row per episode that ended; `rows` says where on the tape."""

    rows: Buffer
    episodes: Buffer
    returns: Buffer
    lengths: Buffer
    observations: Buffer


SCAN_WIDTH = 8  # float64 lanes that the estimators work on at once
ACROSS, TRANSPOSED = 0, -1  # ways to sweep, besides along a few interleaved sequences
WIDEST_CHUNK = 2048  # sequences whose carried state a thread keeps on its stack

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
    BAD_ARGUMENT: "give next_values or last_value, not both, and keep n and the limits above 0",
    BAD_POLICY: "the policy's data are damaged, or from another version",
    NO_ACTION: "an observation is not finite or not in its space, or no action is valid",
}


class VTrace(NamedTuple):
    targets: Any
    advantages: Any


class Extent(NamedTuple):
    """Arrays seen as [slabs, steps, inner], or if there are `bounds`, as slabs cut at those."""

    slabs: int
    steps: int
    inner: int
    chunk: int  # how many of the inner sequences are swept together
    bounds: Buffer


class Series(NamedTuple):
    """The inputs and outputs of a recurrence. Kernels are compiled without those that are None.

    `gamma`, `lam` and `last_value` may be numbers. `last_value`, `counts` and `totals` have one
    entry per sequence.
    """

    rewards: Buffer = None
    values: Buffer = None
    log_ratios: Buffer = None
    q_values: Buffer = None
    next_values: Buffer = None
    terminated: Buffer = None
    truncated: Buffer = None
    mask: Buffer = None
    gamma: Buffer = None
    lam: Buffer = None
    last_value: Buffer = None
    counts: Buffer = None
    tails: Buffer = None
    closed_up: Buffer = None  # like `tails`, but indexed as if there were no masked steps
    options: tuple[float, ...] = ()
    outputs: tuple[Buffer, ...] = ()
    totals: Buffer = None


class Moments(NamedTuple):
    """Adam's running averages of the gradient, of its square, and of 1."""

    first: Buffer
    second: Buffer
    weights: Buffer
    second_decay: float
    epsilon: float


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


class Learner(NamedTuple):
    """A model that is trained in place on one of `targets` per sample, and its working memory."""

    model: Any
    size: int
    gradient: Buffer
    moments: Moments
    rate: float
    max_norm: float
    targets: Buffer
    order: Buffer
    block: Buffer


class ClippedObjective(NamedTuple):
    """What PPO's actor needs besides. `divergence` receives the last minibatch's KL estimate."""

    head: Any
    taken: Decisions
    log_probs: Buffer
    clip_range: float
    entropy_weight: float
    divergence_limit: float
    divergence: Buffer
    masks: Buffer
    actions: Buffer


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
    log_std: int
    low: int
    high: int


EXPORT_MAGIC = int.from_bytes(b"fastpg\x00\x01", "little")  # the last byte is the version
EXPORT_HEADER_WORDS = len(ExportHeader._fields)
