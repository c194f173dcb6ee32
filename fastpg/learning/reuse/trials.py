"""The log of every trial, and the best policy that it vouches for."""

import array
import math

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State, Stateful

MOST_LOGGED_PARAMETERS = 256
STARTING_TRIALS, POOLED_TRIALS = 5, 10
_STANDARD_ERRORS = 2.0


class Trials(Stateful):
    """`returns`, `lengths` and, for a small policy, the `params` that each trial ran with.

    A candidate for the best policy is the mean of ten consecutive trials' parameters, which differ
    little, and its score is a lower confidence bound on their mean return. The starting policy is
    a candidate too, scored on the first five trials. If trials differ too much for `averages` to
    mean anything, the one of them that earned most stands for them.
    """

    saved = ("best_params", "best_bound", "recent_params", "count", "first")

    def __init__(self, params: Array, *, averages: bool = True) -> None:
        self._averages = averages
        self.best_params, self.best_bound = params.copy(), -math.inf
        self.recent_params = np.zeros((POOLED_TRIALS, params.size))
        self.count, self._rows = 0, array.array("d")
        self.first = 0  # of the trials that can vouch for a policy
        self._width = 2 + params.size * (params.size <= MOST_LOGGED_PARAMETERS)

    def __len__(self) -> int:
        return self.count

    @property
    def returns(self) -> Array:
        return self.table()[:, 0]

    @property
    def lengths(self) -> Array:
        return self.table()[:, 1].astype(np.int64)

    @property
    def params(self) -> Array | None:
        return self.table()[:, 2:] if self._width > 2 else None

    def table(self, first: int = 0) -> Array:
        return np.array(self._rows[first * self._width : self.count * self._width]).reshape(
            -1, self._width
        )

    def state(self) -> State:
        # The log only grows, and `count` says how much of it holds, so it need not be copied.
        return super().state() | {"rows": self._rows}

    def restore(self, state: State) -> None:
        super().restore(state)
        rows = state["rows"]
        self._rows = rows if isinstance(rows, array.array) else array.array("d", rows.ravel())
        if len(self._rows) < self.count * self._width:
            raise ValueError("the log of trials is incomplete")

    def start_again(self, params: Array) -> None:
        """Earlier trials stay in the log, but no longer vouch for any policy."""
        self.best_params, self.best_bound, self.first = params.copy(), -math.inf, self.count

    def add(self, earned: float, length: int, params: Array) -> None:
        del self._rows[self.count * self._width :]  # what an undone update left
        self._rows.extend([earned, length, *params[: self._width - 2]])
        self.recent_params = np.vstack([self.recent_params[1:], params])
        self.count += 1

        tried = self.count - self.first
        if tried <= STARTING_TRIALS:
            self.best_params = params.copy() if tried == 1 else self.best_params
            is_unchanged = (self.recent_params[-tried:] == params).all()
            returns = self.table(self.first)[:, 0]
            self.best_bound = _lower_bound(returns) if self._averages or is_unchanged else -math.inf
        elif (pooled := min(tried - STARTING_TRIALS, POOLED_TRIALS)) >= STARTING_TRIALS:
            returns, tried_params = (
                self.table(self.count - pooled)[:, 0],
                self.recent_params[-pooled:],
            )
            if (bound := _lower_bound(returns)) >= self.best_bound:
                best = (
                    tried_params.mean(axis=0) if self._averages else tried_params[returns.argmax()]
                )
                self.best_params, self.best_bound = best, bound


def _lower_bound(returns: Array) -> float:
    if len(returns) < 2 or np.isinf(returns).any():
        return -math.inf
    return float(returns.mean() - _STANDARD_ERRORS * returns.std(ddof=1) / math.sqrt(len(returns)))
