"""Batches from environments that can only be stepped all together.

Some of their steps are fillers, and none can pause once it has given enough. So each one's real
steps go into a queue, and batches are cut from the queues. What is left over serves the next batch
only if the same policy, unchanged, is to collect it.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.data.batch import Batch, EndedEpisodes, episodes_from_state
from fastpg.runtime.arrays import Array
from fastpg.sampling.running import EPISODE_CAP, endless_episode

Steps = dict[str, Array]
Source = Callable[[int], tuple[Batch, Array]]  # that many more steps, and which were fillers

_RECORDED = ("observations", "actions", "log_probs", "rewards", "terminated", "truncated")


class Queues:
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
        final = (data["returns"][ended], data["times"][ended] + 1, data["next_observations"][ended])
        fields: Any = [data[name] for name in _RECORDED]
        fields += [
            data["action_masks"] if self._masked else None,
            None,
            data["next_observations"][-1],
        ]
        fields += [
            functools.partial(EndedEpisodes, np.flatnonzero(ended), *final),
            data["times"][0],
        ]
        return Batch(*fields)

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
        lanes = [self._take(lane, self._steps[lane]) for lane in np.flatnonzero(shares)]
        stops = [
            np.flatnonzero(lane["terminated"] | lane["truncated"])[share - 1] + 1
            for lane, share in zip(lanes, shares, strict=False)
        ]
        data: Any = {
            key: np.concatenate([lane[key][:stop] for lane, stop in zip(lanes, stops, strict=True)])
            for key in lanes[0]
        }
        ended = data["terminated"] | data["truncated"]
        data |= {"lengths": data["times"][ended] + 1, "returns": data["returns"][ended]}
        data["final_observations"] = data["next_observations"][ended]
        return episodes_from_state(data if self._masked else data | {"action_masks": None})

    def _fill(self, batch: Batch, fillers: Array) -> None:
        data = {name: getattr(batch, name) for name in (*_RECORDED, "next_observations", "times")}
        data["returns"] = np.zeros(fillers.shape)
        data["returns"].flat[batch.ended.rows] = batch.episode_returns
        self._masked |= batch.action_masks is not None
        allowed = np.ones((*fillers.shape, self._mask_size), np.bool_)
        data["action_masks"] = allowed if batch.action_masks is None else batch.action_masks
        for lane, parts in enumerate(self._parts):
            parts.append({name: array[~fillers[:, lane], lane] for name, array in data.items()})
        self._steps += (~fillers).sum(axis=0)
        self._episodes += ((batch.terminated | batch.truncated) & ~fillers).sum(axis=0)

    def _take(self, lane: Any, count: Any) -> Steps:
        parts = self._parts[lane]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        self._parts[lane] = [{name: array[count:] for name, array in joined.items()}]
        self._steps[lane] -= count
        return {name: array[:count] for name, array in joined.items()}
