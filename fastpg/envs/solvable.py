"""Environments in which a policy can be evaluated exactly."""

import abc
from typing import Protocol

from fastpg.runtime.arrays import Array


class EvaluablePolicy(Protocol):
    """What exact evaluation needs of a `Policy`."""

    @property
    def is_linear(self) -> bool: ...
    @property
    def weights(self) -> Array: ...
    @property
    def bias(self) -> Array: ...
    def log_prob(self, observations: Array, actions: Array, /) -> Array: ...


class Solvable(abc.ABC):
    """`times` count the steps since each episode began."""

    def can_solve(self, policy: EvaluablePolicy) -> bool:
        return True

    @abc.abstractmethod
    def values(
        self, policy: EvaluablePolicy, gamma: float, observations: Array, times: Array
    ) -> Array:
        """v(s)."""

    @abc.abstractmethod
    def q_values(
        self,
        policy: EvaluablePolicy,
        gamma: float,
        observations: Array,
        actions: Array,
        times: Array,
    ) -> Array:
        """q(s, a)."""

    @abc.abstractmethod
    def expected_return(self, policy: EvaluablePolicy, gamma: float = 1.0) -> float:
        """The mean of an episode's discounted rewards."""
