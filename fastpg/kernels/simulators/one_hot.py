"""Turns the numbers that a simulator observes into the row that Gymnasium would flatten them to."""

from collections.abc import Callable

import numpy as np

from fastpg.compiler.simd.decorators import jit
from fastpg.compiler.simd.values import Pointer


class NotInSpace(ValueError):
    """A simulator observed something that its space does not hold."""


class OneHot:
    """Encodes the `size` numbers of an observation in a `space` that has parts."""

    def __init__(self, choices: list[range], space: str) -> None:
        self._choices, self.size = choices, len(choices)
        self._complaint = f"the observation is not in {space}; write one number per choice"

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
