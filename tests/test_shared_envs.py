import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from toys import Counter, Opaque, random_policy

import fastpg

INTRUSIONS = {
    "evaluate": lambda env, policy: fastpg.evaluate(env, policy, episodes=1),
    "rollout": lambda env, policy: fastpg.rollout(env.unwrapped, policy, steps=2),
    "collector": lambda env, policy: fastpg.Collector(env).collect(policy, steps=1),
    "reset": lambda env, policy: env.unwrapped.reset(),
    "step": lambda env, policy: env.step(np.zeros(env.action_space.shape, int)),
}
SHARED = {
    "single": lambda: gymnasium.Wrapper(Counter(7, float)),
    "vector": lambda: SyncVectorEnv([lambda: Counter(7, float)] * 2),
    "fillers": lambda: Opaque(SyncVectorEnv([lambda: Counter(7, float)] * 2)),
}


def assert_starts_afresh(batch):
    assert (np.arange(len(batch.rewards)) % 7 + 1 == batch.rewards.T).all()
    assert {*batch.episode_returns} == {28}


@pytest.mark.parametrize("create", SHARED.values(), ids=SHARED)
@pytest.mark.parametrize("intrude", INTRUSIONS.values(), ids=INTRUSIONS)
def test_episodes_that_another_user_touched_are_not_continued(create, intrude):
    env, policy = create(), random_policy(Counter())
    collector = fastpg.Collector(env, seed=0)
    for _ in range(3):
        assert_starts_afresh(collector.collect(policy, steps=10))
        intrude(env, policy)


def test_collectors_take_turns_with_a_vector_and_its_member():
    envs, policy = SHARED["vector"](), random_policy(Counter())
    member = envs.envs[1]
    for collector in [fastpg.Collector(env) for env in (envs, member, lambda: member)] * 2:
        assert_starts_afresh(collector.collect(policy, steps=9))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))]
)
def test_a_copy_is_independent(duplicate):
    env, policy = Counter(7, float), random_policy(Counter())
    with fastpg.Collector(env) as collector:
        collector.collect(policy, steps=3)
        twin = duplicate(env)
        assert [twin.step(0)[1], twin.step(0)[1]] == [4, 5]
        assert collector.collect(policy, steps=1).rewards.item() == 4
    assert not {"reset", "step", "__reduce_ex__"} & {*vars(env), *vars(twin)}
