"""Algorithms that users write are saved, undone and checked like the built-in ones."""

import collections

import numpy as np
import pytest
from toys import random_policy

import fastpg


class Hoarder(fastpg.AdvantagePG):
    """Keeps every kind of state that the manual allows."""

    saved = ("average", "grown", "log")

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.late = fastpg.NetworkCritic(self.policy, hidden=(3,))

    def set_up(self):
        super().set_up()
        self.alias, self.average, self.grown, self.log = self.policy, 0, 0.0, []
        self.critics = {
            size: [fastpg.NetworkCritic(self.policy, hidden=(size,))] for size in (2, 4)
        }

    def update(self, batch):
        self.average = 0.5 * self.average + batch.log_probs.mean()
        self.grown = np.append(self.grown, len(batch))
        self.log.append(len(self.log))
        for critic in (self.late, self.critics[4][0]):
            critic.fit(batch, batch.rewards)
        return super().update(batch)

    def summary(self):
        arrays = (self.policy.params, self.grown, self.late.params, self.critics[4][0].params)
        return [*np.concatenate(arrays), float(self.average), *self.log]


@pytest.fixture
def agent():
    agent = Hoarder("LQR", advantage="monte-carlo", seed=0)
    agent.learn(episodes=20)
    return agent


def test_all_its_state_is_saved(agent, tmp_path):
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", algorithm=Hoarder)
    for twin in (agent, resumed):
        twin.learn(episodes=20)
    assert resumed.summary() == pytest.approx(agent.summary(), rel=1e-6)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)


def test_a_failed_update_undoes_its_state_and_its_options(agent):
    def failing(batch, update=agent.update):
        update(batch)
        agent.learning_rate = 1.0
        raise RuntimeError

    before, agent.update = agent.summary(), failing
    with pytest.raises(RuntimeError):
        agent.learn(episodes=10)
    assert (agent.summary(), agent.learning_rate) == (before, 0.05)


def test_remaking_its_parts_keeps_its_state_and_spares_a_new_policy(agent):
    before, policy = agent.summary(), random_policy("LQR")
    params = policy.params.copy()
    agent.env = "LQR"
    assert agent.summary() == before
    agent.policy = policy
    np.testing.assert_array_equal(policy.params, params)


@pytest.mark.parametrize("kind", [fastpg.VanillaPG, fastpg.ImportanceSamplingPG])
def test_no_update_mixes_two_environments(kind):
    class Watched(kind):
        def update(self, batch):
            report = super().update(batch)
            seen = self.store.batch if hasattr(self, "store") else batch
            return {**report, "worst": seen.episode_returns.min()}

    agent = Watched("LQR", episodes_per_update=5, seed=0)
    agent.learn(episodes=8)
    agent.env = fastpg.make("LQR", shift=1000)
    assert agent.learn(episodes=5).worst[-1] > 10_000


def test_the_best_policy_is_judged_in_the_new_environment():
    agent = fastpg.ImportanceSamplingPG(fastpg.make("LQR", shift=1000), seed=0)
    agent.learn(episodes=5)
    agent.env = "LQR"
    agent.learn(episodes=40)
    assert agent.simulator.expected_return(agent.best_policy) > -30


def test_slips_are_named_before_any_training(tmp_path):
    with pytest.raises(TypeError, match=r"as in \('count',\)"):
        type("Own", (fastpg.PPO,), {"saved": "count"})
    with pytest.raises(TypeError, match="cannot be called steps"):
        type("Own", (fastpg.PPO,), {"steps": fastpg.Option(5, "")})
    swapped = staticmethod(lambda advantage, log_ratio: advantage * log_ratio)
    with pytest.raises(TypeError, match="log_ratio and advantage first"):
        type("Own", (fastpg.PPO,), {"loss": swapped})("LQR")
    with pytest.raises(AttributeError, match="no option 'loss'"):
        fastpg.PPO("LQR").loss = swapped
    agent = type("Own", (fastpg.PPO,), {"saved": ("queue",), "queue": collections.deque()})("LQR")
    with pytest.raises(TypeError, match="cannot save deque"):
        agent.learn(steps=10**9, save_to=tmp_path / "agent")
    fastpg.PPO("LQR").save(tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="does not suit TRPO"):
        fastpg.load(tmp_path / "agent", algorithm=fastpg.TRPO)
