"""What each command does."""

import contextlib
import functools
import importlib
import itertools
import os
import pickle
import platform
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from fastpg.algorithms.agent import Agent
from fastpg.algorithms.catalog import ALGORITHMS, algorithm_named
from fastpg.c_api import write_library
from fastpg.cli.literals import literal
from fastpg.compiler import machine
from fastpg.compiler.cache import cache_directory
from fastpg.envs.registry import BUILT_IN, as_simulator, make_simulator
from fastpg.envs.simulator import Simulator
from fastpg.experiments import comparison
from fastpg.experiments.evaluation import Evaluation
from fastpg.experiments.loading import CheckpointError, load, read_notes
from fastpg.experiments.playing import play
from fastpg.experiments.scoring import steps_to_score
from fastpg.runtime.arrays import Array
from fastpg.runtime.checks import choice, whole_number
from fastpg.runtime.files import require_writable
from fastpg.runtime.threads import get_num_threads, usable_threads
from fastpg.training.algorithm import POLICY_SHAPE
from fastpg.training.logs import CsvLog, LineLog, TensorBoardLog
from fastpg.training.loop import Budget, Loop
from fastpg.training.options import Option
from fastpg.training.plotting import require_plottable
from fastpg.training.progress import is_watched
from fastpg.training.spellings import our_spelling

DEFAULT_STEPS = 200_000
DEFAULT_EVAL_EPISODES, DRAWN_EPISODES = 100, 3
SECONDS_BETWEEN_LINES = 10
NO_VALUE = object()  # what an option is given when its flag stands alone


def train(arguments: Namespace) -> None:
    began, save = time.perf_counter(), arguments.save or arguments.resume
    _check_outputs(arguments, save, arguments.csv, arguments.save_best)
    if arguments.resume:
        _require_distinct(arguments.resume, arguments.csv, arguments.plot)
    if arguments.save_best and arguments.eval_every is None:
        raise ValueError("--save-best needs --eval-every STEPS")
    if arguments.save_every is not None and not save:
        raise ValueError("--save-every needs --save FILE")
    agent = _resumed(arguments) if arguments.resume else _new_agent(arguments)
    if agent.workers is None:
        agent.workers = _workers_for(agent.simulator)
    if arguments.env:
        agent.notes |= {"env": arguments.env, "env_params": dict(arguments.env_param)}
    every = agent.notes.get("save_every") if arguments.save_every is None else arguments.save_every
    loop, budget = Loop(agent, save, every), _budget(arguments)
    watchers = _watchers(arguments)
    log = CsvLog(arguments.csv) if arguments.csv else None

    def say_what_is_saved() -> None:
        if (steps := loop.autosave.steps_on_disk) is not None:
            print(f"saved {save} after {steps:,} steps", file=sys.stderr)

    def last_words() -> None:
        loop.save_before_exit()
        say_what_is_saved()

    arguments.watchdog.last_words = last_words
    try:
        loop.learn(budget, [*watchers, log] if log else watchers, progress=None)
    finally:
        say_what_is_saved()
        if log and agent.history:  # the rows since its last call
            log(agent)
    if arguments.plot:
        agent.history.plot(arguments.plot)
    _report(agent, arguments, began, agent.evaluate)


def evaluate(arguments: Namespace) -> None:
    began = time.perf_counter()
    _require_distinct(arguments.file, arguments.video)
    agent, drawn = _loaded(arguments.file, arguments), arguments.render or arguments.video
    if arguments.eval_episodes is None:
        arguments.eval_episodes = DRAWN_EPISODES if drawn else DEFAULT_EVAL_EPISODES
    whole_number("--episodes", arguments.eval_episodes)
    agent.workers = (
        _workers_for(agent.simulator) if arguments.workers is None else arguments.workers
    )
    drawing = functools.partial(play, agent.simulator, agent.policy, video=arguments.video)
    _report(agent, arguments, began, drawing if drawn else agent.evaluate)


