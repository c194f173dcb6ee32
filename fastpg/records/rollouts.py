"""Simulators and the rollout loop."""

from typing import NamedTuple

from fastpg.records.launch import Buffer
from fastpg.records.policies import Decisions

MAX_LQR_SIZE = 256
LARGEST_UNROLLED = 128  # a simulator's longer vectors are looped over, not held in registers

# Why a rollout stopped early.
SIMULATOR_FAILED, BAD_OBSERVATION, BAD_REWARD, BAD_ACTION, ENDLESS_EPISODE = range(1, 6)

# A group's whereabouts: those of the simulator's latest call, and how many calls it has had.
EPISODE, STEP, CALLS = range(3)
WHEREABOUTS_SIZE = 16  # so that no two share a cache line


class Block(NamedTuple):
    """The instances that one call of a simulator resets or steps: `fastpg_block` in fastpg.h."""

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
    """The copies of a simulator that run side by side, with a row for each one's open episode."""

    states: Buffer
    simulator_streams: Buffer
    policy_streams: Buffer
    current: Decisions  # its actions are the clipped ones that the simulator is given
    episodes: Buffer
    returns: Buffer
    lengths: Buffer
    memories: Buffer  # of the policy, which reaches them through its model


class Plan(NamedTuple):
    """What a rollout is to do.

    With `num_envs` set, a step of all instances fills one row of a rectangular tape and an
    instance's next episode is numbered `stride` higher. With 0, steps are packed as they come
    and instances draw episode numbers from `next_episode` until it reaches `episodes`.
    """

    simulator_key: int
    policy_key: int
    deterministic: int
    noise_hold: int  # steps of an episode that share one draw of the policy's noise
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
    metric_words: Buffer  # of a state, to copy to the tape after each step
    failures: Buffer
    whereabouts: Buffer  # a row for each group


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
    """The memory that a rollout records into, with one row per step.

    `episodes` and `times` are written only when steps are packed; see `Plan`.
    """

    decisions: Decisions
    log_probs: Buffer
    rewards: Buffer
    terminated: Buffer
    truncated: Buffer
    metrics: Buffer
    metric_count: int
    episodes: Buffer
    times: Buffer


class Endings(NamedTuple):
    """One row per episode that ended; `rows` says where on the tape."""

    rows: Buffer
    episodes: Buffer
    returns: Buffer
    lengths: Buffer
    observations: Buffer
