"""What agents learn with no option set. Scores are greedy, in Gymnasium's own environments.

The seeds here played no part in choosing the defaults.
"""

import functools

import gymnasium
import numpy as np
import pytest
import unseen_tasks
from processes import side_by_side

import fastpg

LINEAR = ("VanillaPG", "BaselinePG", "AdvantagePG", "NaturalPG")
# The steps that PPO is given, the return that solves the task, and how many of 20 seeds must.
CLASSIC = {
    "CartPole-v1": (50_000, 475, 19),
    "Acrobot-v1": (100_000, -100, 19),
    "Pendulum-v1": (200_000, -200, 19),
    "MountainCarContinuous-v0": (150_000, 90, 11),
}
# About the highest returns that have been published for PPO at a million steps.
PUBLISHED = {
    "Hopper-v5": 2600,
    "Walker2d-v5": 3600,
    "HalfCheetah-v5": 5800,
    "Ant-v5": 3300,
    "LunarLander-v3": 250,
    "LunarLanderContinuous-v3": 250,
}


def scores(algorithm, env_id, budgets, episodes, seed):
    """The greedy return and the recent training return, after each budget of steps."""
    agent, found = getattr(fastpg, algorithm)(env_id, seed=seed), []
    for steps in budgets:
        history = agent.learn(steps=steps - agent.steps)
        greedy = agent.evaluate(
            env=gymnasium.make(env_id), episodes=episodes, seed=0, deterministic=True
        )
        found.append((greedy.mean(), history.recent_return(20)))
    return found


def runs(algorithm, env_id, budgets, *, seeds, episodes):
    """Greedy returns and training returns, each [budgets, seeds]."""
    jobs = [(algorithm, env_id, budgets, episodes, 1000 + seed) for seed in range(seeds)]
    return np.transpose(side_by_side(scores, jobs))


@pytest.mark.parametrize("env_id", CLASSIC)
def test_ppo_solves_and_stays_solved(report, env_id):
    steps, threshold, wanted = CLASSIC[env_id]
    greedy, _ = runs("PPO", env_id, (steps, 10 * steps), seeds=20, episodes=50)
    early, late = (greedy >= threshold).sum(axis=1)
    report(f"{early} of 20 seeds at {steps:,} steps (target {wanted}); {late} at ten times that")
    assert early >= wanted
    assert late == 20


@pytest.mark.parametrize(
    ("algorithm", "env_id", "steps"),
    [(name, "CartPole-v1", 2_000_000) for name in LINEAR]
    + [("TRPO", "CartPole-v1", 150_000), ("TRPO", "Acrobot-v1", 300_000)]
    + [("TRPO", "Pendulum-v1", 1_000_000)],
)
def test_the_other_classes_solve(report, algorithm, env_id, steps):
    (greedy,), _ = runs(algorithm, env_id, [steps], seeds=10, episodes=30)
    solved = (greedy >= CLASSIC[env_id][1]).sum()
    report(f"{solved} of 10 seeds (target 8); median {np.median(greedy):.0f}")
    assert solved >= 8


@pytest.mark.parametrize(
    ("algorithm", "env_id", "share"),
    [("PPO", env_id, 1) for env_id in PUBLISHED]
    + [("TRPO", "Hopper-v5", 0.7), ("TRPO", "HalfCheetah-v5", 0.7)],
)
def test_published_returns(report, algorithm, env_id, share):
    (greedy,), (training,) = runs(algorithm, env_id, [1_000_000], seeds=3, episodes=20)
    ratio = greedy.mean() / PUBLISHED[env_id]
    report(
        f"{ratio:.2f}x published (target {share}); greedy {greedy.mean():.0f} {greedy.round()}; "
        f"in training {training.mean():.0f}"
    )
    assert ratio >= share


UNSEEN = {name: getattr(unseen_tasks, name) for name in ("kiln", "overhaul", "mill")} | {
    env_id: functools.partial(unseen_tasks.public, env_id)
    for env_id in ("InvertedDoublePendulum-v5", "Reacher-v5", "BipedalWalker-v3")
}


def progress(name, seed):
    """The greedy returns of a new policy and of a trained one, and the return to aim for."""
    env, best = UNSEEN[name]()
    agent = fastpg.PPO(env, seed=seed)
    before = agent.evaluate(deterministic=True, seed=0, episodes=20).mean()
    agent.learn(steps=500_000)
    return before, agent.evaluate(deterministic=True, seed=0).mean(), best


@pytest.mark.parametrize("name", UNSEEN)
def test_unseen_tasks(report, name):
    found = side_by_side(progress, [(name, seed) for seed in (1000, 1001, 1002)])
    before, after, best = np.mean(found, axis=0)
    share = (after - before) / (best - before)
    report(f"{share:.0%} of the way (target 80%): {before:.4g} to {after:.4g}, of {best:.4g}")
    assert share >= 0.8
