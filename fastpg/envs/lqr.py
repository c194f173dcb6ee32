"""The linear-quadratic regulator, whose exact solution makes it a yardstick."""

import numpy as np
from gymnasium.spaces import Box

from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.solvable import EvaluablePolicy, Solvable
from fastpg.records import MAX_LQR_SIZE
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array, ArrayLike, finite_array
from fastpg.runtime.checks import non_negative, whole_number

_LQR4_A = ((0.9, 0.2, 0, 0), (0, 0.9, 0.2, 0), (0, 0, 0.9, 0.2), (0.1, 0, 0, 0.9))
_LQR4_B = ((0, 0), (0.5, 0), (0, 0), (0, 0.5))


def _cost_matrix(name: str, value: ArrayLike | float, size: int) -> Array:
    matrix = finite_array(name, value)
    matrix = finite_array(name, matrix if matrix.ndim else matrix * np.eye(size), (size, size))
    return np.asarray((matrix + matrix.T) / 2)


def _quadratic(terms: Array, states: Array, times: Array) -> Array:
    """z'M[t]z for z = (state, 1)."""
    z, result = np.append(states, np.ones((*times.shape, 1)), -1), np.zeros(times.shape)
    for time in np.unique(times):
        now = times == time
        result[now] = (z[now] @ terms[time] * z[now]).sum(-1)
    return result


class LQR(BuiltInEnv, Solvable):
    """x' = Ax + Bu + noise, at a cost of x'Qx + u'Ru a step and x'Px after `horizon` steps.

    A number for Q, R or P stands for that multiple of the identity. P defaults to the solution of
    the Riccati equation, which makes the constant `optimal_gain` exactly optimal. `shift` is
    added to every reward.
    """

    def __init__(
        self,
        max_steps: int | None = None,
        *,
        A: ArrayLike | float = _LQR4_A,
        B: ArrayLike | float = _LQR4_B,
        Q: ArrayLike | float = 1.0,
        R: ArrayLike | float = 0.1,
        P: ArrayLike | float | None = None,
        horizon: int = 20,
        initial_std: float = 1.0,
        noise_std: float = 0.05,
        shift: float = 0.0,
    ) -> None:
        self.A, self.B = np.atleast_2d(finite_array("A", A), finite_array("B", B))
        n, m = len(self.A), self.B.shape[-1]
        if self.A.shape != (n, n) or self.B.shape != (n, m):
            raise ValueError(f"A must be (n, n) and B (n, m), not {self.A.shape}, {self.B.shape}")
        whole_number("the size of the state and of the action", max(n, m), most=MAX_LQR_SIZE)
        self.Q, self.R = _cost_matrix("Q", Q, n), _cost_matrix("R", R, m)
        self.P = self._riccati() if P is None else _cost_matrix("P", P, n)
        self.horizon = whole_number("horizon", horizon)
        self.initial_std = non_negative("initial_std", initial_std)
        self.noise_std = non_negative("noise_std", noise_std)
        self.shift = float(finite_array("shift", shift, ()))

        matrices = (self.A, self.B, self.Q, self.R, self.P)
        scalars = (self.horizon, self.initial_std, self.noise_std, self.shift)
        params = np.concatenate([scalars, *matrices], axis=None)
        for matrix in matrices:
            matrix.flags.writeable = False
        spaces = Box(-np.inf, np.inf, (n,)), Box(-np.inf, np.inf, (m,))
        super().__init__("LQR", "lqr", *spaces, n + 1, params, max_steps)
        self.step_seconds += 2e-10 * params.size

    @property
    def has_time_limit(self) -> bool:
        return True

    def _riccati(self) -> Array:
        from scipy.linalg import solve_discrete_are

        try:
            return np.asarray(solve_discrete_are(self.A, self.B, self.Q, self.R))
        except np.linalg.LinAlgError:
            raise ValueError("no gain stabilises this A and B; give the final cost P") from None

    @property
    def optimal_gain(self) -> Array:
        """The K in u = Kx that is optimal with the default P."""
        pushed = self.B.T @ self._riccati()
        return -blas.solve(self.R + pushed @ self.B, pushed @ self.A)

    def _value_terms(self, policy: EvaluablePolicy, gamma: float) -> Array:
        """Matrices M with v(x, t) = z'M[t]z for z = (x, 1), under a linear Gaussian policy."""
        if not (self.can_solve(policy) and hasattr(policy, "std")):
            raise ValueError("only a linear GaussianPolicy can be evaluated exactly on an LQR")
        n = len(self.A)
        law, variance = (
            np.column_stack([policy.weights, policy.bias]),
            np.diag(policy.std**2),
        )
        motion, cost = np.eye(n + 1), law.T @ self.R @ law
        motion[:n] = self.A @ np.eye(n, n + 1) + self.B @ law
        cost[:n, :n] += self.Q
        cost[n, n] += np.trace(self.R @ variance) - self.shift
        spread = self.B @ variance @ self.B.T + self.noise_std**2 * np.eye(n)

        terms = np.zeros((self.horizon + 1, n + 1, n + 1))
        future = np.zeros((n + 1, n + 1))
        future[:n, :n] = -self.P  # part of the last reward, so it is not discounted
        for t in reversed(range(self.horizon)):
            terms[t] = motion.T @ future @ motion - cost
            terms[t, n, n] += np.trace(future[:n, :n] @ spread)
            future = gamma * terms[t]
        return terms

    def can_solve(self, policy: EvaluablePolicy) -> bool:
        return bool(policy.is_linear)

    def values(
        self, policy: EvaluablePolicy, gamma: float, observations: Array, times: Array
    ) -> Array:
        return _quadratic(self._value_terms(policy, gamma), observations, times)

    def q_values(
        self,
        policy: EvaluablePolicy,
        gamma: float,
        observations: Array,
        actions: Array,
        times: Array,
    ) -> Array:
        futures = gamma * self._value_terms(policy, gamma)[1:]
        futures[-1, :-1, :-1] = -self.P
        futures[:, -1, -1] += self.noise_std**2 * np.trace(futures[:, :-1, :-1], axis1=1, axis2=2)
        cost = (observations @ self.Q * observations).sum(-1) + (actions @ self.R * actions).sum(-1)
        mean = observations @ self.A.T + actions @ self.B.T
        return np.asarray(self.shift - cost + _quadratic(futures, mean, times))

    def expected_return(self, policy: EvaluablePolicy, gamma: float = 1.0) -> float:
        if (self.max_steps or self.horizon) < self.horizon:
            raise ValueError("the exact return needs max_steps to be no less than the horizon")
        start = self._value_terms(policy, gamma)[0]
        return float(self.initial_std**2 * np.trace(start[:-1, :-1]) + start[-1, -1])


def moving_particle(max_steps: int | None = None, *, shift: float = 0.0, horizon: int = 20) -> LQR:
    """A particle on a line, moved by a fifth of the action. It is paid `shift` - x^2 a step."""
    env = LQR(max_steps, A=1, B=0.2, Q=1, R=0, P=0, horizon=horizon, shift=shift)
    env.name = "MovingParticle"
    return env