def compare(arguments: Namespace) -> None:
    _check_outputs(arguments)
    kinds = {name: algorithm_named(name) for word in arguments.algos for name in word.split(",")}
    options, budget = _options(arguments, *kinds.values()), _budget(arguments)
    simulator = as_simulator(_environment(arguments))
    workers = options.pop("workers", None)
    makers = {
        name: functools.partial(kind, **{k: v for k, v in options.items() if k in kind.options})
        for name, kind in kinds.items()
    }
    result = comparison.compare(
        simulator,
        makers,
        workers=_workers_for(simulator) if workers is None else workers,
        seeds=arguments.seeds,
        eval_episodes=arguments.eval_episodes,
        steps=budget.amount if budget.unit == "steps" else None,
        episodes=arguments.episodes,
    )
    print(result)
    if arguments.plot:
        result.plot(arguments.plot)


def list_choices(arguments: Namespace) -> None:
    print("Compiled environments (any other id goes to Gymnasium):", *BUILT_IN, sep="\n  ")
    print("\nAlgorithms, and their options' defaults:")
    for name, kind in ALGORITHMS.items():
        flags = (
            f"{'--' + k.replace('_', '-') + ' ' + str(option.default):36}{option.help}"
            for k, option in _flags_of(kind).items()
        )
        print(f"  {name} ({kind.__name__})", *flags, sep="\n      ")


def info(arguments: Namespace) -> None:
    from importlib.metadata import version

    cached = list(cache_directory().glob("*-*"))
    lines = {name: version(name) for name in ("fastpg-rl", "numba", "numpy", "gymnasium")}
    lines |= {"python": platform.python_version(), "cpu": machine.target().cpu}
    lines |= {
        "threads": str(get_num_threads()),
        "cache": f"{cache_directory()} ({len(cached)} kernels)",
    }
    for name, value in lines.items():
        print(f"{name:10} {value}")


def export_c(arguments: Namespace) -> None:
    print(*write_library(arguments.directory), sep="\n")


def _flags_of(kind: type[Agent]) -> dict[str, Option[Any]]:
    others = ("env", "policy", "seed", "executor", "features")
    return {name: option for name, option in kind.options.items() if name not in others}


def _options(arguments: Namespace, *kinds: type[Agent]) -> dict[str, Any]:
    known = {name: option for kind in kinds for name, option in _flags_of(kind).items()}
    owner = f"{kinds[0].__name__} option" if len(kinds) == 1 else "option"
    options = {}
    for spelling, value in arguments.options.items():
        ours = our_spelling(spelling, known)
        if ours and spelling.lower().replace("-", "_") not in known:
            advice = "--" + ours.replace("_", "-") if ours in known else ours
            raise ValueError(f"unknown {owner} {spelling!r}; use {advice}")
        name = choice(owner, spelling, [*known, *sorted(arguments.flags)])
        if name not in known:
            raise ValueError(f"--{spelling} is spelt --{name}")
        if value is NO_VALUE and not isinstance(known[name].default, bool):
            raise ValueError(f"--{spelling} needs a value")
        options[name] = True if value is NO_VALUE else value
    return options


def _workers_for(simulator: Simulator) -> int:
    """One for each core, unless threads will have them all, or it cannot leave this process."""
    if usable_threads() == 1 or simulator.thread_safe or simulator.why_not_in_workers:
        return 0
    try:
        cloudpickle.dumps(simulator.description)
    except TypeError, pickle.PicklingError:
        return 0
    return usable_threads()


def _watchers(arguments: Namespace) -> list[Callable[[Agent], object]]:
    watchers: list[Callable[[Agent], object]] = []
    if arguments.eval_every is not None:
        every = whole_number("--eval-every", arguments.eval_every)
        watchers.append(Evaluation(every, save_to=arguments.save_best))
    if arguments.tensorboard:
        watchers.append(TensorBoardLog(arguments.tensorboard))
    return watchers if is_watched() else [*watchers, LineLog(SECONDS_BETWEEN_LINES)]


