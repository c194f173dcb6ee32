"""Algorithms against each other, over seeds."""

import collections
import contextlib
import dataclasses
import threading
import weakref
from collections.abc import Callable, Container, Generator, Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastpg.algorithms.agent import Agent
from fastpg.algorithms.catalog import algorithm_named
from fastpg.envs.kinds import EnvLike
from fastpg.envs.registry import as_simulator
from fastpg.experiments.scoring import steps_to_score
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number
from fastpg.runtime.files import PathLike
from fastpg.runtime.pools import pool_for
from fastpg.runtime.pools.base import Pool
from fastpg.runtime.threads import usable_threads, work_alone
from fastpg.sampling.one_off import evaluate
from fastpg.sampling.running import CONTINUING_STEPS
from fastpg.training.history import History
from fastpg.training.loop import Budget
from fastpg.training.plotting import axes_for
from fastpg.training.progress import progress_bar

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Rival = str | Callable[..., Agent]

_EVALUATION_SEED = 2**62


class Outcome(NamedTuple):
    """One run. If `per_step`, the score is a mean reward per step, not a mean return."""

    history: History
    score: float
    policy: Policy
    per_step: bool


@dataclasses.dataclass(repr=False)
class Comparison:
    """The result of `compare`. Printing it gives a table, with 95% intervals over the seeds.

    Attributes
    ----------
    outcomes : dict
        For each algorithm, one run per seed, with its `history`, `score` and trained `policy`.
    unit : str
        Of the budget: "steps" or "episodes".
    """

    outcomes: dict[str, list[Outcome]]
    unit: str

    @property
    def scores(self) -> dict[str, Array]:
        """For each algorithm, one mean evaluated return per seed."""
        return {name: np.array([run.score for run in runs]) for name, runs in self.outcomes.items()}

    def __repr__(self) -> str:
        width = max(map(len, ["algorithm", *self.outcomes]))
        measure = "per step" if next(iter(self.outcomes.values()))[0].per_step else "return"
        lines = [f"{'algorithm':{width}}  {measure:>10}  {'95% interval':^22}  {'seconds':>8}"]
        for name, scores in self.scores.items():
            mean, margin = _mean_and_margin(scores)
            interval = (
                f"{mean - margin:.5g} to {mean + margin:.5g}" if len(scores) > 1 else "one seed"
            )
            seconds = np.mean([run.history.time[-1] for run in self.outcomes[name]])
            lines.append(f"{name:{width}}  {mean:10.5g}  {interval:^22}  {seconds:8.2f}")
        return "\n".join(lines)

    def plot(self, path: PathLike | None = None) -> "Axes":
        """Draw the median training returns, with quartiles. Saves to `path`; returns the axes."""
        histories = {name: [run.history for run in runs] for name, runs in self.outcomes.items()}
        everything = [history for runs in histories.values() for history in runs]
        y = "returns" if all(history.counted[-1] for history in everything) else "reward_per_step"
        grid = np.linspace(0, min(getattr(history, self.unit)[-1] for history in everything), 200)
        with axes_for(path, self.unit, y) as axes:
            for name, runs in histories.items():
                curves = [np.interp(grid, getattr(run, self.unit), getattr(run, y)) for run in runs]
                low, median, high = np.percentile(curves, [25, 50, 75], axis=0)
                axes.plot(grid, median, label=name.replace("$", r"\$"))
                axes.fill_between(grid, low, high, alpha=0.2)
            axes.legend()
        return axes


def _mean_and_margin(scores: Array) -> tuple[float, float]:
    from scipy.special import stdtrit

    error = scores.std() / np.sqrt(max(len(scores) - 1, 1))
    return float(scores.mean()), float(stdtrit(len(scores) - 1, 0.975) * error)


