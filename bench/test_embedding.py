"""A host that owns the loop, shared policies, named state, limits and the average reward."""

import functools
import math
import time

import numpy as np
import pytest
from embedded_tasks import ArrayHost, battery, c_mu_rule, queues, year
from gymnasium.spaces import Box, Discrete
from processes import side_by_side
from shared_policies import spread_by_fastpg, spread_by_stable_baselines3
from unseen_plants import levitator

import fastpg

SEEDS = range(200, 210)


def greedy_return(agent, env):
    return agent.evaluate(env=env, episodes=200, deterministic=True, seed=0).mean()


@functools.cache
def compiled(task):
    return fastpg.make(task) if isinstance(task, str) else task()


def hosted_return(task, in_flight, steps, seed):
    """With none in flight, fastpg runs its own loop."""
    env = compiled(task)
    if not in_flight:
        (agent := fastpg.PPO(env, seed=seed)).learn(steps=steps)
    else:
        host = ArrayHost(env, in_flight, seed)
        host.drive(agent := fastpg.PPO(host.spaces, seed=seed), steps)
    return greedy_return(agent, env)


@pytest.mark.parametrize(
    ("env_id", "steps", "counts"),
    [("Pendulum-v1", 100_000, (1,)), ("Pendulum-v1", 500_000, (256, 4096))],
)
def test_a_host_learns_as_well(report, env_id, steps, counts):
    def median(in_flight):
        jobs = [(env_id, in_flight, steps, seed) for seed in SEEDS[:6]]
        returns = np.sort(side_by_side(hosted_return, jobs)).round()
        report(f"{in_flight or 'own loop'}: {np.median(returns):g} {returns}")
        return np.median(returns)

    own = median(0)
    assert min(map(median, counts)) >= own - 0.05 * abs(own)


@pytest.mark.parametrize("task", [levitator, "MountainCarContinuous-v0"])
def test_a_host_on_other_tasks(report, task):
    """Nothing was tuned to the first, and the second has a sparse reward."""
    scores = {}
    for in_flight, steps in [(0, 10**6), (256, 10**6), (4096, 10**6)]:
        jobs = [(task, in_flight, steps, seed) for seed in SEEDS[:4]]
        scores[in_flight] = np.sort(side_by_side(hosted_return, jobs)).round()
        report(f"{in_flight or 'own loop'}, {steps:,} steps: {scores[in_flight]}")
    assert np.median(scores[256]) >= 0.95 * np.median(scores[0])


def test_speed_of_a_host(report):
    host, ratios = ArrayHost(fastpg.make("Pendulum-v1"), 1024, 0), []
    own, hosted = fastpg.PPO("Pendulum-v1", seed=0), fastpg.PPO(host.spaces, seed=0)
    for _ in range(6):
        began, before = time.perf_counter(), (own.steps, hosted.steps)
        own.learn(steps=200_000)
        own_rate = (own.steps - before[0]) / (time.perf_counter() - began)
        seconds = host.drive(hosted, 200_000)
        ratios.append((hosted.steps - before[1]) / seconds / own_rate)
    report(f"{np.median(ratios):.2f} of the own loop's {own_rate:,.0f} steps a second (target 0.5)")
    assert np.median(ratios) >= 0.5


def flat_cart():
    def reset(state, params, rng):
        for index in range(4):
            state[index] = rng.uniform(-0.05, 0.05)

    def step(state, action, params, rng):
        sin, cos = math.sin(state[2]), math.cos(state[2])
        push = (params[0] * (2 * action - 1) + 0.05 * state[3] ** 2 * sin) / 1.1
        turn = (params[1] * sin - cos * push) / (2 / 3 - cos**2 / 22)
        state[0] += 0.02 * state[1]
        state[1] += 0.02 * (push - turn * cos / 22)
        state[2] += 0.02 * state[3]
        state[3] += 0.02 * turn
        state[4] += 1
        return 1.0, (abs(state[0]) > 2.4) | (abs(state[2]) > 0.21)

    spaces = {"observation_space": Box(-9, 9, (4,)), "action_space": Discrete(2)}
    return fastpg.NumbaEnv(reset, step, params=[10, 9.8], state_size=5, **spaces, max_steps=500)


