"""One long sequence on several threads, with the bits that one thread gives.

A discounted sum soon forgets distant steps, to the last bit. So a short run-up to a piece's edge
guesses the state there, and all pieces start at once from such guesses. If each one ends in the
state that the next began with, the guesses were exact. If not, one thread goes on from the first
piece that was wrong, so that the whole takes no longer than it would have taken alone.
"""

import functools

import numpy as np

from fastpg.records import NAMED_SLOTS, SCAN_WIDTH, Extent, Series
from fastpg.records.estimators import Recurrence
from fastpg.runtime._arrays import address_of
from fastpg.runtime._launch import Kernel
from fastpg.runtime.arrays import Array

_RUN_UP = 8192  # steps, which is enough for a discount of 0.99 even if no episode ends
_SHORTEST_PIECE = 4  # in run-ups
_PIECES_PER_THREAD = 4


def sweep_in_pieces(
    run: Kernel, threads: int, recurrence: Recurrence, extent: Extent, series: Series
) -> int:
    """Returns the faults that it found."""
    count = min(_PIECES_PER_THREAD * threads, extent.steps // (_SHORTEST_PIECE * _RUN_UP))
    count -= count % threads if count > threads else 0
    if count < 2:
        return run(1, 1, extent, series)
    run_ups, pieces, rests = _cuts(extent.steps, extent.inner, count, recurrence.forward)
    states = np.empty((count, (NAMED_SLOTS + recurrence.slots) * SCAN_WIDTH), np.int64)

    def sweep(cuts: Array, states: Array, *, resumes: bool) -> int:
        starts, stops = map(address_of, cuts)
        cut = extent._replace(slabs=len(states), starts=starts, stops=stops)
        cut = cut._replace(states=address_of(states), resumes=resumes)
        return run(len(states), threads, cut, series)

    sweep(run_ups, states, resumes=False)
    guesses = states.copy()
    if sweep(pieces, states, resumes=True):  # a wrong guess can look like a fault
        return run(1, 1, extent, series)
    if states[:-1].tobytes() == guesses[1:].tobytes():
        return 0
    right = int((states[:-1] != guesses[1:]).any(axis=1).argmax())
    return sweep(rests[:, right + 1, None], states[right, None], resumes=True)


@functools.lru_cache(maxsize=64)
def _cuts(steps: int, inner: int, count: int, forward: bool) -> tuple[Array, Array, Array]:
    """The starts and stops of each piece's run-up, of the piece, and of it with all that follow."""
    size = steps * inner
    edges = np.arange(count + 1) * (size // count // SCAN_WIDTH * SCAN_WIDTH)  # as the walk goes
    begins, ends = edges[:-1], np.append(edges[1:-1], size)
    spans = [(np.maximum(begins - _RUN_UP * inner, 0), begins), (begins, ends)]
    spans.append((begins, np.full(count, size)))
    run_ups, pieces, rests = (
        np.array(each if forward else size - np.flip(each, 0)) for each in spans
    )
    return run_ups, pieces, rests
