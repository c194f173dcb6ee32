"""Launching the rollout loop on a fleet: the instances of a simulator that run side by side."""

import itertools
import math
import time

import numpy as np

from fastpg import records
from fastpg.compiler.cache import kernel
from fastpg.envs.builtin import BuiltInEnv
from fastpg.envs.simulator import Instances, Overflow, Simulator, SimulatorError
from fastpg.policies.base import Policy
from fastpg.records import Decisions, Endings, Fleet, Groups, Plan, Tape
from fastpg.runtime import whereabouts
from fastpg.runtime.arrays import Array
from fastpg.runtime.threads import threads_for
from fastpg.sampling.tapes import blank_decisions, blank_endings

EPISODE_CAP = 100_000  # steps in a whole episode that has no time limit of fastpg's
CONTINUING_STEPS = 1000  # stand for an episode of a task that never ends
_UNLIMITED = 2**62
_WIDEST_GROUP = 512  # wider groups fall out of the first-level cache
_SECONDS_PER_SIMULATOR_CALL = 0.05


def endless_episode(name: str) -> ValueError:
    return ValueError(
        f"an episode of {name} passed {EPISODE_CAP:,} steps without ending; "
        "set max_steps, or collect with steps="
    )


def _strip(simulator: Simulator) -> int:
    """How many instances to step in one call. Ctrl-C is noticed only between calls."""
    if whereabouts.are_watched() and not (simulator.thread_safe or simulator.fixed_count):
        return 1  # so that a crash can be put down to one episode
    return simulator.fixed_count or max(
        int(_SECONDS_PER_SIMULATOR_CALL / simulator.step_seconds), 1
    )


def new_fleet(simulator: Simulator, instances: Instances, count: int, memory_size: int) -> Fleet:
    """`count` of the instances, about to start episodes 0 to count - 1."""
    current = blank_decisions(simulator, count)
    current.masks[:] = True
    simulator_streams, policy_streams, lengths = np.zeros((3, count), np.int64)
    numbers, returns = np.arange(count), np.zeros(count)
    states = instances.states[:count]
    streams, memories = (simulator_streams, policy_streams), np.zeros((count, memory_size))
    return Fleet(states, *streams, current, numbers, returns, lengths, memories)


