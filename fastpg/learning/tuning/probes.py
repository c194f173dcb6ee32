"""When to spend a trial on learning from single steps, and how far to trust the result."""

import math

from fastpg.runtime.arrays import Array
from fastpg.runtime.state import Stateful

# A gradient's clarity is its gain over the gain that noise alone would seem to give. The fewer the
# parameters, the better whole trials do, and so the more of it is needed to compete with them.
_LEAST_CLARITY, _CLARITY_FOR_ONE = 2.0, 30.0
_CLARITY_PER_CREDIT = 8.0
_FEW_PARAMETERS = 5
_BACKOFF, _LONGEST_WAIT = 4, 32
_BEHIND = 1.0  # s.d.s by which whole trials must lead, besides the credit


class Probes(Stateful):
    """A probe runs `params` with action noise, and its steps move them along a policy gradient.

    Probes go on while that gradient is clear and whole trials find nothing better. Otherwise they
    become rare.
    """

    saved = ("params", "count", "wait", "patience", "streak", "evidence")

    def __init__(self, params: Array) -> None:
        self.params, self._size = params, len(params)
        self.count = self.streak = 0
        self.wait = self.patience = 1  # in other trials; the first measures the start as it is
        self.evidence = 0.0

    @property
    def credit(self) -> float:
        """How many s.d.s of whole trials' evidence the gradients so far are worth."""
        return math.log1p(self.evidence / _CLARITY_PER_CREDIT)

    def is_due(self) -> bool:
        return self.wait <= 0

    def pass_turn(self) -> None:
        self.wait -= 1

    def moved(self, params: Array, clarity: float) -> bool:
        """Take the result of a probe. Returns whether its gradient was clear."""
        surplus = clarity - max(_LEAST_CLARITY, _CLARITY_FOR_ONE / self._size)
        if self.count:  # a fit to one episode understates its noise
            self.evidence += max(surplus, 0)
        self.params, self.count, self.streak = params, self.count + 1, self.streak + 1
        if surplus < 0:
            self._back_off()
        elif self.streak > self.credit + self._size // _FEW_PARAMETERS:
            self.wait, self.streak = 1, 0
        return surplus >= 0

    def catch_up(self, rival: Array, lead: float) -> None:
        """Start the next probe from a rival that leads by this many s.d.s, if that is enough."""
        if lead > _BEHIND + self.credit:
            if self.evidence:  # which has now misled
                self._back_off()
            self.params, self.evidence = rival, 0.0

    def _back_off(self) -> None:
        longest = max(int(_LONGEST_WAIT * min(_FEW_PARAMETERS / self._size, 1) ** 3), 1)
        self.wait = self.patience = min(_BACKOFF * self.patience, longest)
        self.streak = 0
