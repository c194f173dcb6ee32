"""The estimators as explicit sums over each step's future, straight from their definitions."""

import math

import numpy as np


class Sequence:
    """One sequence with its masked steps deleted."""

    def __init__(self, arrays, last_value):
        self.__dict__.update(arrays)
        self.size = len(self.rewards)
        self.last_value = last_value

    def stop(self, t):
        """The step after which credit for step t stops."""
        while t < self.size - 1 and not (self.terminated[t] or self.truncated[t]):
            t += 1
        return t

    def next_value(self, t):
        if self.terminated[t]:
            return 0.0
        if self.next_values is not None:
            return self.next_values[t]
        if self.stop(t) == t:
            return 0.0 if self.last_value is None else self.last_value
        return self.values[t + 1]

    def error(self, t):
        return self.rewards[t] + self.gamma[t] * self.next_value(t) - self.values[t]

    def window(self, t, n):
        last = min(self.stop(t), t + n - 1)
        rewards = sum(self.gamma[t:k].prod() * self.rewards[k] for k in range(t, last + 1))
        return rewards + self.gamma[t : last + 1].prod() * self.next_value(last)

    def decayed(self, t, term, trace=None):
        decay = self.gamma * self.lam * (1 if trace is None else trace)
        return sum(decay[t:k].prod() * term(k) for k in range(t, self.stop(t) + 1))


def discounted_returns(s, t):
    return s.window(t, math.inf)


def n_step_returns(s, t, n):
    return s.window(t, n)


def td_advantages(s, t, n=1):
    return s.window(t, n) - s.values[t]


def gae(s, t):
    return s.decayed(t, s.error)


def lambda_returns(s, t):
    return gae(s, t) + s.values[t]


def vtrace(s, t, rho_max=1, c_max=1, pg_rho_max=1):
    rho = np.exp(s.log_ratios)

    def correction(start):
        return s.decayed(start, lambda k: min(rho_max, rho[k]) * s.error(k), np.minimum(c_max, rho))

    later = correction(t + 1) if s.stop(t) > t else 0
    return s.values[t] + correction(t), min(pg_rho_max, rho[t]) * (s.error(t) + s.gamma[t] * later)


def retrace(s, t):
    def error(k):
        return s.rewards[k] + s.gamma[k] * s.next_value(k) - s.q_values[k]

    return s.q_values[t] + s.decayed(t, error, np.minimum(1, np.exp(np.roll(s.log_ratios, -1))))


def estimate(name, rewards, values=None, *more, last_value=None, mask=None, axis=0, **arguments):
    """What `fastpg.<name>` should return, in float64."""
    arguments |= zip(("q_values", "log_ratios")[2 - len(more) :], more, strict=True)
    options = {key: arguments.pop(key) for key in OPTIONS if key in arguments}
    defaults = dict(values=values, terminated=0, truncated=0, next_values=None, lam=1.0)  # noqa: C408
    shape = np.shape(rewards)

    def time_last(array):
        return np.moveaxis(np.broadcast_to(np.asarray(array, np.float64), shape), axis, -1)

    arrays = {"rewards": rewards} | defaults | arguments
    live = time_last(1 if mask is None else mask) != 0
    out = np.zeros((*live.shape, 2) if name == "vtrace" else live.shape)
    for index in np.ndindex(live.shape[:-1]):
        kept = live[index]
        rows = {k: v if v is None else time_last(v)[index][kept] for k, v in arrays.items()}
        last = None if last_value is None else np.broadcast_to(last_value, live.shape[:-1])[index]
        sequence = Sequence(rows, None if last is None else float(last))
        for t, place in enumerate(np.flatnonzero(kept)):
            out[(*index, place)] = globals()[name](sequence, t, **options)
    if name == "vtrace":
        return np.stack([np.moveaxis(out[..., part], -1, axis) for part in range(2)])
    return np.moveaxis(out, -1, axis)


OPTIONS = ("n", "rho_max", "c_max", "pg_rho_max")
