"""Collecting experience in this process, batch after batch."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Self

import numpy as np

from fastpg.data.batch import Batch, join_episodes
from fastpg.data.metrics import TapedMetrics, metric_names
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.envs.simulator import Instances, Overflow
from fastpg.envs.vector import VectorInstances
from fastpg.policies.base import Policy
from fastpg.records import Fleet
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import require_memory, whole_number
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import State, conforming
from fastpg.runtime.threads import usable_threads
from fastpg.sampling import tapes
from fastpg.sampling.lockstep import Queues, Source
from fastpg.sampling.running import Run, new_fleet

type Salvage = Callable[[Batch], None]

_INSTANCES_PER_THREAD = 64  # fills the block of samples that a network takes at once
_PACKED_TAPE_BYTES = 2**20  # small enough to be regrouped while it is still in the CPU's cache


class Trial(NamedTuple):
    """Parameters to run in place of a policy's own, with its action noise or without."""

    params: Array
    is_noisy: bool


class Share(NamedTuple):
    """Some of a wider collector's environments: their first episodes, and its width."""

    episodes: Array
    stride: int


class LocalCollector:
    """See `Collector`, which can also have others like this one collect for it."""

    serves_crowds = False

    def __init__(
        self,
        env: EnvLike,
        *,
        num_envs: int | None = None,
        seed: int | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        self.simulator = as_simulator(env)
        if self.simulator.seats and not self.serves_crowds:
            raise ValueError(
                f"{self.simulator.name} holds several agents, so use rollout, evaluate or an agent"
            )
        self.metrics = TapedMetrics(self.simulator.metric_fields(metric_names("metrics", metrics)))
        fixed = self.simulator.fixed_count
        self.num_envs = fixed if num_envs is None else whole_number("num_envs", num_envs)
        if fixed not in (None, self.num_envs):
            raise ValueError(
                f"num_envs is {num_envs}, but the object passed as env holds {fixed}; "
                "pass an id or a function that makes an environment"
            )
        simulator_key, policy_key = derive_seeds(seed, 2)
        self.keys = simulator_key, policy_key
        self.first_episode = 0  # the number that the fleet's episodes, or the next, count from
        self.fleet: Fleet | None = None  # the episodes that `steps=` left open
        self._instances: Instances | None = None
        self.share: Share | None = None
        self._queues: Queues | None = None
        self.noise_hold = 1  # see `Plan`

    @property
    def width(self) -> int:
        """How many episodes a batch of steps has open at once."""
        return self.num_envs or 1

    @property
    def open_episodes(self) -> Array | None:
        """Their numbers, counted from `first_episode`."""
        return None if self.fleet is None else self.fleet.episodes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def collect(
        self, policy: Policy, *, episodes: int | None = None, steps: int | None = None
    ) -> Batch:
        """Run the policy for a batch. Give one of the two budgets.

        Parameters
        ----------
        policy : Policy
        episodes : int, optional
            Start exactly this many, and run them to their ends. Any that were open are dropped.
        steps : int, optional
            Take this many in every environment, going on from the last batch.

        Returns
        -------
        Batch

        Raises
        ------
        SimulatorError
            Like any other error, it drops the open episodes. With `episodes`, those that had
            ended are in its attribute `finished`, as a batch.
        """
        if (episodes is None) == (steps is None):
            raise ValueError("give either episodes or steps")
        if steps is None:
            return self.collect_episodes(policy, whole_number("episodes", episodes))
        return self.collect_steps(policy, whole_number("steps", steps))

    def collect_steps(self, policy: Policy, steps: int, deterministic: bool = False) -> Batch:
        if not self.simulator.in_lockstep:
            return self._step_all(policy, steps, deterministic)
        queues, source = self._lockstep(policy, deterministic)
        return queues.steps(source, steps)

    def collect_episodes(
        self,
        policy: Policy,
        episodes: int,
        salvage: Salvage | None = None,
        deterministic: bool = False,
    ) -> Batch:
        """If it fails, `salvage` is first given the episodes that had ended."""
        if self.simulator.in_lockstep:
            return self._episodes_in_lockstep(policy, episodes, deterministic)
        assembler = self._run_episodes(
            policy, episodes, keep_steps=True, deterministic=deterministic, salvage=salvage
        )
        return assembler.batch(masked=self._gave_masks)

    def collect_trials(
        self, policy: Policy, trials: Sequence[Trial], episodes: int = 1
    ) -> Iterator[Batch | Overflow]:
        """Some episodes of each trial in turn, or else how its numbers overflowed."""
        twin = policy.copy()
        for trial in trials:
            yield run_trial(trial, self, twin, episodes)

    def returns(self, policy: Policy, episodes: int, deterministic: bool = False) -> Array:
        """One undiscounted return per episode, keeping none of the steps."""
        if self.simulator.in_lockstep:
            return self._episodes_in_lockstep(policy, episodes, deterministic).episode_returns
        return self._run_episodes(policy, episodes, deterministic=deterministic).returns

    def rates(self, policy: Policy, steps: int, deterministic: bool = False) -> Array:
        """The mean reward, and then each metric, in each column of the next `steps` steps."""
        chunk, totals, rows = max(_PACKED_TAPE_BYTES // (16 * self.width), 1), np.zeros(()), 0
        for done in range(0, steps, chunk):
            batch = self.collect_steps(policy, min(chunk, steps - done), deterministic)
            sums = [each.sum(axis=0) for each in (batch.rewards, *batch.metrics.values())]
            totals, rows = totals + sums, rows + len(batch.rewards)
        return totals / rows

    def drop_open_episodes(self) -> None:
        self._queues = None
        self.first_episode += _numbers_used(self.open_episodes)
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
            arrays = {name: array.copy() for name, array in _arrays_of(self.fleet).items()}
            arrays["states"] = self.instances(0).saved(self.fleet.states)
        else:
            first += _numbers_used(self.open_episodes)
        return {"keys": list(self.keys), "first_episode": first, "fleet": arrays}

    def restore(self, state: State) -> None:
        self._start_afresh()
        simulator_key, policy_key = map(int, state["keys"])
        self.keys, self.first_episode = (simulator_key, policy_key), int(state["first_episode"])
        if state["fleet"] is None:
            return
        count, episodes = self.num_envs or 1, state["fleet"]["episodes"]
        if not self.simulator.resumable or count != len(episodes):
            self.first_episode += _numbers_used(episodes)
            return
        memory_size = state["fleet"]["memories"].shape[1] if "memories" in state["fleet"] else 0
        instances = self.instances(count)
        fleet = new_fleet(self.simulator, instances, count, memory_size)
        for name, array in _arrays_of(fleet).items():
            array[...] = conforming(f"the environments' {name}", state["fleet"][name], array)
        instances.resume(state["fleet"]["states"], fleet.states)
        # Kernels trust these, so they are checked like any other input.
        seen = self.simulator.observation_format
        seen.rows(seen.present(fleet.current.observations, (count,)))
        self.simulator.check_states(fleet.states)
        self.fleet = fleet

    def instances(self, count: int) -> Instances:
        if self._instances is None or len(self._instances.states) < count:
            self.close()
            size = tapes.bytes_per_step(self.simulator) + 64
            require_memory(f"running {count:,} environments", count * size)
            self._instances = self.simulator.open(count)
            self._instances.watch(self.metrics.names)
        return self._instances

    def _start_afresh(self) -> None:
        self.drop_open_episodes()
        if self._instances is not None:
            self._instances.reseed()

    def _take_over(self, count: int, policy: Policy) -> Instances:
        """The instances. If anyone else has used them, their episodes and seeds are not ours."""
        instances = self.instances(count)
        if not instances.can_continue(policy.action_format):
            self._start_afresh()
        if self.fleet is not None and self.fleet.memories.shape[1] != policy.model.memory_size:
            self._start_afresh()
        return instances

    def _running(self, instances: Instances, policy: Policy) -> AbstractContextManager[None]:
        """Batches are for their policy to read, so they follow its order of keys."""
        simulator = self.simulator
        return instances.running(
            simulator.observation_format.in_key_order(policy.observation_format.key_order),
            simulator.action_format.in_key_order(policy.action_format.key_order),
            None if self.fleet is None else self.fleet.current.observations,
        )

    @property
    def _gave_masks(self) -> bool:
        return self._instances is not None and self._instances.gave_masks

    def require_fit(self, policy: Policy) -> None:
        if not isinstance(policy, Policy):
            raise ValueError(f"policy must be a fastpg policy, not {policy!r}")
        policy.require_fit(self.simulator)

    def _lockstep(self, policy: Policy, deterministic: bool) -> tuple[Queues, Source]:
        self.require_fit(policy)
        instances = self._take_over(self.simulator.fixed_count or 1, policy)
        assert isinstance(instances, VectorInstances)

        def source(steps: int) -> tuple[Batch, Array]:
            instances.fillers = []
            return self._step_all(policy, steps, deterministic), np.array(instances.fillers)

        sampler = (policy, policy.fingerprint(), deterministic)
        if self._queues is None or self._queues.sampler != sampler:
            self._queues = Queues(len(instances.states), self.simulator.mask_size, sampler)
        return self._queues, source

    def _episodes_in_lockstep(self, policy: Policy, episodes: int, deterministic: bool) -> Batch:
        simulator = self.simulator
        self.drop_open_episodes()
        queues, source = self._lockstep(policy, deterministic)
        try:
            capped = not simulator.has_time_limit
            return queues.episodes(source, episodes, simulator.name, capped=capped)
        finally:
            self.drop_open_episodes()

    def _step_all(self, policy: Policy, steps: int, deterministic: bool) -> Batch:
        self.require_fit(policy)
        simulator, count = self.simulator, self.num_envs or 1
        require_memory(
            f"a batch of {steps:,} steps x {count:,} environments",
            steps * count * tapes.bytes_per_step(simulator),
        )
        tape = tapes.blank_tape(simulator, steps * count, len(self.metrics.names))
        instances = self._take_over(count, policy)
        started, running = self.fleet is not None, self._running(instances, policy)
        fleet = self.fleet = self.fleet or new_fleet(
            simulator, instances, count, policy.model.memory_size
        )
        if self.share and not started:
            fleet.episodes[:] = self.share.episodes
        place = (simulator, instances, fleet, policy, self.keys, self.first_episode)
        run = Run(
            *place,
            self.metrics.words,
            stride=self.share.stride if self.share else count,
            steps=steps,
            started=started,
            deterministic=deterministic,
            noise_hold=self.noise_hold,
        )
        run.groups.row[:] = run.groups.first
        logs, first_times = [], fleet.lengths.copy()
        try:
            with running:
                while min(run.groups.row.tolist()) < steps * count:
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
            self.metrics,
            masked=masked,
            last_observations=last,
            first_times=first_times,
        )

    def _run_episodes(
        self,
        policy: Policy,
        episodes: int,
        *,
        keep_steps: bool = False,
        deterministic: bool = False,
        salvage: Salvage | None = None,
    ) -> tapes.EpisodeAssembler:
        self.require_fit(policy)
        simulator, step_size = self.simulator, tapes.bytes_per_step(self.simulator)
        require_memory(f"a batch of {episodes:,} episodes", episodes * (2 * step_size + 24))
        automatic = _INSTANCES_PER_THREAD * usable_threads() if simulator.thread_safe else 1
        count = simulator.fixed_count or min(self.num_envs or automatic, episodes)
        instances = self.instances(count)
        self.drop_open_episodes()

        fleet = new_fleet(simulator, instances, min(count, episodes), policy.model.memory_size)
        place = (simulator, instances, fleet, policy, self.keys, self.first_episode)
        run = Run(
            *place,
            self.metrics.words,
            episodes=episodes,
            deterministic=deterministic,
            noise_hold=self.noise_hold,
            keep_steps=keep_steps,
        )
        assembler = tapes.EpisodeAssembler(simulator, run.records, episodes, self.metrics)
        self.first_episode += episodes
        try:
            with self._running(instances, policy):
                self._run_to_the_end(run, assembler)
        except BaseException as error:
            masked = self._gave_masks
            self.close()
            if keep_steps and assembler.lengths.any():
                hand_over(assembler.batch(masked=masked), error, salvage)
            raise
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


def run_trial(
    trial: Trial, collector: LocalCollector, policy: Policy, episodes: int
) -> Batch | Overflow:
    policy.params = trial.params
    try:
        return collector.collect_episodes(policy, episodes, deterministic=not trial.is_noisy)
    except Overflow as error:
        return error


def hand_over(finished: Batch, error: BaseException, salvage: Salvage | None) -> None:
    """Episodes may be costly, so those that ended before an error are not lost with it."""
    vars(error)["finished"] = finished
    if salvage:
        salvage(finished)


def gathered(parts: Iterable[Batch], salvage: Salvage | None) -> Batch:
    """Whole episodes that come in parts, as one batch. If one fails, the rest are handed over."""
    batches: list[Batch] = []
    try:
        batches.extend(parts)
    except BaseException as error:
        batches += [error.finished] if hasattr(error, "finished") else []
        if batches:
            hand_over(join_episodes(batches), error, salvage)
        raise
    return join_episodes(batches)


def _numbers_used(open_episodes: Array | None) -> int:
    """Dropped episodes keep their numbers, so that no later one repeats their randomness."""
    return 0 if open_episodes is None else int(open_episodes.max()) + 1


def _arrays_of(fleet: Fleet) -> dict[str, Array]:
    arrays = fleet._asdict()
    current, _ = arrays.pop("current"), arrays.pop("states")  # only instances can save those
    if not fleet.memories.size:
        del arrays["memories"]
    return arrays | {"observations": current.observations, "masks": current.masks}
