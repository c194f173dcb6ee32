"""The memory that rollouts record into, and turning it into batches."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.batch import Batch, EndedEpisodes
from fastpg.envs.simulator import Simulator
from fastpg.layouts import Decisions, Endings, Tape
from fastpg.runtime.arrays import Array
from fastpg.runtime.cache import kernel
from fastpg.runtime.checks import require_memory
from fastpg.spaces import Shape


def bytes_per_step(simulator: Simulator) -> int:
    observations = simulator.observation_format
    numbers = observations.size * (3 if observations.states else 1) + simulator.action_format.size
    return 4 * numbers + simulator.mask_size + 14


def blank_decisions(simulator: Simulator, rows: int) -> Decisions:
    return Decisions(
        np.empty((rows, simulator.observation_format.size), np.float32),
        np.empty((rows, simulator.mask_size), np.bool_),
        simulator.mask_size,
        np.empty((rows, simulator.action_format.size), simulator.action_format.dtype),
    )


def blank_tape(simulator: Simulator, rows: int, *, packed: bool = False) -> Tape:
    episodes, times = np.empty((2, rows * packed), np.int64)
    flags = np.empty(rows, np.bool_), np.empty(rows, np.bool_)
    decisions = blank_decisions(simulator, rows)
    return Tape(decisions, np.empty(rows, np.float32), np.empty(rows), *flags, episodes, times)


def blank_endings(simulator: Simulator, rows: int) -> Endings:
    where, episodes, lengths = np.empty((3, rows), np.int64)
    observations = np.empty((rows, simulator.observation_format.size), np.float32)
    return Endings(where, episodes, np.empty(rows), lengths, observations)


def as_batch(
    simulator: Simulator,
    tape: Tape,
    shape: Shape,
    find_ended: Callable[[], EndedEpisodes],
    *,
    masked: bool,
    lengths: Array | None = None,
    last_observations: Array | None = None,
) -> Batch:
    observations, masks, mask_size, actions = tape.decisions
    return Batch(
        simulator.observation_format.present(observations, shape),
        actions.reshape(shape + simulator.action_format.shape),
        tape.log_probs.reshape(shape),
        tape.rewards.reshape(shape),
        tape.terminated.reshape(shape),
        tape.truncated.reshape(shape),
        masks.reshape(*shape, mask_size) if masked and mask_size else None,
        lengths,
        last_observations,
        find_ended,
    )


def merge_endings(logs: list[Endings], observation_shape: Shape, dtype: Any) -> EndedEpisodes:
    """The groups' logs as one, in the order of the tape."""
    merged = Endings(*map(np.concatenate, zip(*logs, strict=True)))
    order = np.argsort(merged.rows, kind="stable")
    final = merged.observations[order].astype(dtype, copy=False).reshape(-1, *observation_shape)
    return EndedEpisodes(merged.rows[order], merged.returns[order], merged.lengths[order], final)


class EpisodeAssembler:
    """Lays the steps of concurrent episodes end to end, while they are still being collected.

    A packed tape is copied out and dropped as soon as all episodes up to its newest have ended,
    so little more than the batch itself is ever in memory.
    """

    def __init__(self, simulator: Simulator, records: tuple[Any, Any], episodes: int) -> None:
        self._simulator, self._records = simulator, records
        self.returns = np.zeros(episodes)
        self.lengths = np.zeros(episodes, np.int64)  # 0 until the episode ends
        self._final = np.empty((episodes, simulator.observation_format.size), np.float32)
        self._offsets = np.empty(episodes, np.int64)
        self._placed = self._placed_steps = 0
        self._pending: collections.deque[tuple[int, Tape, Array, Array]] = collections.deque()
        self._tape: Tape | None = None

    def note(self, log: Endings) -> None:
        self.returns[log.episodes] = log.returns
        self.lengths[log.episodes] = log.lengths
        self._final[log.episodes] = log.observations

    def add(self, packed: Tape, starts: Array, stops: Array, begun: int) -> None:
        """Take a tape whose groups filled these ranges, when `begun` episodes had started."""
        self._pending.append((begun, packed, starts, stops))
        running = np.flatnonzero(self.lengths[self._placed : begun] == 0)
        self._place(self._placed + int(running[0]) if running.size else begun)
        while self._pending and self._pending[0][0] <= self._placed:
            self._copy_out()
        waiting = sum(int((stops - starts).sum()) for _, _, starts, stops in self._pending)
        require_memory(
            "holding episodes this long (max_steps would shorten them)",
            waiting * bytes_per_step(self._simulator),
        )

    def batch(self, *, masked: bool) -> Batch:
        """The episodes that have ended."""
        self._place(len(self.lengths))
        while self._pending:
            self._copy_out()
        tape, ended = self._resized(self._placed_steps), np.flatnonzero(self.lengths)
        lengths = self.lengths[ended]
        final = self._simulator.observation_format.present(self._final[ended], ended.shape)
        find_ended = functools.partial(
            EndedEpisodes, np.cumsum(lengths) - 1, self.returns[ended], lengths, final
        )
        shape = (self._placed_steps,)
        return as_batch(self._simulator, tape, shape, find_ended, masked=masked, lengths=lengths)

    def _place(self, stop: int) -> None:
        lengths = self.lengths[self._placed : stop]
        offsets = self._placed_steps + np.cumsum(lengths) - lengths
        self._offsets[self._placed : stop] = np.where(lengths, offsets, -1)
        self._placed, self._placed_steps = stop, self._placed_steps + int(lengths.sum())

    def _copy_out(self) -> None:
        if self._tape is None or len(self._tape.rewards) < self._placed_steps:
            # Pages that are never written cost nothing, so the forecast can be generous.
            to_come = (len(self.lengths) - self._placed) * self._placed_steps / self._placed
            require_memory(
                f"a batch of {len(self.lengths):,} episodes",
                (to_come + self._placed_steps * (self._tape is None))
                * bytes_per_step(self._simulator),
            )
            self._resized(self._placed_steps + int(1.25 * to_come))
        _, packed, starts, stops = self._pending.popleft()
        arguments = (packed, starts, stops, self._offsets, self._tape)
        kernel("rollout.regroup")(len(starts), len(starts), *self._records, *arguments)

    def _resized(self, rows: int) -> Tape:
        if self._tape is None:
            self._tape = blank_tape(self._simulator, rows)
            self._tape.terminated[:] = self._tape.truncated[:] = False
        observations, masks, _, actions = self._tape.decisions
        for column in (observations, masks, actions, *self._tape[1:5]):
            column.resize((rows, *column.shape[1:]), refcheck=False)
        return self._tape
