"""Episodes that ImportanceSamplingPG needs with a network, against peers and with parts removed.

Every run that counts episodes has one core. The seeds played no part in choosing the defaults.
"""

import functools
import math
from unittest import mock

import numpy as np
import pytest
from nonlinear_tasks import TASKS, run
from processes import side_by_side
from replay_peers import run_peer
from unseen_plants import PLANTS

import fastpg
from fastpg.learning.replay import critics

SEEDS = range(200, 210)
TARGETS = {
    "Pendulum": 3,
    "swing-up": 10,
    "InvertedPendulum": 12,
    "Reacher": 50,
    "InvertedDoublePendulum": 50,
}


def unweighted(rewards, **arrays):
    return fastpg.retrace(rewards, **arrays | {"log_ratios": np.zeros_like(rewards)})


def without_values(rewards, *, gamma, terminated, truncated, **_):
    """An action is judged by the rewards along its path alone."""
    return fastpg.discounted_returns(rewards, gamma=gamma, terminated=(terminated > 0) | truncated)


# The agent's options, and what stands in for Retrace.
VARIANTS = {
    "whole": ({}, fastpg.retrace),
    "no critic beyond a path": ({}, without_values),
    "no model": ({"model": False}, fastpg.retrace),
    "no weights": ({}, unweighted),
    "no model, no weights": ({"model": False}, unweighted),
    "one-step targets": ({"lam": 0.0}, fastpg.retrace),
}


@functools.cache
def environment(name):
    env = TASKS[name].env if name in TASKS else PLANTS[name]
    return env if isinstance(env, str) else env()


def greedy(agent):
    return functools.partial(agent.policy.act, deterministic=True)


def run_ours(name, seed, limit, also_at=(), variant="whole"):
    options, targets = VARIANTS[variant]
    make = functools.partial(fastpg.ImportanceSamplingPG, environment(name), hidden=(64, 64))
    make(effort=0.01).learn(episodes=1)  # so that no compiling is timed
    agent = make(seed=seed, **options)

    def learn(episodes):
        agent.learn(episodes=episodes - agent.episodes)

    with mock.patch.object(critics, "retrace", targets):
        return run(TASKS[name], learn, greedy(agent), limit, also_at)


def run_ppo(name, seed):
    """In batches of steps, which is how PPO runs best."""
    agent = fastpg.PPO(environment(name), seed=seed)

    def learn(episodes):
        while agent.episodes < episodes:
            agent.learn(steps=1)

    return run(TASKS[name], learn, greedy(agent), 2000, first=50)


def counts(runs):
    return f"{np.median([each.needed for each in runs]):g} {sorted(each.needed for each in runs)}"


@functools.cache
def budget(name):
    if name in TARGETS:
        return TARGETS[name]
    runs = side_by_side(run_ppo, [(name, seed) for seed in SEEDS[:5]])
    print(f"PPO on {name}: {counts(runs)}")
    return int(np.median([each.needed for each in runs]) / 4)


@functools.cache
def ours(name):
    later = 3 * budget(name)
    return side_by_side(run_ours, [(name, seed, later, (later,)) for seed in SEEDS])


@pytest.mark.parametrize("name", TASKS)
def test_episodes_needed(report, name):
    runs, later = ours(name), 3 * budget(name)
    holding = sum(each.scores[later] >= TASKS[name].threshold for each in runs)
    seconds = np.median([each.cpu_seconds for each in runs])
    report(f"{counts(runs)} (target {budget(name)}); {seconds:.2f} CPU s an episode")
    final = sorted(round(float(each.scores[later]), 1) for each in runs)
    report(f"{holding} of 10 hold at {later}: {final}")
    assert np.median([each.needed for each in runs]) <= budget(name)
    assert holding >= 9


@pytest.mark.parametrize(("peer", "patience", "target"), [("SAC", 40, 4), ("DroQ", 3, 2)])
def test_against_peer(report, peer, patience, target):
    """A run that is stopped counts as having solved its task there, which flatters the peer."""
    episode_ratios, time_ratios = [], []
    for name in TARGETS:
        needed, _, seconds = zip(*ours(name), strict=True)
        limit = math.ceil(patience * np.median(needed))
        runs = side_by_side(run_peer, [(peer, TASKS[name], seed, limit) for seed in range(2)])
        theirs = np.mean([min(each.needed, max(each.scores)) for each in runs])
        its_seconds = np.mean([each.cpu_seconds for each in runs])
        episode_ratios.append(theirs / np.median(needed))
        time_ratios.append(its_seconds / np.median(seconds))
        report(f"{name}: {counts(runs)}, {its_seconds:.2f} CPU s an episode")
    episodes, time = np.exp(np.log([episode_ratios, time_ratios]).mean(axis=1))
    report(f"{episodes:.1f}x our episodes (target {target}), {time:.1f}x our time an episode")
    assert episodes >= target
    assert peer != "DroQ" or time >= 10


def test_two_threads(race, threads):
    def learn_on(count):
        threads(count)
        fastpg.ImportanceSamplingPG("Pendulum-v1", hidden=(64, 64), seed=0).learn(episodes=2)

    race(lambda: learn_on(2), {"one thread": lambda: learn_on(1)}, rounds=3)


@pytest.mark.parametrize("name", ["Pendulum", "swing-up", "InvertedPendulum"])
def test_ablation(report, name):
    needed = {}
    for variant in VARIANTS:
        jobs = [(name, seed, 2 * budget(name) + 6, (), variant) for seed in SEEDS[:5]]
        runs = side_by_side(run_ours, jobs)
        needed[variant] = np.median([each.needed for each in runs])
        report(f"{variant}: {counts(runs)}")
    assert needed["whole"] < needed["no model"]


def returns_on_plant(name, seed, checkpoints, kind, options):
    agent, scores = getattr(fastpg, kind)(environment(name), seed=seed, **options), []
    for budget in checkpoints:
        unit, amount = ("steps", agent.steps) if kind == "PPO" else ("episodes", agent.episodes)
        agent.learn(**{unit: budget - amount})
        scores.append(agent.evaluate(deterministic=True, seed=0).mean())
    return scores


@pytest.mark.parametrize("name", PLANTS)
def test_unseen_plant(report, name):
    """Median greedy returns. PPO, with hundreds of times the steps, shows what can be reached."""

    def medians(kind, checkpoints, **options):
        jobs = [(name, seed, checkpoints, kind, options) for seed in SEEDS]
        return np.median(side_by_side(returns_on_plant, jobs), axis=0).round(1)

    with_model, without = (
        medians("ImportanceSamplingPG", (5, 10, 25), hidden=(64, 64), model=model)
        for model in (True, False)
    )
    untrained, best = medians("PPO", (0, 1_000_000))
    report(f"{with_model} at 5, 10 and 25 episodes; {without} without the model")
    report(f"{untrained} untrained; {best} by PPO after a million steps")
    assert with_model[-1] >= without[-1]


def return_under_a_delay(seed, variant):
    options, targets = VARIANTS[variant]
    options = {"hidden": (64, 64)} | options
    with mock.patch.object(critics, "retrace", targets):
        return returns_on_plant("tanker", seed, (10,), "ImportanceSamplingPG", options)


def test_ablation_under_a_delay(report):
    medians = {
        variant: np.median(side_by_side(return_under_a_delay, [(s, variant) for s in SEEDS[:5]]))
        for variant in ("whole", "no weights", "one-step targets")
    }
    report(", ".join(f"{variant}: {median:.1f}" for variant, median in medians.items()))
    assert max(medians, key=medians.get) == "whole"
