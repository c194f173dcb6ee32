"""The loop that drives an algorithm: collect, update or undo, record, save."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from fastpg.data.batch import Batch, Counted, join_episodes
from fastpg.learning.limits import Multiplier, charged
from fastpg.learning.moves import DivergenceError
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.files import PathLike
from fastpg.training.algorithm import Algorithm, Report
from fastpg.training.autosave import Autosave
from fastpg.training.history import column_for
from fastpg.training.hosting import ready_batches
from fastpg.training.progress import progress_bar

_COUNTED_BY_THE_LOOP = frozenset({"steps", "episodes", "counted", "returns", "time"})


class Budget(NamedTuple):
    unit: str  # "steps" or "episodes"
    amount: int

    @classmethod
    def of(cls, episodes: int | None, steps: int | None, *, least: int = 0) -> Self:
        if (episodes is None) == (steps is None):
            raise ValueError("give either episodes or steps")
        unit, amount = ("steps", steps) if episodes is None else ("episodes", episodes)
        return cls(unit, whole_number(unit, amount, least=least))


class Loop[A: Algorithm]:
    """Lasts for one call of `learn` or `tell`. All that outlives the call is kept by the agent."""

    def __init__(
        self, agent: A, save_to: PathLike | None = None, save_every: int | None = None
    ) -> None:
        self._agent, self.autosave = agent, Autosave(agent, save_to, save_every)
        self._changing = threading.Lock()  # held while the agent is not fit to be saved
        self._began = time.perf_counter()

    def learn(
        self, budget: Budget, callbacks: Sequence[Callable[[A], object]], progress: bool | None
    ) -> None:
        agent = self._agent
        start, spent = getattr(agent, budget.unit), 0
        callbacks = sorted(callbacks, key=lambda callback: not hasattr(callback, "runs_first"))
        with self.autosave, progress_bar(budget.amount, budget.unit[:-1], progress) as advance:
            while spent < budget.amount:
                self._run_one_batch(budget.amount - spent if budget.unit == "episodes" else None)
                self.autosave.save_if_due()
                spent = getattr(agent, budget.unit) - start
                advance(spent, agent.history.last("returns"))
                answers = [callback(agent) for callback in callbacks]
                if any(answer is True or answer is np.True_ for answer in answers):
                    break

    def absorb(self, batch: Batch) -> None:
        """Count a batch, and learn from it if it completes a quota. An error changes nothing.

        After Ctrl-C, whole episodes are kept, and their update is made before the next batch.
        """
        whole = batch.lengths is not None
        waiting = [*self._agent.waiting, batch] if whole else [batch]
        with self._changing:
            if whole and self._episodes_wanted(waiting):
                return self._record(batch, waiting, {})
            try:
                report = self._update_or_undo(join_episodes(waiting))
            except KeyboardInterrupt:
                if whole:
                    self._record(batch, waiting, {})
                raise
            self._record(batch, [], report)

    def absorb_hosted(self) -> None:
        """Learn from the steps that a host has told, for as long as they make a batch."""
        with self._changing:
            for batch, counted in ready_batches(self._agent):
                self._write_row(batch, counted, self._update_or_undo(batch))
                self._began = time.perf_counter()

    def save_before_exit(self) -> None:
        """Save from another thread while this one is stuck. The loop can never go on after it."""
        if self._changing.acquire(timeout=1):
            self._agent.collector.drop_open_episodes()
            self.autosave.save_progress()

    def _run_one_batch(self, episode_limit: int | None) -> None:
        agent, self._began = self._agent, time.perf_counter()
        if agent.waiting and not self._episodes_wanted(agent.waiting):
            with self._changing:
                self._update_or_undo(join_episodes(agent.waiting))
                agent.waiting = []

        steps, _, agent.collector.noise_hold = agent.quota()
        if steps and episode_limit is None and not agent.waiting:
            return self.absorb(agent.collector.collect(agent.policy, steps=steps))
        count = self._episodes_wanted(agent.waiting)
        count = min(count, self.autosave.every or count)
        count = max(count, agent.simulator.fixed_count or 1)  # a vector's members all run anyway
        count += -count % (agent.simulator.seats or 1)  # and so do a world's agents
        count = min(count, episode_limit or count)
        agent.run_episodes(count, self.absorb)

    def _episodes_wanted(self, waiting: list[Batch]) -> int:
        """How many more whole episodes the next update needs."""
        agent, quota = self._agent, self._agent.quota()
        if quota.episodes:
            return max(quota.episodes - sum(len(batch.episode_returns) for batch in waiting), 0)
        if not quota.steps:
            raise ValueError("an algorithm's quota must give steps or episodes")
        missing = quota.steps * agent.collector.width - sum(map(len, waiting))
        # As many as surely fit, so that where an update falls does not depend on the budget.
        return max(missing // (agent.simulator.max_steps or missing), 1) if missing > 0 else 0

    def _update_or_undo(self, batch: Batch) -> Report:
        agent = self._agent
        agent.follow_schedules()
        before, options = agent.state(), agent.given
        multipliers = self._multipliers_after(batch)
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # these end in a DivergenceError
                report = agent.learn_from(charged(batch, multipliers))
            if clashing := report.keys() & _COUNTED_BY_THE_LOOP:
                raise ValueError(f"an update cannot report {min(clashing)}; choose another name")
        except BaseException as error:
            for name in [name for name in options if agent.given[name] is not options[name]]:
                agent.assign(name, options[name])
            agent.restore(before)
            if isinstance(error, DivergenceError):
                raise DivergenceError(
                    f"{type(agent).__name__} diverged after {agent.steps:,} steps: {error}. Lower "
                    "the step size, or scale the rewards down. The last finite policy is kept."
                ) from None
            raise
        agent.multipliers = multipliers
        prices = {f"{column_for(k)}_multiplier": each.value for k, each in multipliers.items()}
        return {**report, **prices}

    def _multipliers_after(self, batch: Batch) -> dict[str, Multiplier]:
        agent = self._agent
        if not agent.limits:
            return {}
        period = agent.history.last("episode_length")
        if agent.never_ends:
            period = 1
        elif batch.lengths is not None and agent.episodes:
            period = batch.lengths.mean()
        return {
            name: agent.multipliers.get(name, Multiplier()).after(batch, name, limit, period)
            for name, limit in agent.limits.items()
        }

    def _record(self, batch: Batch, waiting: list[Batch], report: Report) -> None:
        agent = self._agent
        counted, agent.waiting = agent.uncounted.release(batch), waiting
        agent.steps += len(batch)
        agent.episodes += len(batch.episode_returns)
        self._write_row(batch, counted, report)

    def _write_row(self, batch: Batch, counted: Counted, report: Report) -> None:
        agent, history, policy = self._agent, self._agent.history, self._agent.policy
        row = {
            "steps": agent.steps,
            "episodes": agent.episodes,
            "counted": history.last("counted", 0) + len(counted.returns),
            "returns": _mean(counted.returns, history.last("returns")),
            "episode_length": _mean(counted.lengths, history.last("episode_length")),
            "std": _mean(policy.distribution.std(policy.own_params(policy.params)), math.nan),
            "reward_per_step": float(batch.rewards.sum()) / len(batch),
            "entropy": -float(batch.sampled_log_probs.sum()) / len(batch),
            "time": history.last("time", 0) + time.perf_counter() - self._began,
        }
        for name, values in batch.metrics.items():
            column, sums = column_for(name), counted.sums.get(name, np.zeros(0))
            row[column] = _mean(sums[~np.isnan(sums)], history.latest.get(column, math.nan))
            row[f"{column}_per_step"] = float(values.mean())
        history.append(row | dict(report))


def _mean(numbers: Array, otherwise: float) -> float:
    return float(numbers.sum()) / len(numbers) if len(numbers) else otherwise
