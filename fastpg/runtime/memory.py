"""Result arrays. Large ones cost about as much to map as a fast kernel takes to fill them."""

import collections
import math
import weakref
from typing import Any

import numpy as np

from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array

BYTE = np.dtype(np.uint8)

LARGE = 2**22

_small_spares: collections.deque[Array] = collections.deque(maxlen=6)
_large_spares: collections.deque[Array] = collections.deque(maxlen=2)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], recycled_from: int = LARGE) -> Array:
    """An uninitialised array that starts on a cache line.

    If it has `recycled_from` bytes, its memory may be handed out again once all views are gone.
    A few such buffers are kept: all that a loop that replaces its batch or its results needs.
    """
    size = math.prod(shape) * dtype.itemsize
    if not recycled_from <= size < 2**28:
        return aligned_empty(shape, dtype)
    spares = _large_spares if size >= LARGE else _small_spares
    owner = _spare_for(size, spares)
    # NumPy points views at the innermost array, so a memoryview in between makes this that array.
    lent = np.frombuffer(owner.data, dtype, size // dtype.itemsize)
    weakref.finalize(lent, spares.append, owner)
    return lent.reshape(shape)


def _spare_for(size: int, spares: collections.deque[Array]) -> Array:
    for _ in range(len(spares)):
        try:
            spare = spares.popleft()
        except IndexError:  # another thread was quicker
            break
        if size <= spare.size <= 2 * size:
            return spare
        spares.append(spare)
    with_room_to_grow = size + size // 8
    return aligned_empty((with_room_to_grow,), BYTE)
