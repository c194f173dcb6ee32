"""REINFORCE from fastpg's parts: a rollout, returns and a gradient."""

import fastpg

env = fastpg.make("CartPole-v1")
policy = fastpg.CategoricalPolicy(env)
collector = fastpg.Collector(env, seed=0)

for _ in range(300):
    batch = collector.collect(policy, episodes=32)
    returns = fastpg.discounted_returns(
        batch.rewards, gamma=0.99, terminated=batch.terminated, truncated=batch.truncated
    )
    policy.params += (
        0.1 * fastpg.policy_gradient(policy, batch, returns - returns.mean()) / len(batch)
    )

score = fastpg.evaluate(env, policy, seed=1).mean()
print(f"mean return {score:.1f}")
assert score > 400
