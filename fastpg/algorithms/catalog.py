"""The built-in algorithms by name."""

from fastpg.algorithms.advantage import AdvantagePG
from fastpg.algorithms.agent import Agent
from fastpg.algorithms.importance_sampling import ImportanceSamplingPG
from fastpg.algorithms.natural import NaturalPG
from fastpg.algorithms.ppo import PPO
from fastpg.algorithms.trpo import TRPO
from fastpg.algorithms.vanilla import BaselinePG, VanillaPG
from fastpg.runtime.checks import choice

ALGORITHMS: dict[str, type[Agent]] = {
    str(kind.name): kind
    for kind in (VanillaPG, BaselinePG, AdvantagePG, NaturalPG, ImportanceSamplingPG, TRPO, PPO)
}


def algorithm_named(name: str) -> type[Agent]:
    """By its short name or its class name, in any case."""
    known = ALGORITHMS | {algorithm.__name__: algorithm for algorithm in ALGORITHMS.values()}
    return known[choice("algorithm", name, known)]
