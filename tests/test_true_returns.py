import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipReward, RecordEpisodeStatistics, TimeLimit, vector
from toys import Counter, Opaque, random_policy, vector_of

import fastpg

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def recorded(length):
    """Pays 1, 2, 3 and so on, which a wrapper clips to 1."""
    return ClipReward(RecordEpisodeStatistics(Counter(length, float)), 0, 1)


class Lives(gymnasium.Wrapper):
    """Ends an episode every two steps, and resets the game only once that is over."""

    over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.seen, {})

    def step(self, action):
        self.seen, reward, self.over, _, info = self.env.step(action)
        return self.seen, reward, self.over or self.seen[0] % 2 == 0, False, info


class OwnRecord(Counter):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"episode": {"r": np.float32([70]), "l": self.t}} if outcome[2] else {}


def returns_of(env, episodes=6):
    return fastpg.evaluate(env, random_policy(Counter()), episodes=episodes).tolist()


@pytest.mark.parametrize("budget", [{"steps": 70, "num_envs": 3}, {"episodes": 9}], ids=str)
def test_returns_are_recorded_ones_and_rewards_are_wrapped(budget):
    lengths = iter((3, 1, 4))
    batch = fastpg.rollout(lambda: recorded(next(lengths)), random_policy(Counter()), **budget)
    n = batch.episode_lengths
    np.testing.assert_array_equal(batch.episode_returns, n * (n + 1) / 2)
    assert (batch.rewards == 1).all()


@pytest.mark.parametrize(
    ("create", "expected"),
    [
        (lambda: Lives(recorded(6)), [3, 7, 11] * 2),
        (lambda: TimeLimit(recorded(9), 3), [6] * 6),
        (lambda: gymnasium.wrappers.MaxAndSkipObservation(recorded(6), 2), [21] * 6),
        (lambda: OwnRecord(4), [70] * 6),
        (lambda: Lives(OwnRecord(4)), [2] * 6),  # the record is of no single episode
    ],
)
def test_episodes_need_not_be_the_recorders(create, expected):
    assert returns_of(create) == expected


def test_a_game_that_was_left_on_its_last_life():
    env = Lives(recorded(6))
    assert (returns_of(env, 2), returns_of(env, 2)) == ([3, 7], [11, 3])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_members_recorders(kind, mode):
    envs = vector_of(kind, [lambda: Lives(recorded(6)), lambda: recorded(4)], mode)
    for each in (envs, Opaque(envs), vector.DictInfoToList(envs)):
        found = returns_of(each, 12)
        assert (sorted(found[:6]), found[6:]) == ([3, 3, 7, 7, 11, 11], [10] * 6)
    envs.close()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("stated", AutoresetMode)  # a recorder that mistakes the mode undercounts
@pytest.mark.parametrize("wrap", [lambda envs: envs, Opaque], ids=["", "wrapped"])
def test_a_vector_recorder(mode, stated, wrap):
    envs = SyncVectorEnv(
        [lambda: Counter(3, float), lambda: Counter(4, float)], autoreset_mode=mode
    )
    envs.metadata = {"autoreset_mode": stated}
    envs = wrap(vector.ClipReward(vector.RecordEpisodeStatistics(envs), 0, 1))
    assert returns_of(envs) == [6] * 3 + [10] * 3


def test_the_history_reports_them():
    assert fastpg.PPO(recorded(4), seed=0, n_steps=64).learn(steps=128).returns.tolist() == [10] * 2


def test_an_episode_number_is_no_record():
    class Numbered(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"episode": self.resets}

    assert returns_of(Numbered()) == returns_of(SyncVectorEnv([Numbered])) == [5] * 6
