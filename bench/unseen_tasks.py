"""Tasks that were written after PPO's defaults were fixed, in engineers' own units.

Each gives an environment, and the return of the best controller that we know for it.
"""

import itertools
import math

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformAction, TransformObservation

import fastpg


def best_linear(env, candidates):
    """The best greedy return among linear policies, each given as (weights, bias)."""
    policy, returns = fastpg.NetworkPolicy(env), []
    for policy.weights, policy.bias in candidates:
        returns.append(fastpg.evaluate(env, policy, deterministic=True, seed=0).mean())
    return max(returns)


def kiln():
    """Hold 1,100 K with up to 90 kW. The heat arrives 12 steps late, and the cost is in euros."""

    def reset(state, params, rng):
        state[0], state[1] = rng.uniform(1000, 1150), rng.uniform(0.9, 1.1)
        state[2:] = 40_000.0

    def step(state, action, params, rng):
        for late in range(13, 2, -1):
            state[late] = state[late - 1]
        state[2] = action[0]
        state[0] += (state[13] - 50 * state[1] * (state[0] - 290)) / 2000 + rng.normal(0, 0.5)
        return 0.4 - 1e-6 * action[0] - 2e-5 * (state[0] - 1100) ** 2, False

    spaces = {"observation_space": Box(0, 3000, (1,)), "action_space": Box(0, 90_000, (1,))}
    env = fastpg.NumbaEnv(reset, step, **spaces, state_size=14, max_steps=300)
    grid = itertools.product(range(0, 301, 20), range(36_000, 45_001, 1000))
    return env, best_linear(env, [([[-gain]], [bias + 1100 * gain]) for gain, bias in grid])


def overhaul():
    """Run a pump or overhaul it, by its vibration in metres. A failure ends the episode."""

    def reset(state, params, rng):
        state[0] = 2e-5

    def step(state, action, params, rng):
        if action == 1:
            state[0] = 2e-5
            return -9000.0, False
        state[0] += rng.exponential(1e-6)
        return 1500.0, rng.random() < 1 / (1 + math.exp((5e-5 - state[0]) / 2e-6))

    spaces = {"observation_space": Box(0, 1, (1,)), "action_space": Discrete(2)}
    env = fastpg.NumbaEnv(reset, step, **spaces, max_steps=400)
    rules = [([[0], [1e6]], [0, -microns]) for microns in range(25, 50)]
    return env, best_linear(env, rules)


def mill():
    """A linear plant with 14 gauges and 10 actuators, whose units span eight decades."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(14, 14))
    A *= 0.97 / np.abs(np.linalg.eigvals(A)).max()
    parameters = {"A": A, "B": 0.2 * rng.normal(size=(14, 10)), "noise_std": 0.1, "horizon": 50}
    plant = fastpg.make("LQR", **parameters)
    gauge, actuator = 10 ** rng.uniform(-4, 4, 14), 10 ** rng.uniform(-4, 4, 10)

    def make():
        env = gymnasium.Wrapper(fastpg.make("LQR", **parameters))
        env = TransformObservation(env, lambda x: gauge * (x + 40), Box(-np.inf, np.inf, (14,)))
        limits = Box(np.float32(7 * actuator), np.float32(13 * actuator))
        return TransformAction(env, lambda u: u / actuator - 10, limits)

    best = fastpg.GaussianPolicy(plant)
    best.weights = plant.optimal_gain
    return make, fastpg.evaluate(plant, best, deterministic=True, seed=0).mean()


def public(env_id):
    """One of Gymnasium's, with the return that it calls solved."""
    return env_id, gymnasium.spec(env_id).reward_threshold
