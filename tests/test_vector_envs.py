import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers
from toys import Counter, Noise, Opaque, random_policy, vector_of

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

# One terminates after 4 steps, and the other is cut off after 5.
MAKERS = [lambda: Counter(4, float), lambda: gymnasium.wrappers.TimeLimit(Counter(9, float), 5)]
every_mode = pytest.mark.parametrize("mode", AutoresetMode)
plain_and_wrapped = pytest.mark.parametrize(
    "wrap", [lambda envs: envs, Opaque, wrappers.DictInfoToList], ids=["", "wrapped", "listed"]
)


@every_mode
@plain_and_wrapped
@pytest.mark.parametrize("steps", [4, 5, 13])
def test_steps_have_no_fillers_and_continue(mode, wrap, steps):
    envs = wrap(SyncVectorEnv(MAKERS, copy=False, autoreset_mode=mode))
    collector, policy = fastpg.Collector(envs, seed=0), random_policy(Counter())
    for start in range(0, 4 * steps, steps):
        batch = collector.collect(policy, steps=steps)
        times = np.arange(start, start + steps)[:, None] % [4, 5]
        for found in (batch.observations[..., 0], batch.next_observations[..., 0] - 1, batch.times):
            np.testing.assert_array_equal(found, times)
        np.testing.assert_array_equal(batch.rewards, times + 1)
        np.testing.assert_array_equal(batch.terminated, times == [3, -1])
        np.testing.assert_array_equal(batch.truncated, times == 4)
        assert batch.episode_returns.tolist() == [
            (10, 15)[lane] for lane in np.nonzero(times == [3, 4])[1]
        ]


@every_mode
@plain_and_wrapped
def test_whole_episodes_are_shared_evenly(mode, wrap):
    envs, policy = wrap(SyncVectorEnv(MAKERS, autoreset_mode=mode)), random_policy(Counter())
    batch = fastpg.rollout(envs, policy, episodes=21)
    assert batch.lengths.tolist() == [4] * 11 + [5] * 10
    np.testing.assert_array_equal(batch.next_observations[:, 0], batch.times + 1)
    assert fastpg.evaluate(envs, policy, episodes=1).tolist() == [10]


@every_mode
@plain_and_wrapped
def test_masks_and_structured_observations(mode, wrap):
    def create():
        return Noise(Dict(a=Box(0, 1, (2,)), b=Discrete(3)), Discrete(4), masked=True)

    envs = wrap(SyncVectorEnv([create] * 3, autoreset_mode=mode))
    batch = fastpg.rollout(envs, random_policy(create()), steps=60, seed=0)
    assert (batch.action_masks.sum(-1) == 3).all()
    assert batch.observations.shape == (60, 3, 5)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_subprocess_environments():
    envs = AsyncVectorEnv(MAKERS)
    batch = fastpg.rollout(envs, random_policy(Counter()), steps=20)
    envs.close()
    np.testing.assert_array_equal(batch.rewards, np.arange(20)[:, None] % [4, 5] + 1)


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_every_algorithm_learns_on_a_native_vector_environment(algorithm):
    agent = algorithm(gymnasium.make_vec("CartPole-v1", 8), seed=0)
    agent.learn(steps=3000 if algorithm is fastpg.ImportanceSamplingPG else 12_000)
    assert agent.evaluate(episodes=16, seed=0).mean() > 40


@pytest.mark.filterwarnings("ignore:.*fork")
@every_mode
def test_workers_without_shared_memory_give_no_fillers(mode):
    envs = vector_of("piped", [*MAKERS, lambda: Counter(1, float)], mode)
    policy = random_policy(Counter())
    for steps in (4, 5, 9, 20):  # each leaves some member due a filler
        batch = fastpg.rollout(envs, policy, steps=steps)
        np.testing.assert_array_equal(batch.rewards, np.arange(steps)[:, None] % [4, 5, 1] + 1)
    assert fastpg.evaluate(envs, policy, episodes=6).tolist() == [10, 10, 15, 15, 1, 1]
    envs.close()


def batches_of_a_changing_policy(envs):
    collector, policy = fastpg.Collector(envs, seed=0), random_policy(Counter())
    for _ in range(6):
        policy.params[0] += 0.3
        batch = collector.collect(policy, steps=23)
        fresh = policy.log_prob(batch.observations, batch.actions)
        np.testing.assert_allclose(batch.log_probs, fresh, atol=1e-5)
        np.testing.assert_array_equal(batch.times, batch.observations[..., 0])
        np.testing.assert_array_equal(batch.next_observations, batch.observations + 1)
        yield batch


def test_members_that_get_ahead_give_no_steps_of_an_earlier_policy():
    batches = batches_of_a_changing_policy(wrappers.NormalizeReward(SyncVectorEnv(MAKERS)))
    assert {*np.concatenate([batch.episode_lengths for batch in batches])} == {4, 5}


def test_common_wrappers_lose_no_step_when_the_policy_changes():
    recorder = wrappers.RecordEpisodeStatistics(SyncVectorEnv(MAKERS))
    envs = wrappers.DictInfoToList(wrappers.ClipReward(recorder, 0, 1))
    times = np.concatenate([batch.times for batch in batches_of_a_changing_policy(envs)])
    np.testing.assert_array_equal(times, np.arange(6 * 23)[:, None] % [4, 5])
    assert {*recorder.return_queue} == {10, 15}
    assert type(recorder.env) is SyncVectorEnv


def test_an_unchanged_policy_loses_no_step_however_far_a_member_gets_ahead():
    envs = Opaque(SyncVectorEnv([lambda: Counter(1), lambda: Counter(50)]))
    collector, policy = fastpg.Collector(envs, seed=0), random_policy(Counter())
    times = np.concatenate([collector.collect(policy, steps=3).times for _ in range(20)])
    np.testing.assert_array_equal(times, np.arange(60)[:, None] % [1, 50])


class Seeded(Counter):
    def __init__(self):
        super().__init__(2)
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        self.seeds += [] if seed is None else [seed]
        return super().reset(seed=seed)


def test_seeds_fit_a_c_int():
    fastpg.evaluate(env := Seeded(), random_policy(env), episodes=100, seed=0)
    assert len({*env.seeds}) == 100
    assert 2**30 < max(env.seeds) < 2**31


@every_mode
def test_members_are_seeded_once_and_again_only_after_another_user(mode):
    envs, policy = SyncVectorEnv([Seeded] * 2, autoreset_mode=mode), random_policy(Counter())
    collector, seeds = fastpg.Collector(envs, seed=0), envs.envs[1].seeds
    for budget in ({"episodes": 3}, {"steps": 3}, {"episodes": 2}):
        collector.collect(policy, **budget)
    assert len(seeds) == 1
    fastpg.evaluate(envs, policy, episodes=2, seed=1)
    collector.collect(policy, episodes=2)  # or it would replay what follows every such evaluation
    assert len(seeds) == len({*seeds}) == 3
