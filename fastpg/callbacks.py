"""Ready-made callbacks for `learn`."""

import math
from typing import Any

from fastpg.runtime.checks import real_number, whole_number


class EarlyStopping:
    """Stops once the mean training return of the last `episodes` episodes reaches `target`, or
    has not set a record for `patience` episodes.
    """

    def __init__(
        self, target: float = math.inf, *, episodes: int = 100, patience: int | None = None
    ) -> None:
        self._target, self._episodes = (
            real_number("target", target),
            whole_number("episodes", episodes),
        )
        self._patience = math.inf if patience is None else whole_number("patience", patience)
        self._record, self._record_at = -math.inf, 0

    def __call__(self, agent: Any) -> bool:
        score = agent.history.recent_return(self._episodes)
        if math.isnan(score):
            return False
        if score > self._record:
            self._record, self._record_at = score, agent.episodes
        return bool(score >= self._target or agent.episodes - self._record_at >= self._patience)
