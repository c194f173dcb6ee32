"""How many seeds solve each task with no option set, scored greedily in Gymnasium's own version."""

import gymnasium
import numpy as np
import pytest

import fastpg

LINEAR = ("VanillaPG", "BaselinePG", "AdvantagePG", "NaturalPG")
DEEP_TASKS = (
    ("CartPole-v1", 150_000, 475),
    ("Acrobot-v1", 300_000, -100),
    ("Pendulum-v1", 10**6, -250),
)
TASKS = [(name, "CartPole-v1", 2_000_000, 475) for name in LINEAR]
TASKS += [(name, *task) for name in ("PPO", "TRPO") for task in DEEP_TASKS]


@pytest.mark.parametrize(("algorithm", "env_id", "steps", "threshold"), TASKS)
def test_defaults(report, algorithm, env_id, steps, threshold):
    scores = []
    for seed in range(1000, 1010):
        agent = getattr(fastpg, algorithm)(env_id, seed=seed)
        agent.learn(steps=steps)
        returns = agent.evaluate(
            env=gymnasium.make(env_id), episodes=30, seed=0, deterministic=True
        )
        scores.append(returns.mean())
    solved = sum(score >= threshold for score in scores)
    report(f"{solved} of 10 seeds (target 8) at the end; median {np.median(scores):.0f}")
