"""Tune a hand-made PD controller in 100 trials; compare before and after on the same episodes."""

import numpy as np

import fastpg

# A mass on a rail: position and velocity, pushed by a force.
env = fastpg.make("LQR", A=[[1, 0.1], [0, 1]], B=[[0], [0.1]], R=0.05, horizon=50)


def pd_law(observation, gains, out):
    out[0] = -gains[0] * observation[0] - gains[1] * observation[1]


by_hand = fastpg.FunctionPolicy(env, pd_law, [1.0, 0.3], std=0.3, bounds=[(0, 10), (0, 3)])
agent = fastpg.ImportanceSamplingPG(env, by_hand.copy(), seed=0)
agent.learn(episodes=100)
tuned = agent.best_policy

before, after = (
    fastpg.evaluate(env, policy, episodes=200, seed=1, deterministic=True)
    for policy in (by_hand, tuned)
)
gain = after - before
print(f"{len(agent.trials)} trials: gains {by_hand.params} -> {tuned.params.round(2)}")
print(f"cost {-before.mean():.1f} -> {-after.mean():.1f}")
print(f"saved {gain.mean():.1f} +- {gain.std(ddof=1) / np.sqrt(len(gain)):.1f} per episode")
assert gain.mean() > -0.4 * before.mean()