def compare(
    env: EnvLike,
    algorithms: Rival | Iterable[Rival] | Mapping[str, Rival],
    *,
    seeds: int | Iterable[int] = 5,
    episodes: int | None = None,
    steps: int | None = None,
    eval_episodes: int = 100,
    workers: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Train each algorithm with each seed, and score all of them on the same fresh episodes.

    Parameters
    ----------
    env
        An id, an environment, or a function that makes one.
    algorithms : list or dict
        Names, classes, or anything that can be called as `algorithm(env, seed=seed)`, such as a
        `functools.partial` with options. A dict gives them labels. If one supplies a policy, each
        run trains a copy of it.
    seeds : int or iterable of int
        How many, or which.
    episodes, steps : int
        The budget of each run. Give one of them.
    eval_episodes : int
        Episodes that each run is scored on.
    workers : int, optional
        Make the runs side by side in this many processes. Without them, those of the built-in
        algorithms on a compiled simulator go side by side in threads.
    executor : concurrent.futures.Executor, optional
        Or in these processes, such as a Dask cluster's.
    progress : bool, optional
        Whether to show a bar. By default there is one in a terminal or a notebook.

    Returns
    -------
    Comparison
        If no episode ended in some run, on a task with no time limit, then all runs are scored by
        their reward per step.

    Examples
    --------
    >>> result = fastpg.compare("LQR", ["vanilla", "natural"], seeds=3, episodes=200)
    >>> result.scores["natural"].shape
    (3,)
    """
    makers = _labelled(algorithms)
    seeds = list(seeds if isinstance(seeds, Iterable) else range(whole_number("seeds", seeds)))
    if not (makers and seeds):
        raise ValueError("give at least one algorithm and one seed")
    if len(set(seeds)) < len(seeds):
        raise ValueError(f"a seed that is repeated would narrow the intervals falsely: {seeds}")
    budget, simulator = Budget.of(episodes, steps, least=1), as_simulator(env)
    eval_episodes = whole_number("eval_episodes", eval_episodes)
    # Made now, so that a bad option does not surface an hour in.
    are_built_in = [type(make(simulator, seed=seeds[0])).name for make in makers.values()]
    pool = pool_for(executor, workers, runs_in_threads=False)

    jobs = [
        _Job(simulator.description, make, seed, budget, eval_episodes)
        for make in makers.values()
        for seed in seeds
    ]
    if pool is not None:
        outcomes = _in_processes(jobs, pool)
    else:
        outcomes = _in_threads(jobs, simulator.thread_safe and all(are_built_in))
    done: list[Outcome] = []
    with contextlib.closing(outcomes), progress_bar(len(jobs), "run", progress) as advance:
        for outcome in outcomes:
            done.append(outcome)
            advance(len(done), outcome.score)
    if any(outcome.per_step for outcome in done):
        done = [job.per_step(outcome) for job, outcome in zip(jobs, done, strict=True)]
    runs = iter(done)
    return Comparison({label: [next(runs) for _ in seeds] for label in makers}, budget.unit)


def _labelled(
    algorithms: Rival | Iterable[Rival] | Mapping[str, Rival],
) -> dict[str, Callable[..., Agent]]:
    if isinstance(algorithms, Mapping):
        rivals = dict(algorithms)
    else:
        rivals, seen = {}, collections.Counter[str]()
        for rival in (
            [algorithms] if isinstance(algorithms, str) or callable(algorithms) else algorithms
        ):
            seen[name := getattr(rival, "__name__", str(rival))] += 1
            rivals[name if seen[name] == 1 else f"{name} ({seen[name]})"] = rival
    return {k: algorithm_named(v) if isinstance(v, str) else v for k, v in rivals.items()}


class _Job(NamedTuple):
    env: EnvLike
    make: Callable[..., Agent]
    seed: int
    budget: Budget
    eval_episodes: int

    def run(self) -> Outcome:
        return self.train(self.new_agent())

    def new_agent(self, in_use: Container[Agent] = ()) -> Agent:
        agent = self.make(self.env, seed=self.seed)
        if agent.steps or agent in in_use:
            raise ValueError(f"each run needs a new agent, but {self.make!r} gave {agent!r}")
        agent.policy = agent.policy.copy()  # other runs may start from the same object
        return agent

    def train(self, agent: Agent, stop: Callable[[Agent], object] | None = None) -> Outcome:
        with contextlib.closing(agent):
            agent.learn(**{self.budget.unit: self.budget.amount}, callback=stop, progress=False)  # type: ignore[arg-type]
            steps = steps_to_score(agent)
            scores = agent.evaluate(episodes=self.eval_episodes, steps=steps, seed=_EVALUATION_SEED)
            return Outcome(agent.history, float(scores.mean()), agent.policy, steps is not None)

    def per_step(self, outcome: Outcome) -> Outcome:
        if outcome.per_step:
            return outcome
        rates = evaluate(
            self.env,
            outcome.policy,
            episodes=self.eval_episodes,
            steps=CONTINUING_STEPS,
            seed=_EVALUATION_SEED,
        )
        return outcome._replace(score=float(rates.mean()), per_step=True)


def _in_processes(jobs: list[_Job], pool: Pool) -> Generator[Outcome]:
    with contextlib.closing(pool):
        yield from pool.map([job.run for job in jobs], watched=False)


def _in_threads(jobs: list[_Job], is_safe: bool) -> Generator[Outcome]:
    """A user's own algorithm or Python simulator may share state between runs, so is not safe."""
    threads = min(usable_threads(), len(jobs))
    if threads == 1 or not is_safe:
        yield from map(_Job.run, jobs)
        return
    making, given_up, in_use = threading.Lock(), threading.Event(), weakref.WeakSet[Agent]()

    def run(job: _Job) -> Outcome:
        with making:
            in_use.add(agent := job.new_agent(in_use))
        return job.train(agent, lambda agent: given_up.is_set())

    is_full = threads == usable_threads()
    with ThreadPoolExecutor(threads, "fastpg-run", work_alone if is_full else None) as pool:
        try:
            yield from pool.map(run, jobs)
        finally:
            given_up.set()
