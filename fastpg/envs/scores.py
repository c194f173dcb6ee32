"""Episodes' true returns, from a recorder beneath the wrappers that change rewards."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol


class Wrapped(Protocol):
    """An environment whose wrappers' attributes can be read, in this process or another."""

    def has_wrapper_attr(self, name: str) -> bool: ...

    def get_wrapper_attr(self, name: str) -> Any: ...


class Score(NamedTuple):
    """What a recorder counted over `steps` of its own, which frame skipping makes more numerous."""

    total: float
    steps: float = math.inf
    began_with_episode: bool = True

    def covers(self, length: int) -> bool:
        """Whether it is the return of the episode that has just ended after `length` steps."""
        fits = self.steps == length or (self.began_with_episode and self.steps > length)
        return fits and math.isfinite(self.total)


_NOTHING = Score(0.0, 0)


class Scorekeeper:
    """Scores the episodes of one environment.

    They need not be the recorder's: an outer wrapper may end one at each lost life, or at a time
    limit. So each is given what the recorder counted between its beginning and its end.
    """

    def __init__(self, env: Wrapped | None) -> None:
        self._env = env
        self._has_statistics = _has(env, "episode_returns", "episode_lengths", "return_queue")
        self._has_monitor = _has(env, "rewards", "episode_times", "needs_reset")
        self._start: Score | None = _NOTHING  # None if there is no telling
        self._previous_was_recorded: bool | None = None  # None unless it ran to its end

    def begin(self) -> None:
        if self._previous_was_recorded:
            self._start = _NOTHING
        else:
            presumed = _NOTHING if self._previous_was_recorded is None else None
            self._start = self._running_count() or presumed
        self._previous_was_recorded = None

    def end(self, record: object) -> Score | None:
        """The score of the episode whose last step had this `info["episode"]`, if it is known."""
        count = _parsed(record)
        self._previous_was_recorded = count is not None
        count = count or self._running_count()
        if count is None:
            return None
        if self._start is None:
            return count._replace(began_with_episode=False)
        return Score(count.total - self._start.total, count.steps - self._start.steps)

    def _running_count(self) -> Score | None:
        """Gymnasium's `RecordEpisodeStatistics` and SB3's `Monitor` can be read in mid-episode."""
        if self._env is None or not (self._has_statistics or self._has_monitor):
            return None
        read = self._env.get_wrapper_attr
        if self._has_statistics:
            return Score(_number(read("episode_returns")), read("episode_lengths"))
        return Score(sum(rewards := read("rewards")), len(rewards))


def _has(env: Wrapped | None, *names: str) -> bool:
    return env is not None and all(map(env.has_wrapper_attr, names))


def _parsed(record: object) -> Score | None:
    if not isinstance(record, Mapping) or record.get("r") is None:
        return None
    return Score(_number(record["r"]), _number(record.get("l") or math.inf))


def _number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)
