"""Turns the numbers that a simulator observes into the row that Gymnasium would flatten them to."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from fastpg.compiler.simd.decorators import jit
from fastpg.compiler.simd.values import Pointer


class NotInSpace(ValueError):
    """A simulator observed something that its space does not hold."""


def _choices(space: spaces.Space[Any]) -> list[range]:
    """For each number of an observation, the values it can take, or none if it is not discrete."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.values() if isinstance(space, spaces.Dict) else space
        return [choices for part in parts for choices in _choices(part)]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        pairs = zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [range(start, start + count) for start, count in pairs]
    return [range(0)] * spaces.flatdim(space)


class OneHot:
    """Encodes the `size` numbers of an observation in a space that has parts."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._choices = _choices(space)
        self._complaint = f"the observation is not in {space}; write one number per choice"
        self.size = len(self._choices)

    def encoder(self) -> Callable[[Pointer[float], Pointer[float]], None]:
        starts = np.array([choices.start for choices in self._choices])
        counts = np.array([len(choices) for choices in self._choices])
        size, complaint = self.size, self._complaint

        def encode(row: Pointer[float], numbers: Pointer[float]) -> None:
            column = 0
            for index in range(size):
                if not counts[index]:
                    row[column] = numbers[index]
                matches = 0
                for choice in range(counts[index]):
                    is_chosen = numbers[index] == starts[index] + choice
                    row[column + choice] = is_chosen
                    matches += is_chosen
                if counts[index] and not matches:
                    raise NotInSpace(complaint)
                column += max(counts[index], 1)

        return jit(encode, forceinline=True)