def named_cart(counter):
    def reset(state, params, rng):
        state.x, state.speed = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)
        state.angle, state.spin = rng.uniform(-0.05, 0.05), rng.uniform(-0.05, 0.05)

    def step(state, action, params, rng):
        sin, cos = math.sin(state.angle), math.cos(state.angle)
        push = (params.force * (2 * action - 1) + 0.05 * state.spin**2 * sin) / 1.1
        turn = (params.gravity * sin - cos * push) / (2 / 3 - cos**2 / 22)
        state.x += 0.02 * state.speed
        state.speed += 0.02 * (push - turn * cos / 22)
        state.angle += 0.02 * state.spin
        state.spin += 0.02 * turn
        state.age += 1
        return 1.0, (abs(state.x) > 2.4) | (abs(state.angle) > 0.21)

    spaces = {"observation_space": Box(-9, 9, (4,)), "action_space": Discrete(2)}
    state = [*((name, "f8") for name in ("x", "speed", "angle", "spin")), ("age", counter)]
    params = {"force": 10.0, "gravity": 9.8}
    return fastpg.NumbaEnv(reset, step, params=params, state=state, **spaces, max_steps=500)


@pytest.mark.parametrize("num_envs", [16, 1024])
@pytest.mark.parametrize("counter", ["f8", "i8"])
def test_cost_of_names(report, num_envs, counter):
    flat, named = flat_cart(), named_cart(counter)
    policy, seconds = fastpg.CategoricalPolicy(flat), np.zeros((40, 3))
    runs = [(flat, ()), (named, ()), (named, ["age"])]
    for row in seconds:
        for column, (env, metrics) in enumerate(runs):
            began = time.perf_counter()
            fastpg.rollout(env, policy, steps=2**19 // num_envs, num_envs=num_envs, metrics=metrics)
            row[column] = time.perf_counter() - began
    _, plain, measured = np.median(seconds / seconds[:, :1], axis=0)
    report(f"{plain:.2f} times flat state (target 1.1), and {measured:.2f} with a metric")
    assert plain <= 1.1


def battery_on_another_year(seed, limits):
    env = compiled(battery)
    env.params["year"] = year(0)
    (agent := fastpg.PPO(env, limits=limits, seed=seed)).learn(steps=1_000_000)
    env.params["year"] = year(1)
    scores = agent.evaluate(episodes=1000, deterministic=True, seed=0, metrics=["overloads"])
    return scores["returns"].mean(), scores["overloads"].mean()


def test_the_battery_keeps_its_limit(report):
    (free,) = side_by_side(battery_on_another_year, [(SEEDS[0], None)])
    jobs = [(seed, {"overloads": 2}) for seed in SEEDS]
    earned, overloads = np.sort(side_by_side(battery_on_another_year, jobs), axis=0).T
    report(f"overloads a week {overloads.round(2)}, earning {earned.round()}")
    report(f"with no limit {free[1]:.1f}, earning {free[0]:.0f}")
    assert np.median(overloads) <= 2


def cost_over_c_mu(seed):
    env = compiled(queues)
    (agent := fastpg.PPO(env, gamma=1, seed=seed)).learn(steps=1_000_000)
    score = functools.partial(agent.evaluate, episodes=64, steps=50_000, deterministic=True, seed=0)
    return score().mean() / score(policy=c_mu_rule(env)).mean()


def test_the_queue_nears_the_c_mu_rule(report):
    ratios = np.sort(side_by_side(cost_over_c_mu, [(seed,) for seed in range(300, 310)]))
    report(f"{ratios.round(3)} times the rule's average cost (target 1.02 in 9)")
    assert ratios[8] <= 1.02


def test_a_shared_policy_against_supersuit(report):
    """Each has both cores. Ours stops once it scores what the better peer ended with."""
    ratios = []
    for seed in SEEDS[:2]:
        runs = [spread_by_stable_baselines3(seed, 200_000, n_steps) for n_steps in (128, 2048)]
        target, theirs = max(runs)
        score, ours, steps = spread_by_fastpg(seed, target, steps=400_000)
        report(
            f"SB3 {target:.1f} in {theirs:.0f} s; ours {score:.1f} in {ours:.0f} s, {steps:,} steps"
        )
        assert score >= target
        ratios.append(ours / theirs)
    report(f"{np.mean(ratios):.2f} of its time (target 0.33)")
    assert np.mean(ratios) <= 1 / 3
