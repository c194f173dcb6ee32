"""A callback that ends training once more would be wasted."""

import math

from fastpg.runtime.checks import real_number, whole_number
from fastpg.sampling.running import CONTINUING_STEPS
from fastpg.training.algorithm import Algorithm


class EarlyStopping:
    """Stops training once the mean training return is good enough, or no longer improves.

    On a task that never ends, it goes by the reward per step, and 1,000 steps count as an episode.
    A score does not count while a metric is over its limit.

    Parameters
    ----------
    target : float
        Stop when the mean return reaches this.
    episodes : int
        How many of the latest episodes to average.
    patience : int, optional
        Stop after this many episodes in which the mean has set no record.

    Examples
    --------
    >>> agent = fastpg.PPO("CartPole-v1", seed=0)
    >>> _ = agent.learn(steps=10**6, callback=fastpg.EarlyStopping(475, episodes=20))
    >>> agent.steps < 10**5
    True
    """

    def __init__(
        self, target: float = math.inf, *, episodes: int = 100, patience: int | None = None
    ) -> None:
        self._target = real_number("target", target)
        self._episodes = whole_number("episodes", episodes)
        self._patience = math.inf if patience is None else whole_number("patience", patience)
        self._record, self._record_at = -math.inf, 0

    def __call__(self, agent: Algorithm) -> bool:
        history, endless = agent.history, agent.never_ends
        if endless:
            score = history.recent_reward(self._episodes * CONTINUING_STEPS)
        else:
            score = history.recent_return(self._episodes)
        if math.isnan(score) or any(each.is_over for each in agent.multipliers.values()):
            return False
        # A target that every step's reward beats is meant for episodes that have yet to end.
        if endless and self._target < min(history.reward_per_step.min(), 0):
            return False
        counted = agent.steps // CONTINUING_STEPS if endless else int(history.last("counted"))
        if score > self._record or counted < self._record_at:  # the latter is a new agent
            self._record, self._record_at = score, counted
        return score >= self._target or counted - self._record_at >= self._patience
