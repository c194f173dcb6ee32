"""The memory that rollouts record into, a tape, and turning that into batches.

A tape for `steps=` has a row for each step of each environment, and is the batch itself. Whole
episodes are first recorded on packed tapes, as their steps come, and are then put end to end.
"""

import collections
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from fastpg.compiler.cache import kernel
from fastpg.data.batch import Batch, EndedEpisodes
from fastpg.data.metrics import TapedMetrics
from fastpg.data.spaces import Shape
from fastpg.envs.simulator import Simulator
from fastpg.records import Decisions, Endings, Tape
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory
from fastpg.runtime.memory import BYTE, allocate
from fastpg.runtime.threads import threads_for

Column = tuple[DTypeLike, Shape]  # a dtype, and the shape of one row

# The rest of a `Tape` after its decisions, and an `Endings` before its observations.
_OUTCOMES: tuple[Column, ...] = ((np.float32, ()), (np.float64, ()), (np.bool_, ()), (np.bool_, ()))
_ORDER: tuple[Column, ...] = ((np.int64, ()),) * 2
_NO_ORDER: tuple[Column, ...] = ((np.int64, (0,)),) * 2
_ENDING_NUMBERS = ((np.int64, ()), (np.int64, ()), (np.float64, ()), (np.int64, ()))


def bytes_per_step(simulator: Simulator) -> int:
    observations = simulator.observation_format
    numbers = observations.size * (3 if observations.states else 1) + simulator.action_format.size
    return 4 * numbers + simulator.mask_size + 14


def _decision_columns(simulator: Simulator) -> tuple[Column, ...]:
    return (
        (np.float32, (simulator.observation_format.size,)),
        (np.bool_, (simulator.mask_size,)),
        (simulator.action_format.dtype, (simulator.action_format.size,)),
    )


def _in_one_allocation(rows: int, columns: tuple[Column, ...]) -> list[Array]:
    """Apart, most would be too small for huge pages, and faulting them in would halve the speed."""
    places, total = _arrangement(rows, cast(Hashable, columns))
    memory = allocate((total,), BYTE, recycled_from=2**17)
    return [np.ndarray(shape, dtype, memory, start) for shape, dtype, start in places]


@functools.lru_cache(maxsize=32)
def _arrangement(
    rows: int, columns: tuple[Column, ...]
) -> tuple[list[tuple[Shape, DTypeLike, int]], int]:
    """Each column's shape, dtype and offset, on a cache line of its own; and the total size."""
    places: list[tuple[Shape, DTypeLike, int]] = []
    total = 0
    for dtype, shape in columns:
        places.append(((rows, *shape), np.dtype(dtype), total))
        size = rows * np.dtype(dtype).itemsize * math.prod(shape)
        total += size + -size % 64
    return places, total


def blank_decisions(simulator: Simulator, rows: int) -> Decisions:
    observations, masks, actions = _in_one_allocation(rows, _decision_columns(simulator))
    return Decisions(observations, masks, simulator.mask_size, actions)


def blank_tape(simulator: Simulator, rows: int, metrics: int, *, packed: bool = False) -> Tape:
    columns = (*_decision_columns(simulator), *_OUTCOMES, (np.float64, (metrics,)))
    return _as_tape(_in_one_allocation(rows, columns + (_ORDER if packed else _NO_ORDER)))


def _as_tape(arrays: Sequence[Any]) -> Tape:
    observations, masks, actions, *outcomes, metrics, episodes, times = arrays
    decisions = Decisions(observations, masks, masks.shape[1], actions)
    return Tape._make((decisions, *outcomes, metrics, metrics.shape[1], episodes, times))


def _step_arrays(tape: Tape) -> list[Array]:
    taken, outcomes = tape.decisions, (tape.rewards, tape.terminated, tape.truncated)
    return [taken.observations, taken.masks, taken.actions, tape.log_probs, *outcomes, tape.metrics]


def blank_endings(simulator: Simulator, rows: int) -> Endings:
    observations, _, _ = _decision_columns(simulator)
    return Endings(*_in_one_allocation(rows, (*_ENDING_NUMBERS, observations)))


