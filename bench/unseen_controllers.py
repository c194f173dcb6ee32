"""Controller-tuning tasks that were written after the defaults were fixed."""

import math

import numpy as np
from controllers import Task, plant
from gymnasium.spaces import Box, Discrete


def freezer():
    """A compressor that switches on and off at two temperatures, and wears with each start."""

    def reset(x, params, rng):  # air, evaporator, and whether it ran
        x[0] = x[1] = rng.uniform(-20, -15)

    def step(x, on, params, rng):
        x[1] += 0.15 * (x[0] - x[1]) - 2.2 * on
        x[0] += 0.06 * (x[1] - x[0]) + 0.008 * (22 - x[0]) + 1.5 * (rng.random() < 0.02)
        cost = 0.3 * on + 3.0 * (on > x[2]) + 0.5 * max(x[0] + 18, 0) ** 2
        x[2] = on
        return -cost, False

    def law(seen, p, memory, out):
        if abs(seen[0] - p[0]) > p[1]:
            memory[0] = seen[0] > p[0]
        out[0] = memory[0]

    env = plant(reset, step, seen=1, actions=Discrete(2), states=3, steps=400)
    best = [-23.9, 5.0]
    return Task(env, law, [-17.5, 0.3], [(-26, -14), (0.05, 5)], best, memory=1)


def admission():
    """Turn away jobs of three values once a queue is too long."""

    def reset(x, params, rng):  # the queue, and the class of the job that has come
        x[1] = rng.integers(0, 3)

    def step(x, admit, params, rng):
        earned = admit * (12.0, 5.0, 2.0)[int(x[1])] - 0.25 * x[0]
        x[0], x[1] = max(x[0] + admit - rng.poisson(0.6), 0), rng.integers(0, 3)
        return earned, False

    def law(seen, limits, out):
        out[0] = seen[0] < limits[int(seen[1])]

    env = plant(reset, step, seen=2, actions=Discrete(2), states=2, steps=600)
    best = [16.2, 2.43, 0.0431]
    return Task(env, law, [12, 10, 8], [(0, 30)] * 3, best)


def cruise():
    """A lorry on hills, with a lagging engine and a noisy speedometer. The law filters and sums."""

    def reset(x, params, rng):  # measured error and grade; speed, force and grade
        x[2], x[4] = rng.uniform(20, 24), rng.normal(0, 0.01)
        x[0] = 22 - x[2]

    def step(x, demand, params, rng):
        jerk = 0.25 * (demand[0] - x[3])
        x[3], x[4] = x[3] + jerk, 0.99 * x[4] + rng.normal(0, 0.002)
        x[2] += 0.2 * ((x[3] - 4 * x[2] ** 2) / 20_000 - 9.81 * x[4])
        x[0], x[1] = 22 - x[2] + rng.normal(0, 0.1), x[4] + rng.normal(0, 0.004)
        return -((22 - x[2]) ** 2) - (jerk / 1500) ** 2, False

    def law(seen, p, memory, out):
        memory[0] += p[4] * (seen[0] - memory[0])
        memory[1] += 0.2 * seen[0]
        out[0] = p[0] * memory[0] + p[1] * memory[1] + p[2] * seen[1] + p[3]

    env = plant(reset, step, seen=2, actions=Box(-15_000, 15_000, (1,)), states=5, steps=500)
    bounds = [(0, 40_000), (0, 5000), (0, 300_000), (-3000, 6000), (0.02, 1)]
    best = [8780.0, 318.0, 126000.0, 1670.0, 0.261]
    return Task(env, law, [2000, 300, 0, 1000, 0.3], bounds, best, memory=2)


