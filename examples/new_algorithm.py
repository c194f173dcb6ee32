"""A2C with an entropy bonus, as a new algorithm that also adds a column to the history."""

import numpy as np

import fastpg
from fastpg import Real


class A2C(fastpg.ActorCritic):
    """One gradient step for each short batch (Mnih et al., 2016)."""

    learning_rate: Real[float] = Real(0.01, "Adam's step size for the policy.")
    entropy_weight: Real[float] = Real(0.01, "The weight of the bonus for entropy.")

    default_hidden = (32, 32)
    default_steps = 256

    def set_up(self):
        super().set_up()  # makes the critic, self.value_function
        self.ascent = fastpg.Ascent(self.policy)

    def update(self, batch):
        advantages, targets = self.advantages(batch)
        self.value_function.fit(batch, targets)
        weights = fastpg.normalize_advantages(advantages)
        gradient = fastpg.policy_gradient(
            self.policy, batch, weights, entropy_weight=self.entropy_weight
        )
        kl = self.ascent.step(gradient / len(batch), batch, self.learning_rate)
        return {"kl": kl, "advantage_spread": advantages.std()}


if __name__ == "__main__":
    agent = A2C("CartPole-v1", seed=0, entropy_weight=fastpg.Linear(0.02, 0, steps=50_000))
    agent.learn(steps=50_000, save_to="a2c.npz")
    resumed = fastpg.load("a2c.npz", algorithm=A2C)
    for twin in (agent, resumed):
        twin.learn(steps=50_000)

    score = resumed.evaluate(deterministic=True, seed=0).mean()
    print(f"return {score:.0f}; advantages' spread {resumed.history.advantage_spread[-1]:.3g}")
    assert score > 400
    assert np.array_equal(resumed.history.advantage_spread, agent.history.advantage_spread)
