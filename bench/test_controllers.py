"""Tuning controllers, against CMA-ES and Optuna.

Regret is the share of the way from the start to the best that is left, on 1,000 fixed episodes with
no exploration noise. It is taken to be at least 0.001, below which the best is not known.
"""

import functools
import time

import numpy as np
import pytest
from controllers import FIRST_SET, reactor
from processes import side_by_side
from tuners import RIVALS, importance_sampling, rewards_only
from unseen_controllers import SECOND_SET

import fastpg

SETS = {"first": FIRST_SET, "second": SECOND_SET}
TUNERS = {"fastpg": importance_sampling, "fastpg's Tuner": rewards_only} | RIVALS
BUDGETS, SAFETY_BUDGETS = (25, 50, 100), (10, 15, 25, 50, 100, 200)
RUNAWAY = -600  # the reactor's return; a trial that stays near 350 K earns above -300


@functools.cache
def prepared(make, with_std=True):
    """The task, its policy, and a function from a return to its regret."""
    task = make() if with_std else make()._replace(std=None)
    policy = task.policy()
    start, best = (score(task, policy, params) for params in (task.start, task.best))
    return task, policy, lambda earned: (best - earned) / (best - start)


def score(task, policy, params):
    (policy := policy.copy()).params = params
    return fastpg.evaluate(task.env, policy, episodes=1000, seed=1, deterministic=True).mean()


def campaign(name, make, seed):
    """The regret at each budget, that of the mean trial, and the number of runaways."""
    task, policy, regret = prepared(make)
    recommended, returns = TUNERS[name](task, policy.copy(), seed, BUDGETS)
    regrets = [regret(score(task, policy, params)) for params in recommended]
    return *regrets, regret(returns.mean()), (returns < RUNAWAY).sum()


@pytest.mark.parametrize("tasks", SETS)
def test_against_rivals(report, tasks):
    makers, jobs = SETS[tasks], []
    for make in makers:
        for name in TUNERS:
            jobs += [(name, make, 1000 + seed) for seed in range(3 if name == "Optuna GP" else 10)]
    results, regret, during, runaways = side_by_side(campaign, jobs), {}, {}, {}
    for name in TUNERS:
        own = [result for job, result in zip(jobs, results, strict=True) if job[0] == name]
        own = np.reshape(own, (len(makers), -1, len(BUDGETS) + 2))
        medians = np.median(own, axis=1)
        regret[name] = np.exp(np.log(np.maximum(medians[:, :3], 1e-3)).mean(axis=0))
        during[name] = medians[:, 3].mean()
        runaways[name] = own[makers.index(reactor), :, 4].mean() if reactor in makers else np.nan
        report(
            f"{name}: regret {regret[name].round(3)} at {BUDGETS}; by task at 50 "
            f"{medians[:, 1].round(3)} and at 100 {medians[:, 2].round(3)}; while tuning "
            f"{during[name]:.2f} {medians[:, 3].round(2)}; runaways {runaways[name]:.1f}"
        )
    assert regret["fastpg"][1] <= min(regret[name][2] for name in RIVALS)
    assert during["fastpg"] < min(during[name] for name in RIVALS)
    assert not any(runaways[name] <= runaways["fastpg"] for name in RIVALS)


def deployed(make, seed):
    """At each budget: whether the policy is worse, has moved, and has its gain in its interval."""
    task, policy, _ = prepared(make, with_std=seed % 2 == 0)
    start, policy, found = score(task, policy, task.start), policy.copy(), []
    agent = fastpg.ImportanceSamplingPG(task.env, policy, seed=seed)
    for budget in SAFETY_BUDGETS:
        agent.learn(episodes=budget - agent.episodes)
        has_moved, (_, low, high) = (policy.params != task.start).any(), agent.gain()
        gain = score(task, policy, policy.params) - start if has_moved else 0
        found.append((gain < 0, has_moved, has_moved and low <= gain <= high))
    return found


def test_never_worse_than_the_start(report):
    jobs = [(make, 2000 + seed) for make in FIRST_SET + SECOND_SET for seed in range(10)]
    worse, moved, covered = np.sum(side_by_side(deployed, jobs), axis=0).T
    report(f"of {len(jobs)} runs at {SAFETY_BUDGETS}: worse {worse} (target 2%), moved {moved}")
    report(
        f"the 95% interval held the gain in {covered} of those, {covered.sum() / moved.sum():.0%}"
    )
    assert worse.max() <= 0.02 * len(jobs)


@pytest.mark.parametrize("size", [3, 20, 64])
def test_choosing_a_trial_takes_under_a_second(report, size):
    rng, tuner, seconds = np.random.default_rng(0), fastpg.Tuner(np.ones(size), seed=0), []
    for _ in range(1000):
        began = time.perf_counter()
        trial = tuner.ask()
        earned = rng.normal() - np.square(trial - 2).sum()
        tuner.tell(trial, earned, conditions=rng.normal(size=4))
        seconds.append(time.perf_counter() - began)
    report(f"median {np.median(seconds[900:]):.3f} s at 1,000 trials; slowest {max(seconds):.2f} s")
    assert max(seconds[2:]) < 1  # the first fit imports SciPy
