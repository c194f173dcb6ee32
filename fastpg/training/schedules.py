"""Options that change as training goes on."""

import dataclasses
from collections.abc import Callable

from fastpg.runtime.checks import finite_number, whole_number

type Schedule = Callable[[int], float]  # from an agent's steps so far to the option's value


@dataclasses.dataclass(frozen=True)
class Linear:
    """A schedule that goes in a straight line from `start` to `end`, and then stays there.

    Parameters
    ----------
    start, end : float
    steps : int
        The value of `agent.steps` at which it reaches `end`.

    Examples
    --------
    >>> agent = fastpg.PPO("CartPole-v1", learning_rate=fastpg.Linear(1e-3, 0, steps=8192))
    >>> _ = agent.learn(steps=4096)
    >>> agent.learning_rate
    0.0005
    """

    start: float
    end: float
    steps: int

    def __post_init__(self) -> None:
        checks = {"start": finite_number, "end": finite_number, "steps": whole_number}
        for name, check in checks.items():
            object.__setattr__(self, name, check(name, getattr(self, name)))

    def __call__(self, steps: int) -> float:
        if steps >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * (steps / self.steps)
