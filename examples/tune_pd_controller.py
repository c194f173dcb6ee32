"""Tune a hand-made PD controller in 50 trials, and check the gain that it reports."""

import fastpg

# A mass on a rail: position and velocity, pushed by a force.
env = fastpg.make("LQR", A=[[1, 0.1], [0, 1]], B=[[0], [0.1]], R=0.05, horizon=50)


def pd_law(observation, gains, out):
    out[0] = -gains.kp * observation[0] - gains.kd * observation[1]


by_hand = fastpg.FunctionPolicy(env, pd_law, {"kp": 1.0, "kd": 0.3}, bounds=[(0, 10), (0, 3)])
agent = fastpg.ImportanceSamplingPG(env, by_hand.copy(), seed=0)
agent.learn(episodes=50)
print(f"gains {by_hand.params} -> {agent.policy.params.round(2)}")
print("the trials say that it saves {:.0f} an episode ({:.0f} to {:.0f})".format(*agent.gain()))

before, after = (
    fastpg.evaluate(env, policy, episodes=1000, seed=1, deterministic=True).mean()
    for policy in (by_hand, agent.policy)
)
print(f"on 1,000 more episodes, the cost falls from {-before:.0f} to {-after:.0f}")
assert after - before > -0.4 * before
