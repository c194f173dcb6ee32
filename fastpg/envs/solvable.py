"""Environments in which a policy can be evaluated exactly."""

import abc
from typing import Any

from fastpg.runtime.arrays import Array


class Solvable(abc.ABC):
    """`times` count the steps since each episode began."""

    def can_solve(self, policy: Any) -> bool:
        return True

    @abc.abstractmethod
    def values(self, policy: Any, gamma: float, observations: Array, times: Array) -> Array:
        """v(s)."""

    @abc.abstractmethod
    def q_values(
        self, policy: Any, gamma: float, observations: Array, actions: Array, times: Array
    ) -> Array:
        """q(s, a)."""

    @abc.abstractmethod
    def expected_return(self, policy: Any, gamma: float = 1.0) -> float:
        """The mean of an episode's discounted rewards."""
