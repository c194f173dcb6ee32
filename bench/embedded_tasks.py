"""Hosts and simulators as an embedding program would have them."""

import math
import time

import numpy as np
from gymnasium.spaces import Box, Discrete

import fastpg
from fastpg.envs import _bridge


class ArrayHost:
    """Steps many copies of a compiled task. Their first episodes are cut at random."""

    def __init__(self, env, count, seed):
        self.env, self.rng = env, np.random.default_rng(seed)
        self.spaces = fastpg.Spaces(self.env.observation_space, self.env.action_space)
        instances = self.env.open(count)
        self.functions = instances.functions
        self.block = self.env.blank_block(self.functions.context, instances.states)
        self.block.streams[:] = self.rng.integers(2**63, size=count)
        _bridge.call(self.functions.reset, self.block)
        self.ages = self.rng.integers(self.env.max_steps, size=count)

    def drive(self, agent, steps):
        """Returns the seconds that were spent in the agent."""
        block, seconds, stop = self.block, 0.0, agent.steps + steps
        while agent.steps < stop:
            began = time.perf_counter()
            actions = agent.ask(block.observations)
            seconds += time.perf_counter() - began
            block.actions[:] = actions.reshape(block.actions.shape)
            _bridge.call(self.functions.step, block)
            self.ages += 1
            ends = {"terminated": block.terminated, "truncated": self.ages >= self.env.max_steps}
            began = time.perf_counter()
            agent.tell_step(block.rewards, block.observations, **ends)
            seconds += time.perf_counter() - began
            self._restart(np.flatnonzero(ends["terminated"] | ends["truncated"]))
        return seconds

    def _restart(self, rows):
        if len(rows):
            fresh = self.env.blank_block(self.functions.context, self.block.states[rows])
            fresh.streams[:] = self.rng.integers(2**63, size=len(rows))
            _bridge.call(self.functions.reset, fresh)
            self.block.states[rows], self.block.observations[rows] = (
                fresh.states,
                fresh.observations,
            )
            self.ages[rows] = 0


def year(seed):
    """Hourly rows of the price, the load and the sun's output."""
    rng, hours = np.random.default_rng(seed), np.arange(8760)
    angle, season = hours * (math.tau / 24), np.cos(hours * (math.tau / 8760))
    price = 50 - 20 * np.sin(angle) + 8 * season + rng.normal(0, 5, 8760)
    load = 1 + 0.4 * np.sin(angle + 2) + 0.1 * rng.random(8760)
    return np.column_stack([price, load, np.maximum(-np.cos(angle), 0) * rng.random(8760)])


def battery():
    """Trades for a week behind a meter, whose connection is overloaded above 1.8."""

    def reset(state, params, rng):
        state.hour = 24 * rng.integers(len(params.year) // 24 - 8)

    def step(state, action, params, rng):
        price, load, sun = params.year[state.hour]
        stored = min(max(action[0], -state.charge), params.capacity - state.charge)
        bought = stored / 0.95 if stored > 0 else stored * 0.95
        state.overloads = load - sun + bought > 1.8
        state.charge += stored
        state.hour += 1
        return -price * bought, False

    def observe(state, params, out):
        angle = state.hour * (math.tau / 24)
        out[0], out[4], out[5] = state.charge, math.sin(angle), math.cos(angle)
        for column in range(3):
            out[1 + column] = params.year[state.hour, column]

    return fastpg.NumbaEnv(
        reset,
        step,
        observe=observe,
        state=[("charge", "f8"), ("hour", "i8"), ("overloads", "?")],
        params={"capacity": 4.0, "year": year(0)},
        observation_space=Box(-np.inf, np.inf, (6,)),
        action_space=Box(-1, 1, (1,)),
        max_steps=168,
    )


QUEUES = {"arrive": [0.12, 0.10, 0.12], "serve": [0.3, 0.7, 0.5], "cost": [1.0, 3.0, 1.5]}


def queues():
    """One server and three classes of job, for ever. Action 3 idles, when all are empty."""

    def reset(state, params, rng):
        state.waiting = 0

    def step(state, action, params, rng):
        if action < 3 and rng.random() < params.serve[action]:
            state.waiting[action] -= 1
        cost = 0.0
        for kind in range(3):
            arrived = rng.random() < params.arrive[kind]
            state.waiting[kind] = min(state.waiting[kind] + arrived, 30)
            cost += params.cost[kind] * state.waiting[kind]
        return -cost, False

    def action_mask(state, params, out):
        for kind in range(3):
            out[kind] = state.waiting[kind] > 0
        out[3] = not (out[0] or out[1] or out[2])

    spaces = {"observation_space": Box(0, 30, (3,)), "action_space": Discrete(4)}
    state = [("waiting", "i8", 3)]
    return fastpg.NumbaEnv(
        reset, step, action_mask=action_mask, state=state, params=QUEUES, **spaces
    )


def c_mu_rule(env):
    """The optimal policy: serve the class with the highest cost times rate of service."""
    policy = fastpg.CategoricalPolicy(env)
    policy.bias = [*np.multiply(QUEUES["cost"], QUEUES["serve"]), 0]
    return policy
