"""Algorithms against each other, over seeds."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastpg.algorithms.catalog import algorithm_named
from fastpg.envs.registry import as_simulator
from fastpg.history import History
from fastpg.plotting import Destination, axes_for
from fastpg.progress import progress_bar
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import whole_number

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Outcome(NamedTuple):
    history: History
    score: float


@dataclasses.dataclass(repr=False)
class Comparison:
    """`outcomes` has one entry per algorithm and seed. Printing it gives the table."""

    outcomes: dict[str, list[Outcome]]
    unit: str

    @property
    def scores(self) -> dict[str, Array]:
        return {name: np.array([run.score for run in runs]) for name, runs in self.outcomes.items()}

    def __repr__(self) -> str:
        width = max(map(len, ["algorithm", *self.outcomes]))
        lines = [f"{'algorithm':{width}}  {'return':>10}  {'95% interval':^22}  {'seconds':>8}"]
        for name, scores in self.scores.items():
            mean, margin = _mean_and_margin(scores)
            interval = (
                f"{mean - margin:.5g} to {mean + margin:.5g}" if len(scores) > 1 else "one seed"
            )
            seconds = np.mean([run.history.time[-1] for run in self.outcomes[name]])
            lines.append(f"{name:{width}}  {mean:10.5g}  {interval:^22}  {seconds:8.2f}")
        return "\n".join(lines)

    def plot(self, path: Destination = None) -> Any:
        """Training returns: the median over seeds, in a band from quartile to quartile."""
        histories = {name: [run.history for run in runs] for name, runs in self.outcomes.items()}
        everything = [history for runs in histories.values() for history in runs]
        y = "returns" if all(history.episodes[-1] for history in everything) else "reward_per_step"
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
    env: Any,
    algorithms: Any,
    *,
    seeds: int | Iterable[int] = 5,
    episodes: int | None = None,
    steps: int | None = None,
    eval_episodes: int = 100,
    executor: "Executor | None" = None,
    progress: bool | None = None,
) -> Comparison:
    """Train each algorithm with each seed, and score all of them on the same fresh episodes.

    `algorithms` lists names or classes, or maps labels to anything that can be called as
    `algorithm(env, seed=seed)`, such as a `functools.partial` with options.
    """
    if not isinstance(algorithms, Mapping):
        listed = [algorithms] if isinstance(algorithms, str | type) else algorithms
        algorithms = {getattr(each, "__name__", str(each)): each for each in listed}
    makers = {k: algorithm_named(v) if isinstance(v, str) else v for k, v in algorithms.items()}
    seeds = list(seeds if isinstance(seeds, Iterable) else range(whole_number("seeds", seeds)))
    if (episodes is None) == (steps is None) or not (makers and seeds):
        raise ValueError("give either episodes or steps, and at least one algorithm and seed")
    unit = "steps" if episodes is None else "episodes"
    budget = {unit: whole_number(unit, steps if episodes is None else episodes)}
    eval_episodes, simulator = whole_number("eval_episodes", eval_episodes), as_simulator(env)
    for make in makers.values():  # so that a bad option does not surface an hour in
        make(simulator, seed=seeds[0])

    jobs = [
        (simulator.description, make, seed, budget, eval_episodes)
        for make in makers.values()
        for seed in seeds
    ]
    if executor is None:
        finishing = (_run(*job) for job in jobs)
    else:
        import cloudpickle

        finishing = (
            outcome
            for outcome in executor.map(_run_pickled, [cloudpickle.dumps(job) for job in jobs])
        )
    done: list[Outcome] = []
    with progress_bar(len(jobs), "run", progress) as advance:
        for outcome in finishing:
            done.append(outcome)
            advance(len(done), outcome.score)
    count = len(seeds)
    return Comparison(
        {name: done[i * count : (i + 1) * count] for i, name in enumerate(makers)}, unit
    )


def _run(env: Any, make: Any, seed: int, budget: dict[str, int], eval_episodes: int) -> Outcome:
    agent = make(env, seed=seed)
    try:
        history = agent.learn(**budget, progress=False)
        return Outcome(history, float(agent.score(eval_episodes, seed=2**62).mean()))
    finally:
        agent.close()


def _run_pickled(job: bytes) -> Outcome:
    """cloudpickle carries the lambdas and local functions that executors' own pickling refuses."""
    import cloudpickle

    return _run(*cloudpickle.loads(job))
