"""Every feature through every interface, at odd sizes: the table to search for slow corners."""

import functools
import timeit

import gymnasium
import numba
import numpy as np
import pytest
import torch
from processes import python

import fastpg
from fastpg import kernels
from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.envs.registry import BUILT_IN

SHAPES = [(37, 3), (1001, 77), (3001, 1333)]


def cost(function, units):
    """Nanoseconds per unit, as text."""
    once = min(timeit.repeat(function, number=1, repeat=2))
    calls = int(0.01 / once) + 1
    seconds = min(timeit.repeat(function, number=calls, repeat=3)) / calls if once < 0.3 else once
    return f"{1e9 * seconds / units:9.3g}"


ENDS = {"gamma": 0.99, "last_value": 0.0}
CALLS = {
    "discounted_returns": lambda x, ends: fastpg.discounted_returns(x, terminated=ends, **ENDS),
    "n_step_returns": lambda x, ends: fastpg.n_step_returns(x, x, n=9, terminated=ends, **ENDS),
    "gae": lambda x, ends: fastpg.gae(x, x, lam=0.9, terminated=ends, **ENDS),
    "vtrace": lambda x, ends: fastpg.vtrace(x, x, x, terminated=ends, **ENDS),
    "retrace": lambda x, ends: fastpg.retrace(x, x, x, x, terminated=ends, **ENDS),
    "normalize_advantages": lambda x, ends: fastpg.normalize_advantages(x),
    "cumulative_log_weights": lambda x, ends: fastpg.cumulative_log_weights(x, mask=ends),
    "trajectory_log_weights": lambda x, ends: fastpg.trajectory_log_weights(x),
    "mixture_log_weights": lambda x, ends: fastpg.mixture_log_weights(x[0], x, np.ones(len(x))),
    "effective_sample_size": lambda x, ends: fastpg.effective_sample_size(x),
    "off_policy_value": lambda x, ends: fastpg.off_policy_value(x, x, gamma=0.99),
    "next_step_autoreset": lambda x, ends: fastpg.next_step_autoreset(
        x, ends, ends, last_value=0.0, ended_before=False
    ),
}


def arrays(shape, dtype=np.float32):
    x = 0.01 * np.random.default_rng(0).normal(size=shape).astype(dtype)
    return x, x > 0.02


@pytest.mark.parametrize("name", CALLS)
def test_estimator(report, name):
    """Nanoseconds per element, for each of SHAPES, from NumPy and then from torch."""
    inputs = [arrays(shape) for shape in SHAPES]
    inputs += [tuple(map(torch.from_numpy, pair)) for pair in inputs]
    report(
        "".join(
            cost(functools.partial(CALLS[name], *pair), np.prod(pair[0].shape)) for pair in inputs
        )
    )


@pytest.mark.parametrize("hidden", [(), (48, 48)], ids=str)
def test_policy(report, hidden):
    """Nanoseconds per row, for 1 and for 100,003 rows."""
    policy = fastpg.GaussianPolicy("LQR", hidden=hidden)
    data, jitted = policy.export(), numba.njit(lambda data, rows: kernels.act(data, rows))
    batches = [fastpg.rollout("LQR", policy, steps=steps) for steps in (1, 100_003)]
    calls = {
        "act": lambda b: policy.act(b.observations),
        "njit act": lambda b: jitted(data, b.observations),
        "log_prob": lambda b: policy.log_prob(b.observations, b.actions),
        "gradient": lambda b: fastpg.policy_gradient(policy, b, b.rewards),
    }
    report(
        "; ".join(
            name + "".join(cost(functools.partial(call, b), len(b)) for b in batches)
            for name, call in calls.items()
        )
    )


@pytest.mark.parametrize("env_id", [name for name in BUILT_IN if name != "TabularMDP"])
def test_environment(report, env_id):
    """Nanoseconds per step: 1 and 777 environments, whole episodes, and Gymnasium's own if any."""
    env = fastpg.make(env_id, max_steps=150)
    run = functools.partial(fastpg.rollout, policy=fastpg.VanillaPG(env).policy, seed=0)
    requests = [
        (env, {"steps": 3001}),
        (env, {"steps": 301, "num_envs": 777}),
        (env, {"episodes": 3001}),
    ]
    if env_id in gymnasium.registry:
        requests.append((gymnasium.make(env_id), {"steps": 1001}))
    report("".join(cost(functools.partial(run, e, **k), len(run(e, **k))) for e, k in requests))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_algorithm(report, tmp_path, name):
    """Nanoseconds per step learnt on CartPole, LQR and FrozenLake; then to save and to load."""
    line = ""
    for env in ("CartPole-v1", "LQR", "FrozenLake-v1"):
        agent, steps = (
            ALGORITHMS[name](env, seed=0),
            2000 if name == "importance-sampling" else 50_000,
        )
        agent.learn(steps=steps)
        line += cost(functools.partial(agent.learn, steps=steps), steps)
    save, load = (functools.partial(call, tmp_path / "agent") for call in (agent.save, fastpg.load))
    report(line + cost(save, 1) + cost(load, 1))


@pytest.mark.parametrize("command", ["info", "train CartPole-v1", "train CartPole-v1 --steps 2e6"])
def test_command_line(report, command):
    """Nanoseconds for the whole process."""
    report(
        cost(lambda: python(f"import fastpg.cli; assert not fastpg.cli.main({command.split()})"), 1)
    )
