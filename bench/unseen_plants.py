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


def juggler():
    """Contact: bounce a ball on a paddle so that it flies to 0.5 m, no lower and no higher."""

    def reset(state, params, rng):
        state[0], state[1], state[2] = rng.uniform(0.15, 0.9), 0.0, 0.0

    def step(state, action, params, rng):
        for _ in range(4):
            speed = action[0] if abs(state[2] + 0.01 * action[0]) < 0.1 else 0.0
            state[2] += 0.01 * speed
            state[1] -= 0.0981
            state[0] += 0.01 * state[1]
            if state[0] < state[2] and state[1] < speed:
                state[0], state[1] = state[2], speed + 0.7 * (speed - state[1])
        apex = state[0] + state[1] ** 2 / 19.62
        return math.exp(-(((apex - 0.5) / 0.15) ** 2)), False

    spaces = {"observation_space": gauges(3), "action_space": Box(-1, 1, (1,))}
    return fastpg.NumbaEnv(reset, step, **spaces, state_size=3, max_steps=120)


PLANTS = {"levitator": levitator, "tanker": tanker, "juggler": juggler}
