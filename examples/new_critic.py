"""A critic of your own: ridge regression on random Fourier features, here under PPO."""

import numpy as np

import fastpg


class FourierCritic(fastpg.Critic):
    saved = ("gram", "moments", "weights")
    reads_time = False

    def __init__(self, policy, size=100):
        rng = np.random.default_rng(0)
        self.frequencies = rng.normal(size=(3, size)) * [[1], [1], [0.3]]  # cos, sin and spin
        self.phases = rng.uniform(0, 2 * np.pi, size)
        self.gram, self.moments, self.weights = np.eye(size), np.zeros(size), np.zeros(size)

    def features(self, observations):
        return np.cos(observations.reshape(-1, 3) @ self.frequencies + self.phases)

    def predict(self, observations, times):
        return self.features(observations) @ self.weights

    def fit(self, batch, targets):
        features = self.features(batch.observations)
        self.gram = 0.5 * self.gram + features.T @ features + 0.1 * np.eye(len(self.gram))
        self.moments = 0.5 * self.moments + features.T @ targets.ravel()
        self.weights = np.linalg.solve(self.gram, self.moments)


if __name__ == "__main__":
    agent = fastpg.PPO("Pendulum-v1", critic=FourierCritic, gamma=0.9, seed=0)
    agent.learn(steps=100_000, save_to="fourier.npz")
    resumed = fastpg.load("fourier.npz", critic=FourierCritic)
    for twin in (agent, resumed):
        twin.learn(steps=50_000)

    score = resumed.evaluate(deterministic=True, seed=0).mean()
    print(f"return {score:.0f}")
    assert score > -300
    assert np.array_equal(resumed.policy.params, agent.policy.params)
