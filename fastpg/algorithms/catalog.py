"""The algorithms by name."""

from fastpg.algorithms.base import Agent
from fastpg.algorithms.importance_sampling import ImportanceSamplingPG
from fastpg.algorithms.vanilla import BaselinePG, VanillaPG
from fastpg.runtime.checks import choice

ALGORITHMS: dict[str, type[Agent]] = {
    "vanilla": VanillaPG,
    "baseline": BaselinePG,
    "importance-sampling": ImportanceSamplingPG,
}


def algorithm_named(name: str) -> type[Agent]:
    """By its short name or its class name, in any case."""
    known = ALGORITHMS | {algorithm.__name__: algorithm for algorithm in ALGORITHMS.values()}
    return known[choice("algorithm", name, known)]
