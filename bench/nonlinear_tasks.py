"""The nonlinear tasks on which learning from few episodes was tuned, and how a run is scored."""

import copy
import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import fastpg

CHECKPOINTS = np.unique([*range(1, 13), *(12 * 1.12 ** np.arange(50)).round().astype(int)])


class Task(NamedTuple):
    env: str | Callable
    threshold: float
    scored_on: int  # greedy episodes

    def make(self):
        """As Gymnasium has it, which is how every contender is scored."""
        if isinstance(self.env, str):
            return gymnasium.make(self.env)
        return gymnasium.Wrapper(copy.copy(self.env()))  # a copy is not compiled again


@functools.cache
def swing_up():
    """A pole of 0.6 m hangs from a cart, each of 0.5 kg. The best return is about 86."""

    def reset(state, params, rng):
        for index in range(4):
            state[index] = rng.normal(math.pi if index == 2 else 0.0, 0.1)

    def step(state, action, params, rng):
        for _ in range(2):
            sin, cos = math.sin(state[2]), math.cos(state[2])
            force = action[0] - 0.1 * state[1] - 0.15 * state[3] ** 2 * sin
            inertia = 4 - 1.5 * cos**2
            state[1] += 0.025 * (4 * force + 14.73 * sin * cos) / inertia
            state[3] += 0.025 * (6 * force * cos + 58.92 * sin) / (0.6 * inertia)
            state[0] += 0.025 * state[1]
            state[2] += 0.025 * state[3]
        return math.cos(state[2] / 2) ** 2 * math.exp(-(state[0] ** 2) / 8), False

    def observe(state, params, out):
        out[:2] = state[:2]
        out[2], out[3], out[4] = math.cos(state[2]), math.sin(state[2]), state[3]

    spaces = {"observation_space": Box(-np.inf, np.inf, (5,)), "action_space": Box(-10, 10, (1,))}
    return fastpg.NumbaEnv(reset, step, observe=observe, **spaces, state_size=4, max_steps=100)


TASKS = {
    "Pendulum": Task("Pendulum-v1", -200, 50),
    "swing-up": Task(swing_up, 65, 20),
    "InvertedPendulum": Task("InvertedPendulum-v5", 950, 10),
    "Reacher": Task("Reacher-v5", -6, 40),
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", 9000, 10),
    "Acrobot": Task("Acrobot-v1", -100, 30),
    "LunarLander": Task("LunarLander-v3", 200, 20),
}


def scorer(task):
    """A function that gives the mean return of `act`, always from the same starts."""
    envs = [task.make() for _ in range(task.scored_on)]

    def score(act):
        running = {env: env.reset(seed=number)[0] for number, env in enumerate(envs)}
        total = 0.0
        while running:
            actions = act(np.array(list(running.values())))
            for env, action in zip(list(running), actions, strict=True):
                running[env], reward, terminated, truncated, _ = env.step(action)
                total += reward
                if terminated or truncated:
                    del running[env]
        return total / len(envs)

    return score


class Run(NamedTuple):
    needed: float  # episodes, or infinity
    scores: dict[int, float]  # by episodes
    cpu_seconds: float  # of learning, for each episode up to `needed`


def run(task, learn, act, limit, also_at=(), first=1):
    """Learn until the threshold holds at two checkpoints in a row, and then to each of `also_at`.

    `learn(episodes)` trains until there have been that many in all.
    """
    score, scores, seconds, needed = scorer(task), {}, {}, math.inf
    spent = 0.0
    for episodes in sorted({*CHECKPOINTS[first <= CHECKPOINTS].tolist(), *also_at}):
        passed = [at for at in list(scores)[-1:] if scores[at] >= task.threshold]
        if episodes in also_at or (needed == math.inf and (passed or episodes <= limit)):
            began = time.process_time()
            learn(episodes)
            seconds[episodes] = spent = spent + time.process_time() - began
            scores[episodes] = score(act)
            if passed and scores[episodes] >= task.threshold:
                needed = min(needed, *passed)
    last = min(needed, max(seconds))
    return Run(needed, scores, seconds[last] / last)
