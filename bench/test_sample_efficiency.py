"""Episodes needed by ImportanceSamplingPG at its defaults, and by rivals that are tuned per task.

Scores are exact on LQRs, and otherwise the stochastic policy's mean over 100 fresh episodes.
The seeds and the random systems here played no part in choosing the defaults.
"""

import itertools
import time

import gymnasium
import numpy as np
import pytest

import fastpg

SEEDS = range(7000, 7030)
BUDGETS = np.unique((5 * 2 ** (np.arange(49) / 4)).round().astype(int))
THRESHOLDS = {"CartPole-v1": 475, "Pendulum-v1": -250, "Acrobot-v1": -100}


def random_lqr(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(3, 6), rng.integers(1, 3)
    A = rng.normal(size=(n, n))
    A *= rng.uniform(0.8, 1.1) / np.abs(np.linalg.eigvals(A)).max()
    return fastpg.make("LQR", A=A, B=0.4 * rng.normal(size=(n, m)))


def task(name, seed=0):
    noisy = {"noise_std": 0.3} if name == "noisy LQR" else {}
    return random_lqr(seed) if name == "random LQRs" else fastpg.make(name.split()[-1], **noisy)


def judge(env):
    """A function that scores a policy, and the score that counts as solving the task."""
    if env.name != "LQR":
        return lambda policy: fastpg.evaluate(env, policy, seed=0).mean(), THRESHOLDS[env.name]
    best = fastpg.GaussianPolicy(env)
    best.weights = env.optimal_gain
    return env.expected_return, 1.05 * env.expected_return(best)


def run(name, algorithm, seed, budgets, *, as_gymnasium=False, **options):
    """The score after each budget, and whether it solves the task."""
    env = stepped = task(name, seed)
    if as_gymnasium:
        stepped = gymnasium.Wrapper(task(name, seed)) if env.name == "LQR" else gymnasium.make(name)
    policy = fastpg.GaussianPolicy(env, learn_std=False) if env.name == "LQR" else None
    agent, (score, threshold) = algorithm(stepped, policy, seed=seed, **options), judge(env)
    scores = np.full(len(budgets), -np.inf)
    for index, budget in enumerate(budgets):
        try:
            agent.learn(episodes=budget - agent.episodes)
        except ValueError, fastpg.DivergenceError:  # it ran off to infinity
            break
        scores[index] = score(agent.policy)
    return scores, scores >= threshold


def needed(name, algorithm, limit, **options):
    """The first budget at which half the seeds solve the task, and again at the next budget."""
    budgets = BUDGETS[: np.searchsorted(BUDGETS, limit) + 2]
    solved = np.array([run(name, algorithm, seed, budgets, **options)[1] for seed in SEEDS])
    enough = np.flatnonzero((solved[:, :-1] & solved[:, 1:]).mean(axis=0) >= 0.5)
    return int(budgets[enough[0]]) if enough.size else np.inf


def tuned(name, algorithm, limit, **grid):
    """The best of the grid. It is chosen on the very seeds that score it, which flatters it."""
    best, chosen = np.inf, None
    for values in itertools.product(*grid.values()):
        options = dict(zip(grid, values, strict=True))
        budget = needed(name, algorithm, min(best, limit), **options)
        if budget < best:
            best, chosen = budget, options
    return best, chosen


@pytest.mark.parametrize("as_gymnasium", [False, True], ids=["compiled", "gymnasium"])
@pytest.mark.parametrize(
    ("name", "budgets"),
    [("LQR", (50, 200)), ("random LQRs", (50, 200)), ("CartPole-v1", (100, 300))],
)
def test_holds_a_solution(report, name, budgets, as_gymnasium):
    runs = [
        run(name, fastpg.ImportanceSamplingPG, s, budgets, as_gymnasium=as_gymnasium) for s in SEEDS
    ]
    both = sum(solved.all() for _, solved in runs)
    report(f"{both} of {len(SEEDS)} seeds at both {budgets} episodes (target 80%)")
    assert both >= 0.8 * len(SEEDS)


@pytest.mark.parametrize(
    ("name", "target", "limit"),
    [("LQR", 50, 8000), ("CartPole-v1", 4, 400)],
)
def test_episodes_needed(report, name, target, limit):
    ours = needed(name, fastpg.ImportanceSamplingPG, 40)
    if name == "CartPole-v1":
        grid = {
            "learning_rate": (0.1, 0.05, 0.2),
            "episodes_per_update": (4, 2, 8),
            "gamma": (0.99, 0.95),
        }
    else:
        grid = {
            "learning_rate": (0.05, 0.1, 0.025),
            "episodes_per_update": (20, 10, 40),
            "gamma": (0.9, 1),
        }
    gpomdp = tuned(name, fastpg.BaselinePG, limit, baseline=["gpomdp"], **grid)
    grid |= {
        "learning_rate": (0.1, 0.2),
        "episodes_per_update": (3, 1),
        "gamma": (0.9, 0.99),
        "lam": (0.5, 0.9),
    }
    advantage = tuned(name, fastpg.AdvantagePG, 600, **grid)
    report(
        f"{gpomdp[0] / ours:.1f}x (target {target}); ours {ours}; GPOMDP {gpomdp}; GAE {advantage}"
    )
    assert min(gpomdp[0], limit) / ours >= target


@pytest.mark.parametrize("name", ["noisy LQR", "Pendulum-v1", "Acrobot-v1"])
def test_harder_tasks(report, name):
    rivals = {
        "AdvantagePG": {"episodes_per_update": 6, "learning_rate": 0.1},
        "BaselinePG": {"baseline": "gpomdp", "learning_rate": 0.1},
    }
    for algorithm, options in ({"ImportanceSamplingPG": {}} | rivals).items():
        runs = [
            run(name, getattr(fastpg, algorithm), seed, (100, 300), **options)[0]
            for seed in SEEDS[:10]
        ]
        report(
            f"{algorithm}: median return {np.median(runs, axis=0).round(1)} at 100 and 300 episodes"
        )


@pytest.mark.parametrize(("name", "limit"), [("LQR", 2600), ("CartPole-v1", 700)])
def test_stable_baselines3_ppo(report, name, limit):
    """At its defaults, on 5 seeds, with its own network scored on 20 episodes."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    def environment():
        if name != "LQR":
            return Monitor(gymnasium.make(name))
        env = gymnasium.Wrapper(task(name))
        env.action_space = gymnasium.spaces.Box(-100, 100, (2,))  # it insists on bounds
        return Monitor(env)

    torch.set_num_threads(1)
    firsts = []
    for seed in SEEDS[:5]:
        env = environment()
        model, score = PPO("MlpPolicy", env, seed=seed), -np.inf
        while score < judge(task(name))[1] and len(env.get_episode_lengths()) < limit:
            model.learn(2048, reset_num_timesteps=False)
            score = evaluate_policy(model, environment(), 20, deterministic=False)[0]
        firsts.append(len(env.get_episode_lengths()) if score >= judge(task(name))[1] else np.inf)
    report(f"first reaches the threshold after {sorted(firsts)} episodes (limit {limit})")


def test_time_is_linear_in_episodes(report):
    agent, seconds = fastpg.ImportanceSamplingPG("CartPole-v1", seed=SEEDS[0]), []
    fastpg.warmup("CartPole-v1")
    began = time.perf_counter()
    for episodes in (300, 2700):
        agent.learn(episodes=episodes)
        seconds.append(time.perf_counter() - began)
    report("300 episodes in {:.2f} s, 3,000 in {:.1f} s".format(*seconds))
