"""What every algorithm shares: budgets, bookkeeping, evaluation and saving."""

import abc
import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from fastpg.archive import require_writable
from fastpg.batch import Batch, join_episodes
from fastpg.envs.registry import as_simulator
from fastpg.history import History
from fastpg.logged import logged_episode
from fastpg.policies import Policy, default_policy
from fastpg.progress import progress_bar
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import flag, fraction, whole_number
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.state import State, Stateful
from fastpg.sampling.one_off import evaluate, make_collector

_LARGEST_PARAMETER = float(np.finfo(np.float32).max)

_NO_LIMIT = 2**62
_CONTINUING_STEPS = 1000

Callback = Callable[[Any], object]
Report = dict[str, float]  # columns of the history that an update measured


class DivergenceError(FloatingPointError):
    """An update was not finite. The agent is as it was before that update."""


@dataclasses.dataclass(eq=False, repr=False)
class Agent(Stateful, abc.ABC):
    """An algorithm's options are its fields. It learns into `policy`, the very object passed."""

    env: Any
    policy: Policy = None  # type: ignore[assignment]  # always set once constructed
    _: dataclasses.KW_ONLY
    seed: int | None = None
    gamma: float = 0.99
    num_envs: int | None = None
    executor: Any = None

    bootstraps: ClassVar[bool] = True  # whether the state after a time limit matters
    default_hidden: ClassVar[tuple[int, ...]] = ()
    saved: ClassVar[tuple[str, ...]] = ("policy",)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if field.type is bool:
                setattr(self, field.name, flag(field.name, getattr(self, field.name)))
        self.gamma = fraction("gamma", self.gamma)
        self.simulator = as_simulator(self.env)
        collector_seed, policy_seed, self.key = derive_seeds(self.seed, 3)
        self.collector = make_collector(
            self.simulator, self.executor, num_envs=self.num_envs, seed=collector_seed
        )
        self.policy_was_supplied = self.policy is not None
        if not self.policy_was_supplied:
            self.policy = default_policy(self.simulator, self.default_hidden, policy_seed)
        self.collector.require_fit(self.policy)
        self.history = History()
        self.steps = self.episodes = 0
        self._episodes_at_once = _NO_LIMIT
        self.waiting: list[Batch] = []  # whole episodes, too few so far for an update
        self.set_up()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {self.simulator.name}, after {self.steps:,} steps>"

    @abc.abstractmethod
    def set_up(self) -> None:
        """Check the options and create whatever else is learnt."""

    @abc.abstractmethod
    def update(self, batch: Batch) -> Report:
        """Improve the policy from experience that it collected."""

    @abc.abstractmethod
    def episodes_wanted(self, waiting: list[Batch]) -> int:
        """How many more whole episodes to collect before an update; 0 once there are enough."""

    def collect(self, episode_limit: int | None) -> Batch:
        wanted = min(self.episodes_wanted(self.waiting), self._episodes_at_once)
        wanted = max(wanted, self.simulator.fixed_count or 1)  # a vector's members all run anyway
        return self.collector.collect(self.policy, episodes=min(wanted, episode_limit or wanted))

    def learn(
        self,
        *,
        episodes: int | None = None,
        steps: int | None = None,
        callback: Callback | Sequence[Callback] | None = None,
        progress: bool | None = None,
        save_to: str | os.PathLike[str] | None = None,
        save_every: int | None = None,
    ) -> History:
        """Train for at most `episodes` more episodes, or `steps` rounded up to a whole batch.

        Each `callback(agent)` runs after every batch, and stops training by returning True.
        A bar is shown if `progress` is set, and by default in a terminal or a notebook.
        A checkpoint goes to `save_to` however training ends, and every `save_every` episodes.
        """
        if (episodes is None) == (steps is None):
            raise ValueError("give either episodes or steps")
        unit = "steps" if episodes is None else "episodes"
        budget = whole_number(unit, steps if episodes is None else episodes, least=0)
        callbacks: Any = (
            callback if isinstance(callback, Sequence) else [callback] * (callback is not None)
        )
        if not all(map(callable, callbacks)):
            raise ValueError(f"callback must be a function of the agent, not {callback!r}")

        start, spent = getattr(self, unit), 0
        with (
            self._saving(save_to, save_every) as save_if_due,
            progress_bar(budget, unit[:-1], progress) as advance,
        ):
            while spent < budget:
                self._collect_and_absorb(None if episodes is None else budget - spent)
                save_if_due()
                spent = getattr(self, unit) - start
                advance(spent, self.history.latest["returns"])
                answers = [each(self) for each in callbacks]
                if any(answer is True or answer is np.True_ for answer in answers):
                    break
        return self.history

    @contextlib.contextmanager
    def _saving(self, path: Any, every: int | None) -> Iterator[Callable[[], None]]:
        if path is not None:
            require_writable(path)
        elif every is not None:
            raise ValueError("save_every needs save_to")
        self._episodes_at_once = _NO_LIMIT if every is None else whole_number("save_every", every)
        saved_episodes, saved_steps = self.episodes, self.steps

        def save_if_due(gap: int = self._episodes_at_once) -> None:
            nonlocal saved_episodes, saved_steps
            if (
                path is not None
                and self.episodes - saved_episodes >= gap
                and self.steps > saved_steps
            ):
                self.save(path)
                saved_episodes, saved_steps = self.episodes, self.steps

        try:
            yield save_if_due
            saved_steps = -1  # a run that fails at once overwrites nothing, but any other is saved
        finally:
            self._episodes_at_once = _NO_LIMIT
            save_if_due(0)

    def _collect_and_absorb(self, episode_limit: int | None) -> None:
        began = time.perf_counter()
        self._catch_up()
        try:
            batch = self.collect(episode_limit)
        except BaseException as error:
            if hasattr(error, "finished"):
                self._absorb(error.finished, began)
            raise
        self._absorb(batch, began)

    def tell(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        *,
        terminated: bool,
        final_observation: Any = None,
        action_masks: Any = None,
    ) -> None:
        """Learn from one episode that the host ran with `policy.sample`.

        Give one observation per action, and the actions unclipped. If the episode was cut short,
        `terminated` is false and `final_observation` is the state that it had reached.
        """
        began = time.perf_counter()
        if np.ndim(terminated) or terminated not in (0, 1):
            raise ValueError(f"terminated must be one flag for the episode, not {terminated!r}")
        if self.bootstraps and not terminated and final_observation is None:
            raise ValueError("an episode that did not terminate needs its final_observation")
        ending = {"final_observation": final_observation, "action_masks": action_masks}
        self._absorb(
            logged_episode(
                self.policy, observations, actions, rewards, terminated=terminated, **ending
            ),
            began,
        )

    def evaluate(
        self,
        *,
        episodes: int = 100,
        steps: int | None = None,
        env: Any = None,
        seed: int | None = None,
        deterministic: bool = False,
    ) -> Array:
        """`fastpg.evaluate` on fresh episodes. Nothing that is learnt changes."""
        simulator = self.simulator if env is None or env is self.env else as_simulator(env)
        if simulator.shares_object_with(self.simulator):
            self.collector.drop_open_episodes()
        return evaluate(
            simulator,
            self.policy,
            episodes=episodes,
            steps=steps,
            seed=seed,
            deterministic=deterministic,
            executor=None if simulator.fixed_count else self.executor,
        )

    @property
    def is_continuing(self) -> bool:
        """Whether the task seems never to end: it has no time limit, and no episode has ended."""
        unlimited = not self.simulator.has_time_limit
        return self.simulator.never_ends or (unlimited and self.steps > 0 and not self.episodes)

    def score(self, episodes: int, seed: int | None = None, deterministic: bool = False) -> Array:
        """`evaluate`, by returns or on a continuing task by reward per step."""
        steps = _CONTINUING_STEPS if self.is_continuing else None
        return self.evaluate(episodes=episodes, steps=steps, seed=seed, deterministic=deterministic)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `fastpg.load` continues from."""
        from fastpg.checkpoint import save

        save(self, path)

    def logs(self) -> State:
        """What a checkpoint holds besides `state`. It only grows, so no update has to undo it."""
        return {"history": self.history.state()}

    def restore_logs(self, logs: State) -> None:
        self.history.restore(logs["history"])

    def close(self) -> None:
        """Release the environments that the agent made."""
        self.collector.close()

    def require_finite(self, params: Array, owner: str = "policy") -> None:
        if not np.abs(params).max() < _LARGEST_PARAMETER:
            raise DivergenceError(
                f"{type(self).__name__} diverged after {self.steps:,} steps: an update made the "
                f"{owner}'s parameters non-finite. Lower the step size, or scale the rewards down. "
                "The last finite policy is kept."
            )

    def move_policy(self, params: Array, batch: Batch | None = None) -> Report:
        """Adopt new parameters, unless they have diverged. Measures the move on any `batch`."""
        self.require_finite(params)
        # An s.d. that overflows, or whose reciprocal does, leaves no distribution either.
        if (log_stds := params[self.policy.model.size :]).size:
            self.require_finite(np.exp(np.abs(log_stds)))
        params, report = self.policy.within_bounds(params), {}
        if batch is not None:
            report["kl"] = float(
                self.policy.compare(self.policy.decisions_in(batch), params)[1].mean()
            )
            self.require_finite(np.array(report["kl"]))
        self.policy.params = params
        return report

    def _absorb(self, batch: Batch, began: float) -> None:
        """Learn from a batch if it completes an update's worth. An error changes nothing.

        After Ctrl-C, whole episodes are kept and their update is made before the next batch.
        """
        waiting = [batch] if batch.lengths is None else [*self.waiting, batch]
        if batch.lengths is not None and self.episodes_wanted(waiting):
            return self._record(batch, waiting, {}, began)
        try:
            report = self._update_or_undo(join_episodes(waiting))
        except KeyboardInterrupt:
            if batch.lengths is not None:
                self._record(batch, waiting, {}, began)
            raise
        self._record(batch, [], report, began)

    def _catch_up(self) -> None:
        if self.waiting and not self.episodes_wanted(self.waiting):
            self._update_or_undo(join_episodes(self.waiting))
            self.waiting = []

    def _update_or_undo(self, batch: Batch) -> Report:
        before = self.state()
        try:
            with np.errstate(over="ignore", invalid="ignore"):  # `move_policy` reports these
                return self.update(batch)
        except BaseException:
            self.restore(before)
            raise

    def _record(self, batch: Batch, waiting: list[Batch], report: Report, began: float) -> None:
        ended, previous = batch.episode_returns, self.history.latest
        self.waiting = waiting
        self.steps, self.episodes = self.steps + len(batch), self.episodes + len(ended)
        self.history.append(
            steps=self.steps,
            episodes=self.episodes,
            returns=ended.sum() / len(ended) if len(ended) else previous["returns"],
            reward_per_step=batch.rewards.sum() / len(batch),
            entropy=-float(batch.log_probs.sum()) / len(batch),
            time=(previous["time"] if self.history else 0) + time.perf_counter() - began,
            **report,
        )


def count_episodes(batches: list[Batch]) -> int:
    return sum(len(batch.episode_returns) for batch in batches)
