"""The command line's grammar."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.cli import commands
from fastpg.cli.literals import literal
from fastpg.runtime.checks import choice

_OPTIONS_HELP = (
    "Any option of the algorithm may follow, as in --learning-rate 3e-4; see `fastpg list`."
)


class UsageError(ValueError):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.replace("-", "_"), value


def _option(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals:
        return name, commands.NO_VALUE
    if name.lower().endswith("hidden"):  # 64,64 or 64x64, or nothing for a linear model
        return name, tuple(map(literal, re.findall(r"[^\s,x()\[\]]+", value)))
    if name.lower() == "metrics":  # cost,overloads
        return name, re.findall(r"[^\s,]+", value)
    if name.lower() == "limits":  # cost=3,overloads=2
        return name, {
            k: literal(v) for k, _, v in (part.partition("=") for part in value.split(","))
        }
    return name, literal(value)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="fastpg", description="Policy gradients in compiled code.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Any, summary: str, epilog: str | None = None) -> Any:
        added = subparsers.add_parser(
            name, help=summary, description=summary, epilog=epilog, allow_abbrev=False
        )
        added.set_defaults(run=run, takes_options=bool(epilog), parser=added)
        return added

    train = command("train", commands.train, "train a policy, then evaluate it", _OPTIONS_HELP)
    evaluate = command("evaluate", commands.evaluate, "evaluate a saved agent")
    compare = command(
        "compare", commands.compare, "train several algorithms over seeds", _OPTIONS_HELP
    )
    command("list", commands.list_choices, "list the environments, algorithms and options")
    command("info", commands.info, "show versions, threads and the cache")
    command("export-c", commands.export_c, "write a C library that needs no Python").add_argument(
        "directory"
    )

    env_help = "an id such as CartPole-v1, or your own as module:name"
    train.add_argument("env", nargs="?", help=env_help)
    train.add_argument("--algo", help=f"{', '.join(ALGORITHMS)} (default: ppo)")
    train.add_argument(
        "--save", metavar="FILE", help="checkpoint; also written on Ctrl-C, SIGTERM and errors"
    )
    train.add_argument("--save-every", metavar="EPISODES", type=literal)
    train.add_argument(
        "--resume", metavar="FILE", help="continue this checkpoint, saving back to it"
    )
    train.add_argument("--csv", metavar="FILE", help="write the history")
    train.add_argument("--tensorboard", metavar="DIRECTORY", help="write the history for it")
    train.add_argument("--eval-every", metavar="STEPS", type=literal, help="evaluate as it trains")
    train.add_argument("--save-best", metavar="FILE", help="keep the agent that evaluated best")
    evaluate.add_argument("file")
    evaluate.add_argument("--env", help=env_help)
    evaluate.add_argument(
        "--episodes",
        "--eval-episodes",
        dest="eval_episodes",
        type=literal,
        help="default: 100, or 3 if they are drawn",
    )
    evaluate.add_argument("--workers", type=literal, help="default: one for each core; 0 for none")
    drawn = evaluate.add_mutually_exclusive_group()
    drawn.add_argument("--render", action="store_true", help="show the episodes in a window")
    drawn.add_argument("--video", metavar="FILE", help="record them, as an .mp4 for example")
    compare.add_argument("env", help=env_help)
    compare.add_argument("--algos", "--algo", nargs="+", default=["baseline", "natural", "ppo"])
    compare.add_argument("--seeds", type=literal, default=5, help="how many (default: 5)")
    for each in (train, compare):
        budget = each.add_mutually_exclusive_group()
        budget.add_argument("--steps", type=literal, help=f"default: {commands.DEFAULT_STEPS:,}")
        budget.add_argument("--episodes", type=literal)
        each.add_argument(
            "--eval-episodes",
            type=literal,
            default=commands.DEFAULT_EVAL_EPISODES,
            help="default: %(default)s",
        )
        each.add_argument("--plot", metavar="FILE")
    for each in (train, evaluate):
        each.add_argument("--seed", type=literal)
        each.add_argument(
            "--deterministic", action="store_true", help="evaluate the likeliest actions"
        )
    for each in (train, evaluate, compare):
        each.add_argument(
            "--env-param", type=_assignment, action="append", default=[], metavar="NAME=VALUE"
        )

    arguments, extras = parser.parse_known_args(_with_values_attached(argv, subparsers.choices))
    if extras and not (arguments.takes_options and all(word.startswith("--") for word in extras)):
        arguments.parser.error(f"unexpected {' '.join(extras)}")
    arguments.options = dict(_option(word[2:]) for word in extras)
    arguments.flags = [flag[2:] for flag in _flags_of(arguments.parser)]
    return arguments


def _flags_of(parser: argparse.ArgumentParser) -> set[str]:
    return set(re.findall(r"--[\w-]+", parser.format_usage())) | {"--help", "--algo"}


def _with_values_attached(argv: Sequence[str] | None, parsers: Any) -> list[str]:
    """`--gamma 0.9` as `--gamma=0.9`, or argparse would take the 0.9 for the environment."""
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or words[0].startswith("-"):
        return words
    joined = [choice("command", words[0], parsers)]
    known = _flags_of(parsers[joined[0]])
    for word in words[1:]:
        last = joined[-1]
        if last.startswith("--") and last not in known and "=" not in last and word[:2] != "--":
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined
