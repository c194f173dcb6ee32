import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import MultiDiscrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Counter, Opaque, random_policy, vector_of

import fastpg

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


class Alternating(Counter):
    def action_masks(self):
        return [self.t % 2 == 0, self.t % 2 == 1]


def wrapped(length):
    return lambda: gymnasium.wrappers.TimeLimit(Alternating(9), length)


@pytest.mark.parametrize("budget", [{"steps": 20, "num_envs": 2}, {"episodes": 5}], ids=str)
def test_through_wrappers(budget):
    batch = fastpg.rollout(wrapped(3), random_policy(Counter()), seed=0, **budget)
    np.testing.assert_array_equal(batch.actions, batch.times % 2)
    np.testing.assert_array_equal(batch.action_masks[..., 1], batch.times % 2)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "async", "piped"])
def test_of_a_vectors_members(kind, mode):
    envs = vector_of(kind, [wrapped(3), wrapped(4)], mode)
    for each in (envs, Opaque(envs)):
        batch = fastpg.rollout(each, random_policy(Counter()), steps=20, seed=0)
        np.testing.assert_array_equal(batch.actions, np.arange(20)[:, None] % [3, 4] % 2)
    envs.close()


def test_of_a_whole_vector():
    class Masked(Opaque):
        def action_masks(self):
            return np.eye(2)

    envs = Opaque(Masked(SyncVectorEnv([Counter] * 2)))
    assert (fastpg.rollout(envs, random_policy(Counter()), steps=20).actions == [0, 1]).all()


def test_both_sources_apply_and_a_final_state_is_not_asked():
    class Both(Counter):
        action_space = MultiDiscrete([3, 2])

        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"action_mask": np.int8([0, 1, 1, 1, 1])}

        def action_masks(self):
            assert self.t == 0
            return [np.bool_([1, 1, 0]), np.bool_([1, 0])]

    batch = fastpg.rollout(Both(1), random_policy(Both()), episodes=30, seed=0)
    assert (batch.actions == [1, 0]).all()


def test_a_mask_of_the_wrong_size_is_named():
    env = Counter()
    env.action_masks = lambda: [True] * 3
    with pytest.raises(fastpg.SimulatorError, match="action masks must have shape"):
        fastpg.evaluate(env, random_policy(env))
