"""Collecting experience, batch after batch."""

import functools
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from fastpg.data.batch import Batch
from fastpg.envs.registry import as_simulator
from fastpg.envs.simulator import Instances
from fastpg.policies.base import Policy
from fastpg.records import Fleet
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory, whole_number
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import State, conforming
from fastpg.runtime.threads import get_num_threads
from fastpg.sampling import tapes
from fastpg.sampling.lockstep import Queues
from fastpg.sampling.running import Run, new_fleet

_INSTANCES_PER_THREAD = 64
_PACKED_TAPE_BYTES = 2**20


class Collector:
    """Runs policies in `num_envs` copies of an environment, continuing where it stopped.

    Episodes are numbered, and the number and the seed alone decide an episode's randomness.
    `num_envs` defaults to 1 for `steps=`. For `episodes=` it affects only the speed.
    """

    def __init__(self, env: Any, *, num_envs: int | None = None, seed: int | None = None) -> None:
        self.simulator = as_simulator(env)
        fixed = self.simulator.fixed_count
        self.num_envs = fixed if num_envs is None else whole_number("num_envs", num_envs)
        if fixed not in (None, self.num_envs):
            raise ValueError(
                f"num_envs is {num_envs}, but the object passed as env holds {fixed}; "
                "pass an id or a function that makes an environment"
            )
        simulator_key, policy_key = derive_seeds(seed, 2)
        self.keys = simulator_key, policy_key
        self.first_episode = 0  # of the fleet's numbering, or of the next one if there is no fleet
        self.fleet: Fleet | None = None  # the episodes that `steps=` left open
        self._instances: Instances | None = None
        self.share: tuple[int, int] | None = None  # (first, total) if part of a larger collector
        self._queues: Queues | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def collect(
        self, policy: Policy, *, episodes: int | None = None, steps: int | None = None
    ) -> Batch:
        """Whole `episodes` end to end, or `steps` steps of every environment.

        Asking for whole episodes, and any error, drops the episodes that were open. An error
        in whole episodes carries those that had ended, if any, as a batch named `finished`.
        """
        if (episodes is None) == (steps is None):
            raise ValueError("give either episodes or steps")
        if self.simulator.in_lockstep:
            return self._collect_in_lockstep(policy, episodes, steps, False)
        if steps is not None:
            return self.collect_steps(policy, whole_number("steps", steps))
        return self.collect_episodes(policy, episodes)

    def collect_episodes(self, policy: Policy, episodes: Any) -> Batch:
        return self._run_episodes(policy, episodes, keep_steps=True).batch(masked=self._gave_masks)

    def returns(self, policy: Policy, *, episodes: int, deterministic: bool = False) -> Array:
        """One undiscounted return per episode, keeping none of the steps."""
        if self.simulator.in_lockstep:
            return self._collect_in_lockstep(policy, episodes, None, deterministic).episode_returns
        return self._run_episodes(policy, episodes, deterministic=deterministic).returns

    def reward_rates(self, policy: Policy, *, steps: int, deterministic: bool = False) -> Array:
        """Each environment's mean reward over its next `steps` steps, keeping none of them."""
        steps, count = whole_number("steps", steps), self.num_envs or 1
        collect: Any = self.collect_steps
        if self.simulator.in_lockstep:
            collect = functools.partial(self._collect_in_lockstep, episodes=None)
        chunk, totals = max(_PACKED_TAPE_BYTES // (16 * count), 1), np.zeros(count)
        for done in range(0, steps, chunk):
            totals += collect(
                policy, steps=min(chunk, steps - done), deterministic=deterministic
            ).rewards.sum(0)
        return totals / steps

    def drop_open_episodes(self) -> None:
        self._queues = None
        if self.fleet is not None:
            self.first_episode += int(self.fleet.episodes.max()) + 1
            self.fleet = None

    def close(self) -> None:
        """Release the environments that the collector made. Collecting again makes new ones."""
        self.drop_open_episodes()
        instances, self._instances = self._instances, None
        if instances is not None:
            instances.close()

    def state(self) -> State:
        """The random state and, where the simulator allows it, the episodes that are open."""
        first, arrays = self.first_episode, None
        if self.fleet is not None and self.simulator.resumable:
            arrays = [array.copy() for array in _arrays_of(self.fleet)]
        elif self.fleet is not None:
            first += int(self.fleet.episodes.max()) + 1
        return {"keys": list(self.keys), "first_episode": first, "fleet": arrays}

    def restore(self, state: State) -> None:
        self._start_afresh()
        simulator_key, policy_key = map(int, state["keys"])
        self.keys, self.first_episode = (simulator_key, policy_key), int(state["first_episode"])
        if state["fleet"] is None:
            return
        count, episodes = self.num_envs or 1, state["fleet"][-3]
        if not self.simulator.resumable or count != len(episodes):
            self.first_episode += int(episodes.max()) + 1
            return
        fleet = new_fleet(self.simulator, self.instances(count), count)
        for array, saved in zip(_arrays_of(fleet), state["fleet"], strict=True):
            array[...] = conforming("the environments' state", saved, array)
        self.simulator.observation_format.rows(
            self.simulator.observation_format.present(fleet.current.observations, (count,))
        )
        self.simulator.check_states(fleet.states)
        self.fleet = fleet

    def instances(self, count: int) -> Instances:
        if self._instances is None or len(self._instances.states) < count:
            self.close()
            size = tapes.bytes_per_step(self.simulator) + 64
            require_memory(f"running {count:,} environments", count * size)
            self._instances = self.simulator.open(count)
        return self._instances

    def _start_afresh(self) -> None:
        self.drop_open_episodes()
        if self._instances is not None:
            self._instances.reseed()

    def _take_over(self, count: int) -> Instances:
        """The instances. If anyone else has used them, their episodes and seeds are not ours."""
        instances = self.instances(count)
        if not instances.undisturbed:
            self._start_afresh()
        return instances

    def _running(self, instances: Instances, policy: Policy) -> AbstractContextManager[None]:
        """Batches are for their policy to read, so they follow its order of keys."""
        own = self.simulator.observation_format
        current = None if self.fleet is None else self.fleet.current.observations
        return instances.running(own.in_key_order(policy.observation_format.key_order), current)

    @property
    def _gave_masks(self) -> bool:
        return self._instances is not None and self._instances.gave_masks

    def require_fit(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise ValueError(f"policy must be a fastpg policy, not {policy!r}")
        policy.require_fit(self.simulator)

    def _collect_in_lockstep(
        self, policy: Policy, episodes: Any, steps: Any, deterministic: bool
    ) -> Batch:
        simulator = self.simulator
        wanted = (
            whole_number("steps", steps) if episodes is None else whole_number("episodes", episodes)
        )
        self.require_fit(policy)
        instances: Any = self._take_over(simulator.fixed_count or 1)

        def source(count: int) -> tuple[Batch, Array]:
            instances.fillers = []
            return self.collect_steps(policy, count, deterministic), np.array(instances.fillers)

        if episodes is not None:
            self.drop_open_episodes()
        sampler = (policy, policy.behavior(), deterministic)
        if self._queues is None or self._queues.sampler != sampler:
            self._queues = Queues(len(instances.states), simulator.mask_size, sampler)
        queues = self._queues
        if episodes is None:
            return queues.steps(source, wanted)
        try:
            return queues.episodes(
                source, wanted, simulator.name, capped=not simulator.has_time_limit
            )
        finally:
            self.drop_open_episodes()

    def collect_steps(self, policy: Policy, steps: int, deterministic: bool = False) -> Batch:
        self.require_fit(policy)
        simulator, count = self.simulator, self.num_envs or 1
        require_memory(
            f"a batch of {steps:,} steps x {count:,} environments",
            steps * count * tapes.bytes_per_step(simulator),
        )
        tape, instances = tapes.blank_tape(simulator, steps * count), self._take_over(count)
        started, running = self.fleet is not None, self._running(instances, policy)
        fleet = self.fleet = self.fleet or new_fleet(simulator, instances, count)
        first, total = self.share or (0, count)
        fleet.episodes[:] += 0 if started else first
        place = (simulator, instances, fleet, policy, self.keys, self.first_episode)
        run = Run(*place, stride=total, steps=steps, started=started, deterministic=deterministic)
        run.groups.row[:] = run.groups.first
        logs, first_times = [], fleet.lengths.copy()
        try:
            with running:
                while run.groups.row.min() < steps * count:
                    run.groups.row_stop[:] = count * (steps if simulator.timed else 1)
                    logs += run.advance(tape, 2 + steps // 16)
                    run.raise_failure()
        except BaseException:
            self.close()
            raise

        last = simulator.observation_format.present(fleet.current.observations.copy(), (count,))
        find_ended = functools.partial(tapes.merge_endings, logs, last.shape[1:], last.dtype)
        shape, masked = (steps, count), self._gave_masks
        return tapes.as_batch(
            simulator,
            tape,
            shape,
            find_ended,
            masked=masked,
            last_observations=last,
            first_times=first_times,
        )

    def _run_episodes(
        self,
        policy: Policy,
        episodes: Any,
        *,
        keep_steps: bool = False,
        deterministic: bool = False,
    ) -> tapes.EpisodeAssembler:
        self.require_fit(policy)
        simulator, episodes = self.simulator, whole_number("episodes", episodes)
        step_size = tapes.bytes_per_step(simulator)
        require_memory(f"a batch of {episodes:,} episodes", episodes * (2 * step_size + 24))
        automatic = _INSTANCES_PER_THREAD * get_num_threads() if simulator.thread_safe else 1
        count = simulator.fixed_count or min(self.num_envs or automatic, episodes)
        instances = self.instances(count)
        self.drop_open_episodes()

        fleet = new_fleet(simulator, instances, min(count, episodes))
        place = (simulator, instances, fleet, policy, self.keys, self.first_episode)
        run = Run(*place, episodes=episodes, deterministic=deterministic, keep_steps=keep_steps)
        assembler = tapes.EpisodeAssembler(simulator, run.records, episodes)
        try:
            with self._running(instances, policy):
                self._run_to_the_end(run, assembler)
        except BaseException as error:
            if keep_steps and assembler.lengths.any():
                error.finished = assembler.batch(masked=self._gave_masks)  # type: ignore[attr-defined]
            self.close()
            raise
        finally:
            self.first_episode += episodes
        return assembler

    def _run_to_the_end(self, run: Run, assembler: tapes.EpisodeAssembler) -> None:
        groups, episodes, keep_steps = run.groups, run.plan.episodes, run.plan.keep_steps
        step_size = tapes.bytes_per_step(self.simulator)
        while groups.active.any():
            widest = int(groups.active.max())
            rows = max(widest, min(_PACKED_TAPE_BYTES // step_size, 1024 * widest) * keep_steps)
            groups.row[:] = starts = rows * np.arange(len(groups.row))
            groups.row_stop[:] = starts + rows
            tape = assembler.blank_packed_tape(rows * len(starts))
            for log in run.advance(tape, min(episodes // widest + 2, 256)):
                assembler.note(log)
            if keep_steps:
                begun = min(int(run.plan.next_episode[0]), episodes)
                assembler.add(tape, starts, groups.row.copy(), begun)
            run.raise_failure()


def _arrays_of(fleet: Fleet) -> list[Array]:
    return [*fleet[:3], fleet.current.observations, fleet.current.masks, *fleet[-3:]]
