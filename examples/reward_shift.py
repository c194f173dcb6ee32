"""Adding a constant to every reward slows vanilla policy gradient, but not the advantage method.

The expected gradient is the same. What grows is its variance. Writes reward_shift.png.
"""

import matplotlib.pyplot as plt
import numpy as np

import fastpg

UPDATES, SEEDS = 60, 20
figure, axes = plt.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
unshifted, final_cost = fastpg.make("MovingParticle"), {}

for algorithm, axis in zip((fastpg.VanillaPG, fastpg.AdvantagePG), axes, strict=True):
    for shift in (0, 10, 100):
        env, costs = fastpg.make("MovingParticle", shift=shift), np.empty((SEEDS, UPDATES))
        for seed in range(SEEDS):
            agent = algorithm(
                env,
                fastpg.GaussianPolicy(env, learn_std=False),
                seed=seed,
                gamma=1,
                learning_rate=0.05,
            )
            for update in range(UPDATES):
                agent.learn(episodes=10, progress=False)
                costs[seed, update] = -unshifted.expected_return(agent.policy)
        low, median, high = np.percentile(costs, [25, 50, 75], axis=0)
        axis.plot(agent.history.episodes, median, label=f"rewards + {shift}")
        axis.fill_between(agent.history.episodes, low, high, alpha=0.2)
        variance = fastpg.gradient_statistics(agent, seed=0).variance
        print(f"{algorithm.__name__} + {shift}: cost {median[-1]:.1f}, variance {variance:.3g}")
        final_cost[algorithm, shift] = median[-1]
    axis.set(title=algorithm.__name__, xlabel="episodes", yscale="log")

axes[0].set_ylabel("expected sum of x^2")
axes[1].legend()
figure.savefig("reward_shift.png")
assert final_cost[fastpg.VanillaPG, 100] > 2 * final_cost[fastpg.VanillaPG, 0]
assert final_cost[fastpg.AdvantagePG, 100] < 1.2 * final_cost[fastpg.AdvantagePG, 0]
