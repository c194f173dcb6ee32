"""Memory in which rollouts say where they are. A worker shares it, in case it dies or hangs."""

import numpy as np

from fastpg.records import WHEREABOUTS_SIZE
from fastpg.runtime.arrays import Array

_shared: Array | None = None


def share(memory: Array) -> None:
    global _shared
    _shared = memory


def are_watched() -> bool:
    return _shared is not None


def for_groups(groups: int) -> Array:
    if _shared is not None and groups == 1:
        return _shared
    return np.zeros(groups * WHEREABOUTS_SIZE, np.int64)