def four_tanks():
    """Johansson's quadruple tank: two pumps, two levels, and a PI law from each to each."""

    def reset(x, params, rng):  # two errors, four levels, and two targets
        x[2], x[3], x[4], x[5] = 12.4, 12.7, 1.8, 1.4
        x[0], x[1] = rng.uniform(-2, 2), rng.uniform(-2, 2)
        x[6], x[7] = x[2] + x[0], x[3] + x[1]

    def step(x, volts, params, rng):
        a, b = 3.33 * (3 + volts[0]), 3.35 * (3 + volts[1])
        first, second = 3.14 * math.sqrt(x[2]), 2.52 * math.sqrt(x[3])
        third, fourth = 3.14 * math.sqrt(x[4]), 2.52 * math.sqrt(x[5])
        x[2] = max(x[2] + (0.7 * a + third - first) / 14, 0)
        x[3] = max(x[3] + (0.6 * b + fourth - second) / 16, 0)
        x[4], x[5] = max(x[4] + (0.4 * b - third) / 14, 0), max(x[5] + (0.3 * a - fourth) / 16, 0)
        x[0], x[1] = x[6] - x[2] + rng.normal(0, 0.05), x[7] - x[3] + rng.normal(0, 0.05)
        return -abs(x[6] - x[2]) - abs(x[7] - x[3]) - 0.1 * (volts[0] ** 2 + volts[1] ** 2), False

    def law(errors, p, sums, out):
        for level in range(2):
            sums[level] += 2 * errors[level]
            for pump in range(2):
                at = 2 * pump + level
                out[pump] += p[at] * errors[level] + p[4 + at] * sums[level]

    env = plant(reset, step, seen=2, actions=Box(-3, 3, (2,)), states=8, steps=150)
    start, bounds = [0.3, 0, 0, 0.3, 0.002, 0, 0, 0.002], [(-2, 6)] * 4 + [(-0.05, 0.15)] * 4
    best = [1.86, -0.122, 0.00177, 1.98, 0.0488, -0.0325, -0.0256, 0.0427]
    return Task(env, law, start, bounds, best, memory=2)


def furnace_recipe():
    """Twelve power levels over a batch, to follow a temperature ramp in an ageing furnace."""

    def reset(x, params, rng):  # time, load, wall, and efficiency
        x[3] = rng.uniform(0.95, 1.05)

    def step(x, power, params, rng):
        x[2] += 0.2 * (9 * x[3] * power[0] - x[2]) - 2e-11 * x[2] ** 4 + rng.normal(0, 3)
        x[0], x[1] = x[0] + 1, x[1] + 0.25 * (x[2] - x[1])
        return -(((x[1] - min(12 * x[0], 600, 1500 - 10 * x[0])) / 100) ** 2), False

    def law(seen, levels, out):
        out[0] = levels[int(seen[0]) // 10]

    env = plant(reset, step, seen=3, actions=Box(0, 100, (1,)), states=4, steps=120)
    best = [17.3, 30.0, 43.7, 57.4, 71.5, 68.1, 68.6, 68.5, 68.4, 53.7]
    best += [42.4, 30.9]
    return Task(env, law, [45] * 12, [(0, 100)] * 12, best, std=5.0)


def tower():
    """Five storeys in the wind, with dampers on two, each fed by every position and speed."""

    def reset(x, params, rng):
        for at in range(10):
            x[at] = rng.normal(0, 0.1)

    def step(x, forces, params, rng):
        cost = 0.02 * (forces[0] ** 2 + forces[1] ** 2)
        for floor in range(5):
            below, above = x[floor - 1] if floor else 0.0, x[min(floor + 1, 4)]
            push = forces[floor // 3] if floor % 3 == 1 else 0.0
            x[5 + floor] += 0.1 * (6 * (below + above - 2 * x[floor]) + push) + rng.normal(0, 0.05)
        for floor in range(5):
            x[floor] += 0.1 * x[5 + floor]
            cost += x[floor] ** 2 + 0.2 * x[5 + floor] ** 2
        return -cost, False

    def law(seen, gains, out):
        for at in range(20):
            out[at // 10] -= gains[at] * seen[at % 10]

    env = plant(reset, step, seen=10, actions=Box(-5, 5, (2,)), states=10, steps=300)
    start = np.zeros(20)
    start[[6, 19]] = 0.3
    best = [-3.29, 5.48, -1.58, 1.94, 0.903, 0.943, 4.13, 1.03, 0.403, 0.266]
    best += [0.584, 2.76, 2.53, -6.17, 7.92, 1.32, 0.165, 0.923, 1.43, 4.45]
    return Task(env, law, start.tolist(), [(-8, 8)] * 20, best, std=0.5)


SECOND_SET = (freezer, admission, cruise, four_tanks, furnace_recipe, tower)