def _budget(arguments: Namespace) -> Budget:
    unset = arguments.steps is None and arguments.episodes is None
    return Budget.of(arguments.episodes, DEFAULT_STEPS if unset else arguments.steps)


def _check_outputs(arguments: Namespace, *paths: str | None) -> None:
    whole_number("--eval-episodes", arguments.eval_episodes, least=0)
    _require_distinct(*paths, arguments.plot)
    for path in filter(None, (*paths, arguments.plot)):
        require_writable(path)
    if arguments.plot:
        require_plottable(arguments.plot)


def _require_distinct(*paths: str | None) -> None:
    for first, second in itertools.combinations(filter(None, paths), 2):
        linked = (
            os.path.isfile(first) and os.path.isfile(second) and os.path.samefile(first, second)
        )
        if linked or os.path.realpath(first) == os.path.realpath(second):
            raise ValueError(f"{second} would overwrite {first}; each needs a file of its own")


def _environment(arguments: Namespace) -> Any:
    """An id; or `module:name`, for an environment, a function that makes one, or an id that
    importing the module registers.
    """
    name, params = arguments.env, {key: literal(text) for key, text in arguments.env_param}
    if name is None and params:
        raise ValueError("--env-param needs the environment to be named too")
    if name and ":" in name:
        module, _, name = name.rpartition(":")
        sys.path.insert(0, os.getcwd())
        members = vars(importlib.import_module(module.removesuffix(".py").replace(os.sep, ".")))
        if name not in gymnasium.registry or name in members:
            found = members[name if name in members else choice(f"name in {module}", name, members)]
            return functools.partial(found, **params) if params else found
    return name if name is None or not params else make_simulator(name, params)


def _new_agent(arguments: Namespace) -> Agent:
    if arguments.env is None:
        raise ValueError("name an environment, as in `fastpg train CartPole-v1`, or use --resume")
    kind = algorithm_named(arguments.algo or "ppo")
    return kind(_environment(arguments), seed=arguments.seed, **_options(arguments, kind))


def _loaded(path: str, arguments: Namespace, **options: Any) -> Agent:
    """Naming the saved environment again keeps its saved parameters."""
    notes = read_notes(path)
    if arguments.env and arguments.env == notes.get("env"):
        arguments.env_param = list((notes["env_params"] | dict(arguments.env_param)).items())
    env = _environment(arguments)
    if isinstance(env, str):
        with contextlib.suppress(CheckpointError):
            agent = load(path, **options)
            if agent.simulator.name == as_simulator(env).name:
                return agent
    return load(path, env=env, **options)


def _resumed(arguments: Namespace) -> Agent:
    options = _options(arguments, *ALGORITHMS.values())
    shape = {name: options.pop(name) for name in POLICY_SHAPE if name in options}
    if arguments.seed is not None:
        options["seed"] = arguments.seed
    agent = _loaded(arguments.resume, arguments, **options)
    if arguments.algo and algorithm_named(arguments.algo) is not type(agent):
        raise ValueError(f"{arguments.resume} holds {type(agent).__name__}; leave out --algo")
    for name, value in shape.items():
        if not np.array_equal(value, saved := getattr(agent, name)):
            raise ValueError(f"{arguments.resume} holds {name} {saved}; leave out --{name}")
    return agent


def _report(agent: Agent, arguments: Namespace, began: float, score: Callable[..., Array]) -> None:
    if arguments.eval_episodes:
        steps = steps_to_score(agent)
        scores = score(
            episodes=arguments.eval_episodes,
            steps=steps,
            seed=arguments.seed,
            deterministic=arguments.deterministic,
        )
        label, runs = ("per step", "runs") if steps else ("return", "episodes")
        print(f"{label:10}{scores.mean():.5g} (s.d. {scores.std():.3g} over {len(scores)} {runs})")
    print(f"episodes  {agent.episodes:,}")
    print(f"steps     {agent.steps:,}")
    print(f"time      {time.perf_counter() - began:.2f} s")
