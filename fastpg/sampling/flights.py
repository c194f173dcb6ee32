"""Episodes in flight that are stepped from Python, in any order, and the batches that they give.

A *lane* holds one open episode. A *stretch* is consecutive steps of one episode.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpg.data.batch import (
    METRIC,
    Batch,
    Counted,
    EndedEpisodes,
    Stretches,
    episodes_from_state,
    metrics_in,
)
from fastpg.data.metrics import Metrics
from fastpg.data.table import Table
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State
from fastpg.sampling.running import EPISODE_CAP

_IDLE_ROUNDS = 50  # a lane that sat out this many steps of each of the others holds nothing back
_TABLES = ("lanes", "asked", "steps", "ended")


class Outcome(NamedTuple):
    """What some lanes' actions led to, with a checked row for each."""

    rewards: Array
    reached: Array
    terminated: Array
    truncated: Array
    metrics: Metrics


class Flights:
    """Each episode has a number, which decides its noise and the order in which it is counted.

    `closed` is how many stretches among the waiting steps have reached an end.
    """

    def __init__(self) -> None:
        self._lanes, self._asked, self._steps, self._ended = Table(), Table(), Table(), Table()
        self.longest_episode = 0  # of those that ended
        self._clock = self.closed = 0  # the clock counts all the steps that were told

    def __len__(self) -> int:
        """How many steps are waiting."""
        return len(self._steps)

    def begin(self, lanes: Array, episodes: Array) -> None:
        for table in (self._lanes, self._asked):
            table.grow_to(int(lanes.max(initial=-1)) + 1)
        zeros = np.zeros(len(lanes), np.int64)
        fresh = {"time": zeros, "return": 0.0 * zeros, "told_at": zeros + self._clock}
        self._lanes.put(lanes, {"episode": episodes, "asked": zeros, **fresh})

    def ask(
        self,
        policy: Policy,
        lanes: Array,
        rows: Array,
        masks: Array,
        key: int,
        noise_hold: int = 1,
        greedy: bool = False,
    ) -> Array:
        """Clipped actions. What was sampled is kept until these lanes are told."""
        episodes, times, asked = (self._lanes[name][lanes] for name in ("episode", "time", "asked"))
        draws = (episodes << 28) + times // noise_hold - (asked << 52)  # asking again draws again
        clipped, actions, log_probs = policy.choose(
            rows, masks, greedy=greedy, streams=(key, draws)
        )
        taken = {"observations": rows, "actions": actions, "log_probs": log_probs}
        self._asked.put(lanes, taken | {"action_masks": masks} if masks.size else taken)
        self._lanes["asked"][lanes] = asked + 1
        return clipped

    def is_asked(self, lanes: Array) -> Array:
        return np.asarray(self._lanes["asked"][lanes] > 0)

    def tell(self, lanes: Array, outcome: Outcome, longest: int = 0) -> Array:
        """Returns which episodes ended. With `longest`, a stretch closes after that many steps."""
        now, ended = self._lanes.take(lanes), outcome.terminated | outcome.truncated
        metrics = {METRIC + name: values for name, values in outcome.metrics.items()}
        is_cut = ~ended & ((now["time"] + 1) % longest == 0) if longest else ended & False
        steps = {
            **self._asked.take(lanes),
            **metrics,
            "rewards": outcome.rewards,
            "return": now["return"] + outcome.rewards,
            "reached": outcome.reached,
            "terminated": outcome.terminated,
            "truncated": outcome.truncated | is_cut,
            "is_cut": is_cut,
            "episode": now["episode"],
            "time": now["time"],
            "clock": np.arange(self._clock, self._clock + len(lanes)),
        }
        self._steps.append(steps)
        self._clock += len(lanes)

        totals = {
            name: values + np.where(now["time"], now.get(name, np.nan), 0)
            for name, values in metrics.items()
        }
        totals |= {"time": now["time"] + 1, "return": steps["return"]}
        episodes = np.where(ended, -1, now["episode"])
        marks = {"episode": episodes, "asked": 0 * lanes, "told_at": steps["clock"]}
        self._lanes.put(lanes, totals | marks)
        if closing := int(np.count_nonzero(ended | is_cut)):
            self.closed += closing
            self.longest_episode = int(totals["time"][ended].max(initial=self.longest_episode))
            totals["episode"] = now["episode"]
            self._ended.append({name: column[ended] for name, column in totals.items()})
        return np.asarray(ended)

    def abandon(self, lanes: Array) -> None:
        """Their steps so far are kept, as if cut short. The episodes are never counted."""
        if len(self):
            order, _, lasts = self._stretches()
            steps, lasts = self._steps, order[lasts]
            lasts = lasts[np.isin(steps["episode"][lasts], self._lanes["episode"][lanes])]
            lasts = lasts[~(steps["terminated"] | steps["truncated"])[lasts]]
            steps["truncated"][lasts] = steps["is_cut"][lasts] = True
            self.closed += len(lasts)
        if len(lanes):
            self._lanes["episode"][lanes], self._lanes["asked"][lanes] = -1, 0

    def take_steps(self, policy: Policy, count: int) -> Stretches:
        """Stretches that hold at least `count` steps. Those that have waited longest go first."""
        order, firsts, lasts = self._stretches()
        oldest = np.argsort(self._steps["clock"][order[firsts]])
        enough = np.searchsorted(np.cumsum((lasts - firsts + 1)[oldest]), count) + 1
        steps, lengths = self._take(policy, order, lasts - firsts + 1, oldest[:enough])
        ends, is_open = np.cumsum(lengths) - 1, ~(steps["terminated"] | steps["truncated"])
        is_cut = steps["is_cut"][ends] | is_open[ends]
        steps["truncated"][ends] |= is_open[ends]
        final = policy.observation_format.present(steps["reached"][ends], lengths.shape)
        columns = {name: column[:, None] for name, column in steps.items()}
        return Stretches(
            columns["observations"],
            columns["actions"],
            columns["log_probs"],
            columns["rewards"],
            columns["terminated"],
            columns["truncated"],
            action_masks=columns.get("action_masks"),
            lengths=None,
            last_observations=final[-1:],
            find_ended=functools.partial(
                EndedEpisodes, ends, steps["return"][ends], steps["time"][ends] + 1, final
            ),
            metrics=metrics_in(columns),
            step_times=columns["time"],
            is_cut=is_cut,
            counted=self.counted(),
        )

    def take_episodes(
        self, policy: Policy, count: int, rank: Callable[[Array], Array] | None = None
    ) -> Batch:
        """The first closed stretches, as episodes, by when they closed or by `rank(numbers)`."""
        order, firsts, lasts = self._stretches()
        ends = order[lasts]
        closed = np.flatnonzero((self._steps["terminated"] | self._steps["truncated"])[ends])
        turns = rank(self._steps["episode"][ends]) if rank else self._steps["clock"][ends]
        closed = closed[np.argsort(turns[closed], kind="stable")]
        steps, lengths = self._take(policy, order, lasts - firsts + 1, closed[:count])
        ends = np.cumsum(lengths) - 1
        final = policy.observation_format.present(steps["reached"][ends], lengths.shape)
        returns = np.add.reduceat(steps["rewards"], ends + 1 - lengths)
        ending = {"lengths": lengths, "returns": returns, "final_observations": final}
        return episodes_from_state({"action_masks": None} | steps | ending)

    def counted(self) -> Counted:
        """Release the ended episodes that began before every open one, which are a fair sample."""
        if not len(self._ended):
            return Counted(np.zeros(0), np.zeros(0), {})
        lanes, ended = self._lanes, self._ended
        is_active = (lanes["episode"] >= 0) & (lanes["time"] <= EPISODE_CAP)
        is_active &= self._clock - lanes["told_at"] <= _IDLE_ROUNDS * len(lanes)
        is_held = ended["episode"] > lanes["episode"][is_active].min(initial=2**62)
        released = ended.take(np.flatnonzero(~is_held))
        ended.keep(np.flatnonzero(is_held))
        return Counted(released["return"], released["time"], metrics_in(released))

    def state(self) -> State:
        tables = map(Table.copied, (self._lanes, self._asked, self._steps, self._ended))
        return {
            "clock": self._clock,
            "longest": self.longest_episode,
            **dict(zip(_TABLES, tables, strict=True)),
        }

    def restore(self, state: State) -> None:
        self._lanes, self._asked, self._steps, self._ended = (Table(state[k]) for k in _TABLES)
        self._asked.grow_to(len(self._lanes))
        self._clock, self.longest_episode = int(state["clock"]), int(state["longest"])
        self._count_closed()

    def _stretches(self) -> tuple[Array, Array, Array]:
        """The order that puts each stretch's steps together, and its first and last place there."""
        steps = self._steps
        order = np.argsort(steps["episode"], kind="stable")
        is_last = (steps["terminated"] | steps["truncated"])[order]
        lasts = np.flatnonzero(is_last | (np.diff(steps["episode"][order], append=-1) != 0))
        return order, np.append(0, lasts[:-1] + 1), lasts

    def _take(
        self, policy: Policy, order: Array, lengths: Array, chosen: Array
    ) -> tuple[dict[str, Array], Array]:
        """Remove these stretches. Returns their steps as a batch holds them, and their lengths."""
        is_chosen = np.zeros(len(lengths), np.bool_)
        is_chosen[chosen] = True
        is_taken = np.repeat(is_chosen, lengths)
        steps = self._steps.take(order[is_taken])
        self._steps.keep(order[~is_taken])
        self._count_closed()
        for name in metrics_in(steps):
            if np.isnan(steps[METRIC + name]).any():  # some steps were told without it
                del steps[METRIC + name]
        leading = steps["rewards"].shape
        steps["observations"] = policy.observation_format.present(steps["observations"], leading)
        steps["actions"] = steps["actions"].reshape(leading + policy.action_format.shape)
        return steps, lengths[is_chosen]

    def _count_closed(self) -> None:
        steps = self._steps
        self.closed = len(steps) and int(np.count_nonzero(steps["terminated"] | steps["truncated"]))