class Run:
    """One collection: the fleet cut into groups, which threads advance independently.

    With `steps`, every instance takes that many; otherwise the fleet runs `episodes` to their end.
    """

    def __init__(
        self,
        simulator: Simulator,
        instances: Instances,
        fleet: Fleet,
        policy: Policy,
        keys: tuple[int, int],
        first_episode: int,
        metric_words: Array,
        *,
        steps: int = 0,
        stride: int = 0,
        episodes: int = 0,
        started: bool = False,
        deterministic: bool = False,
        noise_hold: int = 1,
        keep_steps: bool = True,
    ) -> None:
        self._simulator, self._instances, self._fleet = simulator, instances, fleet
        self._policy, self.records = policy, policy.records(memories=fleet.memories)
        count, observations = len(fleet.states), simulator.observation_format
        seconds = simulator.step_seconds + policy.model.sample_seconds
        expected_steps = count * steps + episodes * min(simulator.max_steps or 50, 50)
        self.threads = threads_for(seconds * expected_steps) if simulator.thread_safe else 1
        bounds = self._group_bounds(count, seconds)
        self.plan = Plan(
            *keys,
            deterministic=bool(deterministic),
            noise_hold=noise_hold,
            num_envs=count if steps else 0,
            stride=stride,
            first_episode=first_episode,
            next_episode=np.array([count]),
            claim_size=min(episodes // (8 * count) + 1, 128),
            episodes=episodes,
            max_steps=simulator.max_steps or _UNLIMITED,
            step_cap=_UNLIMITED if steps or simulator.has_time_limit else EPISODE_CAP,
            observation_low=float(observations.low),
            observation_high=float(observations.high),
            strip=_strip(simulator),
            keep_steps=keep_steps,
            metric_words=metric_words,
            failures=np.zeros(1, np.int64),
            whereabouts=whereabouts.for_groups(len(bounds) - 1),
        )
        counters = np.zeros((len(Groups._fields), len(bounds) - 1), np.int64)
        self.groups = Groups._make(counters)
        self.groups.first[:] = bounds[:-1]
        self.groups.active[:] = sizes = [stop - start for start, stop in itertools.pairwise(bounds)]
        if started:
            self.groups.started[:] = sizes
        self._scratch, self._kernel = policy.model.scratch(self.threads), kernel("rollout.advance")
        self._interruption: BaseException | None = None

    def _group_bounds(self, count: int, seconds: float) -> list[int]:
        if not self._simulator.thread_safe:
            return [0, count]
        # A group fills whole vectors unless the simulator is so slow that they do not matter.
        grain = 1 if self._simulator.step_seconds > 1e-6 else 16 if seconds > 4e-8 else 64
        grains = math.ceil(count / grain)
        per_thread = math.ceil(count / self.threads / _WIDEST_GROUP)
        groups = min(self.threads * per_thread, grains)
        return [min(grain * (grains * group // groups), count) for group in range(groups + 1)]

    def advance(self, tape: Tape, endings_per_instance: int) -> list[Endings]:
        """Run until each group is done or has filled its share of the tape or of a new log."""
        groups = self.groups
        capacity = groups.active * endings_per_instance
        capacity.cumsum(out=groups.ending_stop)
        groups.ending[:] = starts = groups.ending_stop - capacity
        log = blank_endings(self._simulator, int(groups.ending_stop[-1]))
        groups.steps[:], began = 0, time.perf_counter()
        arguments = (
            self._scratch,
            self._instances.functions,
            self._fleet,
            self.plan,
            groups,
            tape,
            log,
        )
        try:
            self._kernel(len(starts), self.threads, *self.records, *arguments)
        except KeyboardInterrupt as interruption:  # raised once the ended episodes are safe
            self._interruption = interruption
        if not isinstance(self._simulator, BuiltInEnv) and groups.steps.any():
            self._time_simulator(time.perf_counter() - began)
        ranges = map(slice, starts.tolist(), groups.ending.tolist(), strict=False)
        logs = [Endings._make([column[used] for column in log]) for used in ranges]
        for ended in logs:
            self._instances.correct_returns(ended.returns, ended.lengths)
        return logs

    def _time_simulator(self, seconds: float) -> None:
        each = seconds * min(self.threads, len(self.groups.steps)) / self.groups.steps.sum()
        self._simulator.step_seconds = float(max(each - self._policy.model.sample_seconds, 1e-8))
        self._simulator.timed, self.plan = True, self.plan._replace(strip=_strip(self._simulator))

    def raise_failure(self) -> None:
        """If a group stopped on a fault, say which, and in which episode and step."""
        if self._interruption is not None:
            raise self._interruption
        if not self.plan.failures[0]:
            return
        group = np.flatnonzero(self.groups.failure)[0]
        reason, instance = self.groups.failure[group], self.groups.culprit[group]
        fleet, name = self._fleet, self._simulator.name
        step = fleet.lengths[instance] - (reason == records.BAD_REWARD)
        place = f"episode {self.plan.first_episode + fleet.episodes[instance]}, step {step}"

        if reason == records.SIMULATOR_FAILED:
            cause = self._instances.failure(instance, fleet.current.actions[instance])
            if not isinstance(cause, Exception):
                raise cause
            detail = cause if isinstance(cause, SimulatorError) else repr(cause)
            raise SimulatorError(
                f"{name} failed in {place}: {detail}", getattr(cause, "code", None)
            ) from cause
        if reason == records.BAD_REWARD:
            raise Overflow(
                f"{name} gave a non-finite reward ({fleet.returns[instance]}) in {place}"
            )
        if reason == records.ENDLESS_EPISODE:
            raise endless_episode(name)
        rows, now = slice(instance, instance + 1), fleet.current
        if reason == records.BAD_OBSERVATION:
            seen = now.observations[instance]
            if np.isfinite(seen).all():
                raise ValueError(f"{name} gave an out-of-range observation in {place}: {seen}")
            raise Overflow(f"{name} gave a non-finite observation in {place}: {seen}")
        try:
            seen = now.observations[rows], now.masks[rows], now.mask_size, now.actions[rows]
            self._policy.explain_failure(Decisions(*seen), fleet.memories[rows])
        except ValueError as error:
            raise type(error)(f"{error}, in {place} of {name}") from error.__cause__