def as_batch(
    simulator: Simulator,
    tape: Tape,
    shape: Shape,
    find_ended: Callable[[], EndedEpisodes],
    metrics: TapedMetrics,
    *,
    masked: bool,
    lengths: Array | None = None,
    last_observations: Array | None = None,
    first_times: Array | int = 0,
) -> Batch:
    taken, has_masks = tape.decisions, masked and tape.decisions.mask_size
    return Batch(
        observations=simulator.observation_format.present(taken.observations, shape),
        actions=taken.actions.reshape(shape + simulator.action_format.shape),
        log_probs=tape.log_probs.reshape(shape),
        rewards=tape.rewards.reshape(shape),
        terminated=tape.terminated.reshape(shape),
        truncated=tape.truncated.reshape(shape),
        action_masks=taken.masks.reshape(*shape, taken.mask_size) if has_masks else None,
        lengths=lengths,
        last_observations=last_observations,
        find_ended=find_ended,
        first_times=first_times,
        metrics=metrics.read(tape.metrics, shape),
    )


def merge_endings(logs: list[Endings], observation_shape: Shape, dtype: DTypeLike) -> EndedEpisodes:
    """The groups' logs as one, in the order of the tape."""
    merged = Endings(*map(np.concatenate, zip(*logs, strict=True))) if logs[1:] else logs[0]
    order = merged.rows.argsort(kind="stable")
    final = merged.observations.take(order, 0).astype(dtype, copy=False)
    final = final.reshape(-1, *observation_shape)
    return EndedEpisodes(merged.rows[order], merged.returns[order], merged.lengths[order], final)


class EpisodeAssembler:
    """Lays the steps of concurrent episodes end to end, while they are still being collected.

    A packed tape is copied out and dropped as soon as all episodes up to its newest have ended,
    so little more than the batch itself is ever in memory.
    """

    def __init__(
        self,
        simulator: Simulator,
        records: tuple[object, object],
        episodes: int,
        metrics: TapedMetrics,
    ) -> None:
        self._simulator, self._records, self._metrics = simulator, records, metrics
        self.returns = np.zeros(episodes)
        self.lengths = np.zeros(episodes, np.int64)  # 0 until the episode ends
        self._final = np.empty((episodes, simulator.observation_format.size), np.float32)
        self._offsets = np.empty(episodes, np.int64)
        self._placed = self._placed_steps = 0
        self._pending: collections.deque[tuple[int, Tape, Array, Array]] = collections.deque()
        self._tape: Tape | None = None
        self._spare: Tape | None = None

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
        assert self._tape is not None
        tape = _as_tape([*(each[: self._placed_steps] for each in _step_arrays(self._tape)), 0, 0])
        ended = slice(None) if self.lengths.all() else self.lengths > 0
        lengths = self.lengths[ended]
        final = self._simulator.observation_format.present(self._final[ended], lengths.shape)
        find_ended = functools.partial(
            EndedEpisodes, np.cumsum(lengths) - 1, self.returns[ended], lengths, final
        )
        shape = (self._placed_steps,)
        return as_batch(
            self._simulator, tape, shape, find_ended, self._metrics, masked=masked, lengths=lengths
        )

    def _place(self, stop: int) -> None:
        lengths = self.lengths[self._placed : stop]
        offsets = self._placed_steps + np.cumsum(lengths) - lengths
        self._offsets[self._placed : stop] = np.where(lengths, offsets, -1)
        self._placed, self._placed_steps = stop, self._placed_steps + int(lengths.sum())

    def blank_packed_tape(self, rows: int) -> Tape:
        """A used one if possible, since its pages are mapped and cached already."""
        if self._spare is not None and len(self._spare.rewards) >= rows:
            tape, self._spare = self._spare, None
            return tape
        return blank_tape(self._simulator, rows, len(self._metrics.names), packed=True)

    def _copy_out(self) -> None:
        if self._tape is None or len(self._tape.rewards) < self._placed_steps:
            self._grow()
        _, self._spare, starts, stops = self._pending.popleft()
        arguments = (self._spare, starts, stops, self._offsets, self._tape)
        threads = threads_for(4e-9 * int((stops - starts).sum()))
        kernel("rollout.regroup")(len(starts), threads, *self._records, *arguments)

    def _grow(self) -> None:
        # Pages that are never written cost nothing, so the forecast can be generous.
        to_come = (len(self.lengths) - self._placed) * self._placed_steps / self._placed
        require_memory(
            f"a batch of {len(self.lengths):,} episodes",
            (self._placed_steps + to_come) * bytes_per_step(self._simulator),
        )
        rows = self._placed_steps + int(1.5 * to_come)
        grown = blank_tape(self._simulator, rows, len(self._metrics.names))
        grown.terminated[:] = grown.truncated[:] = False
        if self._tape is not None:
            for new, old in zip(_step_arrays(grown), _step_arrays(self._tape), strict=True):
                new[: len(old)] = old
        self._tape = grown
