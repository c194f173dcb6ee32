"""PPO with an adaptive KL penalty in place of the clip (Schulman et al., 2017, section 4)."""

import numpy as np

import fastpg
from fastpg import Real


class PenalizedPPO(fastpg.PPO):
    """The penalty's weight doubles or halves to keep each update's KL near `wanted_kl`."""

    wanted_kl: Real[float] = Real(0.01, "The KL divergence that an update should have.")

    kl_per_update = None  # the penalty does that job, so the step size stays fixed
    saved = ("kl_weight",)

    @staticmethod
    def loss(log_ratio, advantage, kl_weight):
        ratio = np.exp(log_ratio)
        kl = ratio - 1 - log_ratio  # its mean is the KL divergence of the new policy from the old
        return kl_weight * kl - ratio * advantage

    def set_up(self):
        super().set_up()
        self.kl_weight = 1.0

    def update(self, batch):
        report = super().update(batch)
        if report["kl"] > 1.5 * self.wanted_kl:
            self.kl_weight *= 2
        elif report["kl"] < self.wanted_kl / 1.5:
            self.kl_weight = max(self.kl_weight / 2, 0.1)
        return {**report, "kl_weight": self.kl_weight}


if __name__ == "__main__":
    agent = PenalizedPPO("CartPole-v1", seed=0)
    agent.learn(steps=40_000, save_to="penalized.npz")
    resumed = fastpg.load("penalized.npz", algorithm=PenalizedPPO)
    for twin in (agent, resumed):
        twin.learn(steps=40_000)

    score = resumed.evaluate(deterministic=True, seed=0).mean()
    print(f"return {score:.0f}; the weight ended at {resumed.kl_weight}")
    assert score > 475
    assert np.array_equal(resumed.policy.params, agent.policy.params)
