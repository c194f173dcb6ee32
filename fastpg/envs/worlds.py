"""Copies of a simulator that each hold several agents, stepped from Python a whole array at a time.

Arrays have the leading shape [worlds, seats]. A seat is the place of one agent.
"""

import abc
import contextlib
from typing import NamedTuple

import numpy as np

from fastpg.data.metrics import Metrics
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State


class Results(NamedTuple):
    """Of one step of some worlds. Only the entries of agents that were present mean anything."""

    rewards: Array
    terminated: Array
    truncated: Array
    metrics: Metrics


class Worlds(abc.ABC):
    """After a step, `observations` are those reached, also by the agents that left with it.

    A world's episode is over once nobody is `present`.
    """

    def __init__(self, shape: tuple[int, int], observation_size: int, mask_size: int) -> None:
        self.observations = np.zeros((*shape, observation_size), np.float32)
        self.masks = np.ones((*shape, mask_size), np.bool_)
        self.present, self.gave_masks = np.zeros(shape, np.bool_), bool(mask_size)

    @abc.abstractmethod
    def reset(self, worlds: Array, seeds: Array) -> None:
        """Start an episode in each."""

    @abc.abstractmethod
    def step(self, worlds: Array, actions: Array) -> Results:
        """`actions` and the results have a row for each of these worlds."""

    def can_continue(self) -> bool:
        """Whether the open episodes are as they were left."""
        return True

    def running(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def state(self) -> State:
        """All that there is to the open episodes, if the simulator is resumable."""
        return {name: getattr(self, name).copy() for name in ("observations", "masks", "present")}

    def restore(self, state: State) -> None:
        for name in ("observations", "masks", "present"):
            getattr(self, name)[...] = state[name]

    def close(self) -> None:  # noqa: B027
        """Release whatever was created."""
