"""Tabular MDPs, compiled and exactly solvable."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.solvable import EvaluablePolicy, Solvable
from fastpg.runtime.arrays import Array, ArrayLike, finite_array
from fastpg.runtime.checks import require_memory


class TabularMDP(BuiltInEnv, Solvable):
    """`outcomes[s, a]` has four rows: probabilities, next states, rewards and terminations."""

    def __init__(self, name: str, outcomes: Array, initial: Array, max_steps: int | None) -> None:
        states, actions, _, count = outcomes.shape
        self._chances = _distributions("each state and action's transitions", outcomes[:, :, 0])
        self._initial = _distributions("initial", initial)
        self._next = outcomes[:, :, 1].astype(np.int64)
        self._rewards = (self._chances * outcomes[:, :, 2]).sum(-1)
        self._onward = self._chances * (outcomes[:, :, 3] == 0)
        table = np.concatenate([_cumulative(self._chances)[:, :, None], outcomes[:, :, 1:]], 2)
        parts = [np.array([states, actions, count]), _cumulative(self._initial), table]
        spaces = Discrete(states), Discrete(actions)
        super().__init__(name, "tabular", *spaces, 1, np.concatenate(parts, axis=None), max_steps)
        self.never_ends = not (self.max_steps or (self._chances * outcomes[:, :, 3]).any())

    def check_states(self, states: Array) -> None:
        self.observation_format.rows(states[:, 0])

    def values(
        self, policy: EvaluablePolicy, gamma: float, observations: Array, times: Array
    ) -> Array:
        return self._values(self._probabilities(policy), gamma)[observations]

    def q_values(
        self,
        policy: EvaluablePolicy,
        gamma: float,
        observations: Array,
        actions: Array,
        times: Array,
    ) -> Array:
        q_values = self._backup(self._values(self._probabilities(policy), gamma), gamma)
        return q_values[observations, actions]

    def expected_return(self, policy: EvaluablePolicy, gamma: float = 1.0) -> float:
        probabilities = self._probabilities(policy)
        values = (
            np.zeros(len(probabilities)) if self.max_steps else self._values(probabilities, gamma)
        )
        for _ in range(self.max_steps or 0):
            values = (probabilities * self._backup(values, gamma)).sum(1)
        return float(self._initial @ values)

    def _probabilities(self, policy: EvaluablePolicy) -> Array:
        return np.asarray(np.exp(policy.log_prob(*np.indices(self._rewards.shape))))

    def _backup(self, values: Array, gamma: float) -> Array:
        return np.asarray(self._rewards + gamma * (self._onward * values[self._next]).sum(-1))

    def _values(self, probabilities: Array, gamma: float) -> Array:
        """Solves the Bellman equation. A time limit only truncates, so it plays no part."""
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        size = len(probabilities)
        places = np.indices(self._next.shape)[0].ravel(), self._next.ravel()
        weights = (probabilities[..., None] * self._onward).ravel()
        moves = sparse.csc_array((weights, places), (size, size))
        system = sparse.eye_array(size, format="csc") * (1 + 1e-15) - gamma * moves
        rewards = (probabilities * self._rewards).sum(1)
        values = np.atleast_1d(spsolve(system, rewards))
        if not np.abs(values).max() <= 1e11 * np.abs(rewards).max():
            raise ValueError(f"some episodes of {self.name} never end, so gamma must be below 1")
        return np.asarray(values)


def _distributions(name: str, chances: Array) -> Array:
    totals = chances.sum(-1, keepdims=True)
    if (chances < 0).any() or not np.allclose(totals, 1, rtol=0, atol=1e-5):
        raise ValueError(f"{name} must be probabilities that add up to 1")
    return np.asarray(chances / totals)


def _cumulative(chances: Array) -> Array:
    """It ends at exactly 1, so no draw falls on a trailing impossible outcome."""
    sums = chances.cumsum(-1)
    return np.asarray(sums / sums[..., -1:])


def from_arrays(
    max_steps: int | None = None,
    *,
    transitions: ArrayLike | None = None,
    rewards: ArrayLike | None = None,
    initial: ArrayLike | None = None,
    terminal: ArrayLike | None = None,
) -> TabularMDP:
    """`transitions` is [S, A, S] and `rewards` is [S, A] or [S, A, S].

    `initial` is a distribution, by default all on state 0. `terminal` flags the states whose entry
    ends an episode; with none, the task is continuing.
    """
    if transitions is None or rewards is None:
        raise ValueError("TabularMDP needs transitions [S, A, S] and rewards [S, A] or [S, A, S]")
    chances, paid = finite_array("transitions", transitions), finite_array("rewards", rewards)
    shape = chances.shape
    if len(shape) != 3 or shape[0] != shape[2] or paid.shape not in (shape, shape[:2]):
        raise ValueError(
            "transitions must be [S, A, S] and rewards [S, A] or [S, A, S], "
            f"not {shape} and {paid.shape}"
        )
    states = shape[:1]
    start = np.eye(1, *states)[0] if initial is None else finite_array("initial", initial, states)
    ends = np.zeros(states) if terminal is None else finite_array("terminal", terminal, states)
    if not np.isin(ends, (0, 1)).all():
        raise ValueError("terminal must hold one flag, 0 or 1, per state")
    unused = (ends[:, None] == 1) & ~chances.any(-1)  # people leave terminal states' rows empty
    chances[unused, np.nonzero(unused)[0]] = 1

    count = int(np.count_nonzero(chances, axis=-1).max(initial=1))
    require_memory("the MDP's table", 100 * shape[0] * shape[1] * count)
    following = np.argsort(chances == 0, axis=-1, kind="stable")[..., :count]
    paid = np.broadcast_to(paid.reshape(*shape[:2], -1), shape)
    chances, paid = (np.take_along_axis(array, following, -1) for array in (chances, paid))
    outcomes = np.stack([chances, following, paid, ends[following]], 2)
    return TabularMDP("TabularMDP", outcomes, start, max_steps)


def from_gymnasium(env_id: str, **params: Any) -> TabularMDP:
    """Compile the transition table of one of Gymnasium's toy-text environments."""
    max_steps = params.pop("max_steps", gymnasium.spec(env_id).max_episode_steps)
    env: Any = gymnasium.make(env_id, **params).unwrapped
    count = max(len(row) for actions in env.P.values() for row in actions.values())
    outcomes = np.zeros((env.observation_space.n, env.action_space.n, 4, count))
    for state, action in np.ndindex(outcomes.shape[:2]):
        row = np.array(env.P[state][action], np.float64)
        outcomes[state, action, :, : len(row)] = row.T
    return TabularMDP(env_id, outcomes, env.initial_state_distrib, max_steps)


def frozen_lake(env_id: str) -> Callable[..., TabularMDP]:
    def build(
        max_steps: int | None = gymnasium.spec(env_id).max_episode_steps,
        *,
        desc: ArrayLike | None = None,
        map_name: str | None = gymnasium.spec(env_id).kwargs["map_name"],
        is_slippery: bool = True,
    ) -> TabularMDP:
        params = {"desc": desc, "map_name": map_name, "is_slippery": is_slippery}
        return from_gymnasium(env_id, max_steps=max_steps, **params)

    return build


def cliff_walking(max_steps: int | None = None, *, is_slippery: bool = False) -> TabularMDP:
    return from_gymnasium("CliffWalking-v1", max_steps=max_steps, is_slippery=is_slippery)
