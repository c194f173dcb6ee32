"""The five controller-tuning tasks on which the defaults were chosen."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

import fastpg


class Task(NamedTuple):
    """`best` are those that CMA-ES found in a long search, on hundreds of fixed episodes."""

    env: object
    law: Callable
    start: list
    bounds: list
    best: list
    std: float | None = None
    memory: int = 0

    def policy(self):
        options = {"bounds": self.bounds, "std": self.std, "memory": self.memory}
        return fastpg.FunctionPolicy(self.env, self.law, self.start, **options)


def plant(reset, step, *, seen, actions, states, steps):
    spaces = {"observation_space": Box(-np.inf, np.inf, (seen,)), "action_space": actions}
    return fastpg.NumbaEnv(reset, step, **spaces, state_size=states, max_steps=steps)


def pid(terms, gains, out):
    out[0] = gains[0] * terms[0] + gains[1] * terms[1] + gains[2] * terms[2]


def delayed_servo():
    """A sprung mass under a load. The force arrives four steps of 5 ms late, and saturates."""

    def reset(x, params, rng):  # error, integral, rate, position, target, load, forces on their way
        x[0] = x[4] = rng.uniform(0.05, 0.15)
        x[5] = rng.uniform(-8, 8)

    def step(x, force, params, rng):
        x[2] -= 0.005 * (x[6] + x[5] + 4 * x[2] - 100 * x[3])
        x[3] -= 0.005 * x[2]
        x[6], x[7], x[8], x[9] = x[7], x[8], x[9], force[0]
        x[0] = x[4] - x[3] + rng.normal(0, 2e-4)
        x[1] += 5 * x[0] * (abs(force[0]) < 40)
        return -100 * x[0] ** 2 - 1e-5 * force[0] ** 2, False

    env = plant(reset, step, seen=3, actions=Box(-40, 40, (1,)), states=10, steps=300)
    return Task(env, pid, [300, 0.02, 5], [(0, 1000), (0, 5), (0, 60)], [639, 4.18, 35.2], std=2.0)


def reactor():
    """Seborg's exothermic tank, held by its coolant at 350 K, where it is unstable."""

    def reset(x, params, rng):  # error, integral, rate, concentration, and three temperatures
        x[3], x[4], x[5] = rng.uniform(0.47, 0.53), rng.uniform(346, 353), rng.uniform(345, 355)
        x[0], x[6] = 350 - x[4], 300

    def step(x, coolant, params, rng):
        for _ in range(10):
            reacted = -x[3] * math.expm1(-0.002 * 7.2e10 * math.exp(-8750 / x[4]))
            x[3] += 0.002 * (1 - x[3]) - reacted
            x[4] += 209.2 * reacted + 0.002 * (x[5] - x[4] + 2.092 * (x[6] - x[4]))
            x[6] += 0.04 * (300 + coolant[0] - x[6])
        before, x[0] = x[0], 350 - x[4] + rng.normal(0, 0.05)
        x[1] += 0.02 * x[0] * (abs(coolant[0]) < 30)
        x[2] = (x[0] - before) / 0.02
        return -abs(x[0]) - 0.002 * coolant[0] ** 2, False

    env = plant(reset, step, seen=3, actions=Box(-30, 30, (1,)), states=7, steps=200)
    return Task(env, pid, [3, 0.5, 0.02], [(0, 30), (0, 50), (0, 0.5)], [13, 22.5, 0.309], std=1.5)


def swing_up():
    """Pendulum, by pumping energy until a PD law can catch it."""

    def law(seen, p, out):
        pump = p[0] * seen[2] * (p[1] - 15 * seen[0] - seen[2] ** 2 / 2)
        catch = -p[2] * math.atan2(seen[1], seen[0]) - p[3] * seen[2]
        out[0] = catch if seen[0] > p[4] else pump

    bounds, best = [(0, 1), (5, 25), (0, 30), (0, 8), (0.5, 1)], [0.108, 18.7, 10.8, 2.93, 0.616]
    return Task(fastpg.make("Pendulum-v1"), law, [0.05, 13, 6, 1, 0.9], bounds, best, std=0.2)


def inventory():
    """Order up to S once the stock falls to s, against Poisson demand and a cost for each order."""

    def reset(stock, params, rng):
        stock[0] = rng.integers(10, 30)

    def step(stock, wanted, params, rng):
        ordered = np.rint(wanted[0]) * (wanted[0] >= 5)
        stock[0] += ordered - rng.poisson(10.0)
        return -64.0 * (ordered > 0) - max(stock[0], -9 * stock[0]), False

    def law(stock, levels, out):
        out[0] = (levels[1] - stock[0]) * (stock[0] <= levels[0])

    env = plant(reset, step, seen=1, actions=Box(0, 100, (1,)), states=1, steps=100)
    return Task(env, law, [20, 30], [(0, 50), (10, 100)], [6.16, 37.5], std=1.5)


def battery():
    """A week of buying below one soft price threshold, and selling above another."""

    def reset(x, params, rng):  # price, charge, hour, and the price's noise
        x[0] = 50

    def step(x, wanted, params, rng):
        stored = min(max(wanted[0], -x[1]), 4 - x[1])
        profit = -x[0] * max(stored / 0.95, stored * 0.95) - 2 * abs(stored)
        x[1], x[2], x[3] = x[1] + stored, x[2] + 1, 0.8 * x[3] + rng.normal(0, 5)
        x[0] = 50 + x[3] - 22 * math.sin(math.pi * x[2] / 12)
        return profit, False

    def law(seen, p, out):
        out[0] = (
            -(math.tanh(p[2] * (seen[0] - p[0]) / 2) + math.tanh(p[2] * (seen[0] - p[1]) / 2)) / 2
        )

    env = plant(reset, step, seen=2, actions=Box(-1, 1, (1,)), states=4, steps=168)
    return Task(env, law, [25, 80, 0.1], [(0, 100), (0, 100), (0.01, 1)], [36.8, 61.7, 1], std=0.1)


FIRST_SET = (delayed_servo, reactor, swing_up, inventory, battery)
