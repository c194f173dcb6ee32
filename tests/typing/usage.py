"""What a user's type checker makes of the public API. mypy checks this file; nothing runs it.

Under mypy's strict mode an ignore that is not needed is an error, so each marks a caught mistake.
"""

from typing import assert_type

import gymnasium
import numpy as np

import fastpg
from fastpg.runtime.arrays import Array

agent = fastpg.PPO("CartPole-v1", hidden=(32,), learning_rate=fastpg.Linear(1e-3, 0, steps=99))
agent.clip_range = lambda steps: 0.1
assert_type(agent.learning_rate, float)
assert_type(agent.policy, fastpg.Policy)
assert_type(agent.learn(steps=1, callback=lambda it: it.n_epochs > 3), fastpg.History)
assert_type(agent.evaluate(env=gymnasium.make("CartPole-v1")), Array)
assert_type(fastpg.make("LQR").optimal_gain, Array)
assert_type(fastpg.gae([1.0], np.ones(1), gamma=0.9, lam=0.9, last_value=0.0), Array)
fastpg.TRPO(lambda: gymnasium.make("Hopper-v5"), None, max_kl=0.02)
fastpg.compare("LQR", ["ppo", fastpg.TRPO], steps=1)

fastpg.PPO("CartPole-v1", gae_lambda=0.9)  # type: ignore[call-arg]
fastpg.PPO("CartPole-v1", n_epochs="3")  # type: ignore[arg-type]
fastpg.PPO("CartPole-v1", None, (64, 64))  # type: ignore[call-arg]
fastpg.rollout(3, agent.policy)  # type: ignore[arg-type]
agent.batch_size = 0.5  # type: ignore[assignment]
