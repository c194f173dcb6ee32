"""Nonlinear plants that were written after replay's defaults were fixed, in their own units."""

import math

import numpy as np
from gymnasium.spaces import Box

import fastpg


def gauges(count):
    return Box(-np.inf, np.inf, (count,))


def levitator():
    """Noisy: float a ball 20 mm under a magnet, in a draught, with a sensor that jitters."""

    def reset(state, params, rng):
        state[0], state[1] = rng.uniform(0.016, 0.024), 0.0
        state[2], state[3] = state[0], 0.0

    def step(state, action, params, rng):
        lift = 9.81 * (action[0] / 0.8) ** 2 * (0.02 / state[2]) ** 2
        state[3] += 0.01 * (9.81 - lift + rng.normal(0, 1.5))
        state[2] += 0.01 * state[3]
        state[0], state[1] = state[2] + rng.normal(0, 3e-4), state[3] + rng.normal(0, 0.01)
        reward = math.exp(-(((state[2] - 0.02) / 0.003) ** 2)) + rng.normal(0, 0.3)
        return reward, not 0.008 < state[2] < 0.04

    spaces = {"observation_space": gauges(2), "action_space": Box(0, 2, (1,))}
    return fastpg.NumbaEnv(reset, step, **spaces, state_size=4, max_steps=150)


def tanker():
    """Delayed: bring a ship onto its course. Its rudder obeys 5 steps late."""

    def reset(state, params, rng):
        state[:] = 0.0
        state[0] = rng.uniform(-60, 60)

    def step(state, action, params, rng):
        rudder = state[6]
        for late in range(6, 2, -1):
            state[late] = state[late - 1]
        state[2] = action[0]
        state[1] += 0.1 * (0.08 * rudder + 0.2 * state[1] - 0.3 * state[1] ** 3)
        state[0] += 2 * state[1]
        return -abs(state[0]) / 60, False

    spaces = {"observation_space": gauges(2), "action_space": Box(-35, 35, (1,))}
    return fastpg.NumbaEnv(reset, step, **spaces, state_size=7, max_steps=120)


def crane():
    """Contact: lower a load onto a deck, gently, and let it rest there.

    The deck stops it dead, and a touchdown faster than 0.4 m/s rebounds and is fined.
    """

    def reset(state, params, rng):
        state[0], state[1] = rng.uniform(1.0, 3.0), rng.uniform(-0.5, 0.5)

    def step(state, action, params, rng):
        state[1] += 0.1 * (action[0] / 800 - 9.81 - 0.3 * state[1])
        state[0] += 0.1 * state[1]
        if state[0] > 0:
            return -0.3 * min(state[0], 5.0), False
        speed = -state[1]
        state[0], state[1] = 0.0, 0.8 * speed if speed > 0.4 else 0.0
        return (1.0 if speed <= 0.4 else -3 * speed), False

    spaces = {"observation_space": gauges(2), "action_space": Box(5000, 11_000, (1,))}
    return fastpg.NumbaEnv(reset, step, **spaces, state_size=2, max_steps=100)


PLANTS = {"levitator": levitator, "tanker": tanker, "crane": crane}
