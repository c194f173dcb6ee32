"""The speed-up that PPO's phases would allow on more cores than this machine has.

Everything is timed on one thread. Each launch is cut as it would be on the larger machine, and
takes as long as its longest chain of tasks. Memory bandwidth is assumed to keep up.
"""

import collections
import functools
import math
import sys
import time
import timeit

import numba
import numpy as np
import pytest

import fastpg
from fastpg.compiler import cache
from fastpg.kernels import minibatches as kernels
from fastpg.kernels.hosted.conversions import data_of
from fastpg.learning import minibatches
from fastpg.learning.optimizers import Adam
from fastpg.runtime import limits

UPDATES = 3
WAKING, HAND_OVER = 20e-6, 1e-6  # assumed: for a launch's helpers, and for a stage of a minibatch
BATCHES = {
    "large": {"num_envs": 2048, "n_steps": 128, "batch_size": 16_384, "n_epochs": 4},
    "64 environments": {"num_envs": 64, "n_steps": 128, "batch_size": 2048, "n_epochs": 4},
    "defaults": {"batch_size": 256},
}


@numba.njit
def shuffle(order, advantages):
    rows = data_of(order, np.int64)
    kernels._shuffle(rows, len(order), 1)
    return kernels._standardizer(data_of(advantages, np.float32), rows, len(order))


def seconds_of(function):
    return min(timeit.repeat(function, number=1, repeat=5))


def training_chain(agent, work, cores):
    """The actor and the critic have half of the cores each. Steps of Adam count as serial."""
    rows, size = agent.collector.width * agent.quota().steps, agent.policy.params.size
    order, ones = np.empty(rows, np.int64), np.ones(max(rows, size), np.float32)
    trainee = minibatches.Trainee._make([0] * len(minibatches.Trainee._fields))
    trainee = trainee._replace(rows=rows, size=size, batch_size=agent.batch_size)
    parts, _, seats = minibatches._cuts(minibatches.Lesson(trainee, None, agent.policy.model))
    adam = functools.partial(Adam(size).step, ones[:size], ones[:size], 1.0)
    stages = rows / agent.batch_size * (seconds_of(adam) + 3 * HAND_OVER)
    serial = UPDATES * agent.n_epochs * (seconds_of(lambda: shuffle(order, ones)) + stages)
    return serial + work / 2 * math.ceil(parts / min(seats, cores // 2)) / parts


@pytest.mark.parametrize("cores", [8, 32])
@pytest.mark.parametrize("batch", BATCHES)
def test_projection(report, monkeypatch, batch, cores):
    work, chain = collections.Counter(), collections.Counter()

    class Timed:
        def __init__(self, name, *constants):
            self.name, self.kernel = name, cache.kernel.__wrapped__(name, *constants)
            self.address, self.bound = self.kernel.address, self.kernel.bound

        def __call__(self, tasks, threads, *arguments):
            began = time.perf_counter()
            status = self.kernel(tasks, 1, *arguments)
            work[self.name] += (seconds := time.perf_counter() - began)
            chain[self.name] += seconds * math.ceil(tasks / threads) / tasks + WAKING * (
                threads > 1
            )
            return status

    fastpg.PPO("CartPole-v1").learn(steps=1)  # imports the lazy modules, so that they are patched
    timed = functools.cache(Timed)
    for module in list(sys.modules.values()):
        if vars(module).get("kernel") is cache.kernel and module is not cache:
            monkeypatch.setattr(module, "kernel", timed)
    monkeypatch.setattr(limits, "usable_cpus", lambda: cores)

    agent = fastpg.PPO("CartPole-v1", seed=0, **BATCHES[batch])
    steps = agent.learn(steps=1).steps[-1]
    work.clear(), chain.clear()
    began = time.perf_counter()
    agent.learn(steps=UPDATES * steps)
    total = time.perf_counter() - began
    work["Python and NumPy"] = chain["Python and NumPy"] = total - work.total()
    phases, chains = work.copy(), chain.copy()
    chains["minibatches.train_all"] = training_chain(agent, work["minibatches.train_all"], cores)
    assert phases["rollout.advance"] > 0
    report(
        f"{total / chains.total():.1f}x projected; ms of work and of chain an update: "
        + ", ".join(
            f"{name} {1e3 * seconds / UPDATES:.3g} {1e3 * chains[name] / UPDATES:.3g}"
            for name, seconds in phases.most_common(5)
        )
    )
