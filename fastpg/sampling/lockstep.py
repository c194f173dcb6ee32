"""Batches from environments that can only be stepped all together.

Some of their steps are fillers, which only start the next episode, and no member can pause once it
has given enough. So each one's real steps go into a queue, and batches are cut from the queues.
What is left over serves the next batch only if the same policy, unchanged, is to collect it.
"""

import functools
from collections.abc import Callable

import numpy as np

from fastpg.data.batch import (
    PER_STEP,
    Batch,
    EndedEpisodes,
    episodes_from_state,
    metric_arrays,
    metrics_in,
)
from fastpg.runtime.arrays import Array
from fastpg.sampling.running import EPISODE_CAP, endless_episode

Steps = dict[str, Array]
Source = Callable[[int], tuple[Batch, Array]]  # that many more steps, and which were fillers


class Queues:
    """One queue of real steps for each member of a vector environment: a lane."""

    def __init__(self, count: int, mask_size: int, sampler: object) -> None:
        self.sampler = sampler  # stands for whatever chose the queued actions
        self._parts: list[list[Steps]] = [[] for _ in range(count)]
        self._steps, self._episodes = np.zeros((2, count), np.int64)
        self._mask_size, self._masked = mask_size, False

    def steps(self, source: Source, steps: int) -> Batch:
        while self._steps.min() < steps:
            self._fill(*source(steps - int(self._steps.min())))
        lanes = [self._take(lane, steps) for lane in range(len(self._parts))]
        data = {name: np.stack([lane[name] for lane in lanes], axis=1) for name in lanes[0]}
        ended = data["terminated"] | data["truncated"]
        return Batch(
            **{name: data[name] for name in PER_STEP},
            action_masks=data["action_masks"] if self._masked else None,
            lengths=None,
            last_observations=data["next_observations"][-1],
            find_ended=functools.partial(EndedEpisodes, np.flatnonzero(ended), **_endings(data)),
            first_times=data["times"][0],
            metrics=metrics_in(data),
        )

    def episodes(self, source: Source, episodes: int, name: str, *, capped: bool) -> Batch:
        """An equal share from each environment: the first to finish would be the shortest."""
        shares = np.bincount(np.arange(episodes) % len(self._parts), minlength=len(self._parts))
        while (short := self._episodes < shares).any():
            batch, fillers = source(
                int(max((shares - self._episodes).max(), self._steps.min() // 16))
            )
            self._fill(batch, fillers)
            if capped and batch.times[-1, short].max() >= EPISODE_CAP:
                raise endless_episode(name)
        lanes = [self._take_episodes(*each) for each in enumerate(shares.tolist()) if each[1]]
        data = {name: np.concatenate([lane[name] for lane in lanes]) for name in lanes[0]}
        masks = data["action_masks"] if self._masked else None
        return episodes_from_state({**data, **_endings(data), "action_masks": masks})

    def _fill(self, batch: Batch, fillers: Array) -> None:
        data = {name: getattr(batch, name) for name in (*PER_STEP, "next_observations", "times")}
        data |= metric_arrays(batch)
        data["returns"] = np.zeros(fillers.shape)
        data["returns"].flat[batch.ended.rows] = batch.episode_returns
        self._masked |= batch.action_masks is not None
        allowed = np.ones((*fillers.shape, self._mask_size), np.bool_)
        data["action_masks"] = allowed if batch.action_masks is None else batch.action_masks
        for lane, parts in enumerate(self._parts):
            parts.append({name: array[~fillers[:, lane], lane] for name, array in data.items()})
        self._steps += (~fillers).sum(axis=0)
        self._episodes += ((batch.terminated | batch.truncated) & ~fillers).sum(axis=0)

    def _take_episodes(self, lane: int, count: int) -> Steps:
        steps = self._take(lane, self._steps[lane])
        stop = np.flatnonzero(steps["terminated"] | steps["truncated"])[count - 1] + 1
        return {name: array[:stop] for name, array in steps.items()}

    def _take(self, lane: int, count: int) -> Steps:
        parts = self._parts[lane]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._parts[lane] = [{name: array[count:] for name, array in joined.items()}]
        self._steps[lane] -= count
        return {name: array[:count] for name, array in joined.items()}


def _endings(steps: Steps) -> Steps:
    ended = steps["terminated"] | steps["truncated"]
    return {
        "returns": steps["returns"][ended],
        "lengths": steps["times"][ended] + 1,
        "final_observations": steps["next_observations"][ended],
    }
