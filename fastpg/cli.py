"""The `fastpg` command."""

import argparse
import sys
import time
from collections.abc import Sequence

from fastpg.algorithms.catalog import ALGORITHMS, algorithm_named
from fastpg.archive import require_writable
from fastpg.c_api import write_library

DEFAULT_STEPS = 1_000_000


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fastpg")
    commands = parser.add_subparsers(required=True)
    export = commands.add_parser("export-c", help="write a C library that needs no Python")
    export.add_argument("directory")
    export.set_defaults(run=lambda arguments: print(*write_library(arguments.directory), sep="\n"))
    train = commands.add_parser("train", help="train a policy")
    train.set_defaults(run=_train)
    train.add_argument("env", help="an environment id, such as CartPole-v1")
    train.add_argument("--algo", default="ppo", help=", ".join(ALGORITHMS))
    budget = train.add_mutually_exclusive_group()
    budget.add_argument("--steps", type=float, help=f"default: {DEFAULT_STEPS:,}")
    budget.add_argument("--episodes", type=float)
    train.add_argument("--seed", type=int)
    train.add_argument("--save", metavar="FILE")
    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (ValueError, OSError, MemoryError, FloatingPointError, RuntimeError) as error:
        print(f"fastpg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _train(arguments: argparse.Namespace) -> None:
    began = time.perf_counter()
    if arguments.save:
        require_writable(arguments.save)
    agent = algorithm_named(arguments.algo)(arguments.env, seed=arguments.seed)
    unset = arguments.steps is None and arguments.episodes is None
    agent.learn(episodes=arguments.episodes, steps=DEFAULT_STEPS if unset else arguments.steps)
    if arguments.save:
        agent.save(arguments.save)
    returns = agent.evaluate(seed=arguments.seed)
    print(f"return    {returns.mean():.1f} +- {returns.std():.1f} over {len(returns)} episodes")
    print(f"episodes  {agent.episodes:,}")
    print(f"steps     {agent.steps:,}")
    print(f"time      {time.perf_counter() - began:.2f} s")
