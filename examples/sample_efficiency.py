"""Return against episodes for ImportanceSamplingPG and its on-policy rivals.

Lines are medians over seeds and bands are quartiles. Writes sample_efficiency.png.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastpg

SEEDS, BUDGETS = 10, np.unique(np.geomspace(1, 200, 25).round().astype(int))
LEARNERS = {
    "ImportanceSamplingPG": (fastpg.ImportanceSamplingPG, {}),
    "AdvantagePG": (fastpg.AdvantagePG, {"episodes_per_update": 3, "learning_rate": 0.1}),
    "GPOMDP": (
        fastpg.BaselinePG,
        {"baseline": "gpomdp", "episodes_per_update": 6, "learning_rate": 0.1},
    ),
}


def curve(env_id, algorithm, options, seed):
    policy = fastpg.GaussianPolicy(env_id, learn_std=False) if env_id == "LQR" else None
    agent = algorithm(env_id, policy, seed=seed, **options)
    for budget in BUDGETS:
        agent.learn(episodes=budget - agent.episodes, progress=False)
        yield agent.evaluate(episodes=200, seed=0).mean()


figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for env_id, axis in zip(("LQR", "CartPole-v1"), axes, strict=True):
    early = {}
    for name, learner in LEARNERS.items():
        curves = [list(curve(env_id, *learner, seed)) for seed in range(SEEDS)]
        low, median, high = np.percentile(curves, [25, 50, 75], axis=0)
        axis.plot(BUDGETS, median, label=name)
        axis.fill_between(BUDGETS, low, high, alpha=0.2)
        early[name] = median[BUDGETS >= 20][0]
    axis.set(title=env_id, xlabel="episodes", xscale="log")
    print(
        env_id, "after about 20 episodes:", {name: round(float(x), 1) for name, x in early.items()}
    )
    assert max(early, key=early.get) == "ImportanceSamplingPG"

axes[0].set(ylabel="mean return", ylim=(-250, 0))
axes[0].legend(loc="lower right")
figure.savefig("sample_efficiency.png", dpi=110)
