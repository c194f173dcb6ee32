"""What a policy has sampled, so that an episode which is told late can be weighted for it."""

import array
import functools
import itertools
from typing import Any

import numpy as np

from fastpg.runtime.arrays import Array, finite_array
from fastpg.runtime.state import State

MOST_DRAWS = 2**19  # beyond it, the oldest are forgotten


class DrawLog:
    """The log-probability of each untold draw, by a hash of its observation and action.

    `exported` are the parameters that last left as plain data, whose draws it cannot see.
    """

    def __init__(self) -> None:
        self.exported: Array | None = None
        self._keys, self._log_probs = array.array("q"), array.array("f")
        self._by_key: dict[int, list[float]] = {}  # filled only when an episode is told
        self._indexed = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a policy has drawn nothing."""
        return DrawLog, ()

    def note(self, observations: Array, actions: Array, log_probs: Array) -> None:
        self._keys.frombytes(_hashes(observations[-MOST_DRAWS:], actions[-MOST_DRAWS:]).tobytes())
        self._log_probs.frombytes(log_probs[-MOST_DRAWS:].tobytes())
        if len(self._keys) > 2 * MOST_DRAWS:
            del self._keys[:-MOST_DRAWS], self._log_probs[:-MOST_DRAWS]

    def recall(self, observations: Array, actions: Array) -> Array:
        """Take these draws out of the log. Those that are not in it give NaN."""
        self._index()
        found = []
        for key in _hashes(observations, actions).tolist():
            alike = self._by_key.get(key)
            found.append(alike.pop() if alike else np.nan)
            self._indexed -= alike is not None
            if alike == []:
                del self._by_key[key]
        return np.array(found, np.float32)

    def state(self) -> State:
        keys = [key for key, alike in self._by_key.items() for _ in alike]
        log_probs = itertools.chain.from_iterable(self._by_key.values())
        return {
            "keys": np.array([*keys, *self._keys], np.int64),
            "log_probs": np.array([*log_probs, *self._log_probs], np.float32),
            "exported": self.exported,
        }

    def restore(self, state: State) -> None:
        keys = state["keys"].astype(np.int64)
        log_probs = finite_array("the draws", state["log_probs"], keys.shape).astype(np.float32)
        self._keys = array.array("q", keys.tobytes())
        self._log_probs = array.array("f", log_probs.tobytes())
        self._by_key, self._indexed, self.exported = {}, 0, state["exported"]

    def _index(self) -> None:
        for key, log_prob in zip(self._keys, self._log_probs, strict=True):
            self._by_key.setdefault(key, []).append(log_prob)
        self._indexed += len(self._keys)
        del self._keys[:], self._log_probs[:]
        if self._indexed > 2 * MOST_DRAWS:
            kept = self.state()
            self.restore(kept | {name: kept[name][-MOST_DRAWS:] for name in ("keys", "log_probs")})
            self._index()


def _hashes(observations: Array, actions: Array) -> Array:
    bits = np.concatenate([observations.view(np.int32), actions.view(np.int32)], axis=1)
    return np.asarray(bits @ _multipliers(bits.shape[1]))


@functools.cache
def _multipliers(count: int) -> Array:
    return np.random.PCG64(0).random_raw(count).view(np.int64) | 1
