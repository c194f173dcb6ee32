"""Large buffers, which cost about as much to map as a fast kernel takes to fill them."""

import collections
import weakref

import numpy as np

from fastpg.runtime._launch import aligned_empty
from fastpg.runtime.arrays import Array

RECYCLED_SIZES = range(2**22, 2**28)

_spare: collections.deque[Array] = collections.deque(maxlen=1)


def allocate(size: int) -> Array:
    """Uninitialised, aligned bytes. Once all views of them are gone, they may be handed out again.

    One freed buffer is kept, which is all that a loop that replaces its batch needs.
    """
    if size not in RECYCLED_SIZES:
        return aligned_empty(size)
    try:
        owner = _spare.pop()
    except IndexError:
        owner = aligned_empty(0)
    if not size <= owner.size <= 2 * size:
        owner = aligned_empty(size)
    # NumPy points views at the innermost array, so a memoryview in between makes this that array.
    lent = np.frombuffer(owner.data, np.uint8, size)
    weakref.finalize(lent, _spare.append, owner)
    return lent
