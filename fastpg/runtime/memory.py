"""Result arrays. Large ones cost about as much to map as a fast kernel takes to fill them."""

import collections
import math
import weakref
from typing import Any

import numpy as np

from fastpg.runtime._arrays import aligned_empty
from fastpg.runtime.arrays import Array

BYTE = np.dtype(np.uint8)

_spares: collections.deque[Array] = collections.deque(maxlen=2)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialised array that starts on a cache line.

    Once all views of a large one are gone, its memory may be handed out again. Two such buffers
    are kept, which is all that a loop that replaces its batch or its results needs.
    """
    size = math.prod(shape) * dtype.itemsize
    if not 2**22 <= size < 2**28:
        return aligned_empty(shape, dtype)
    owner = _spare_for(size)
    # NumPy points views at the innermost array, so a memoryview in between makes this that array.
    lent = np.frombuffer(owner.data, dtype, size // dtype.itemsize)
    weakref.finalize(lent, _spares.append, owner)
    return lent.reshape(shape)


def _spare_for(size: int) -> Array:
    for _ in range(len(_spares)):
        try:
            spare = _spares.popleft()
        except IndexError:  # another thread was quicker
            break
        if size <= spare.size <= 2 * size:
            return spare
        _spares.append(spare)
    return aligned_empty((size,), BYTE)
