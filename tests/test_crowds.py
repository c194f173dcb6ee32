"""Several agents that share a policy, in Numba, C and PettingZoo simulators."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from pettingzoo import ParallelEnv
from toys import assert_same_batch, random_policy

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS


def reset(state, params, rng):
    for seat in range(3):
        state.place[seat] = rng.normal(0, 2)


def step(state, actions, params, rng):
    """Each walks towards 0. The agent in seat k leaves after 4 + 3k steps."""
    state.time += 1
    state.place += actions[:, 0]
    state.far = np.abs(state.place)
    return -state.far, (state.time >= 4, state.time >= 7, state.time >= 10)


@pytest.fixture(scope="module")
def walkers():
    spaces = {"observation_space": Box(-99, 99, (1,)), "action_space": Box(-1, 1, (1,))}
    state = [("place", "f8", 3), ("far", "f8", 3), ("time", "i8")]
    return fastpg.NumbaEnv(reset, step, state=state, agents=3, max_steps=9, **spaces)


def test_each_agents_episode_is_its_own(walkers):
    options = {"episodes": 30, "seed": 0, "metrics": ["far", "time"]}
    batch = fastpg.rollout(walkers, random_policy(walkers), **options)
    assert batch.lengths.tolist() == [4, 7, 9] * 10
    assert batch.terminated[batch.ended.rows].tolist() == [True, True, False] * 10
    reached = batch.observations + batch.actions.clip(-1, 1)
    np.testing.assert_allclose(batch.next_observations, reached, atol=1e-5)
    np.testing.assert_allclose(batch.rewards, -np.abs(reached[:, 0]), atol=1e-5)
    np.testing.assert_array_equal(batch.metrics["far"], -batch.rewards)
    np.testing.assert_array_equal(batch.metrics["time"], batch.times + 1)
    assert_same_batch(batch, fastpg.rollout(walkers, random_policy(walkers), num_envs=3, **options))
    steps = fastpg.rollout(walkers, random_policy(walkers), steps=10, num_envs=2, seed=0)
    assert (len(steps), steps.episode_lengths.tolist()) == (46, [4, 7, 9] * 2)
    np.testing.assert_allclose(steps.episode_returns, batch.episode_returns[:6])


def test_no_seat_is_favoured_when_few_episodes_are_wanted(walkers):
    policy = random_policy(walkers)
    lengths = [fastpg.rollout(walkers, policy, episodes=1, seed=k).lengths[0] for k in range(90)]
    assert np.unique_counts(lengths).counts.tolist() == pytest.approx([30] * 3, abs=12)
    history = fastpg.ImportanceSamplingPG(walkers, seed=0).learn(episodes=9)
    np.testing.assert_allclose(history.episode_length, 20 / 3)


@pytest.mark.parametrize("kind", ALGORITHMS.values())
def test_every_algorithm_learns_and_resumes(walkers, kind, tmp_path):
    agent = kind(walkers, seed=0)
    before = agent.evaluate(seed=0).mean()
    agent.learn(
        steps=500 if kind is fastpg.ImportanceSamplingPG else 20_000, save_to=tmp_path / "a"
    )
    assert agent.evaluate(seed=0, deterministic=True).mean() > 0.5 * before
    resumed = fastpg.load(tmp_path / "a", env=walkers)
    for twin in (agent, resumed):
        twin.learn(steps=100)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)
    np.testing.assert_array_equal(resumed.history.returns, agent.history.returns)


def test_a_team_reward_with_masks_and_choices():
    def step(state, actions, params, rng):
        state.last = actions
        return actions.sum(), False

    def observe(state, params, out):
        out[:, 0], out[0, 1] = state.last, 1

    def action_mask(state, params, out):
        for seat in range(2):
            out[seat, state.last[seat]] = False

    spaces = {"observation_space": MultiDiscrete([3, 2]), "action_space": Discrete(3)}
    env = fastpg.NumbaEnv(
        lambda state, params, rng: None,
        step,
        observe=observe,
        action_mask=action_mask,
        state=[("last", "i8", 2)],
        agents=2,
        max_steps=20,
        **spaces,
    )
    batch = fastpg.rollout(env, random_policy(env), episodes=2, seed=0)
    assert (batch.observations[:, :3].argmax(axis=1) != batch.actions).all()
    assert batch.observations[:, 4].tolist() == [1] * 20 + [0] * 20
    assert batch.rewards.tolist() == batch.actions.reshape(2, 20).sum(axis=0).tolist() * 2
    env.reset()
    assert env.step([1, 2])[1].tolist() == [3, 3]


class Shop(ParallelEnv):
    """A customer joins at each of the first steps, and stays for two. One option is masked."""

    metadata = {"name": "shop"}  # noqa: RUF012

    def __init__(self, mask_in_info=False):
        self.possible_agents, self.mask_in_info = ["a", "b", "c"], mask_in_info

    def observation_space(self, agent):
        plain = Box(0, 9, (1,))
        return plain if self.mask_in_info else Dict(observation=plain, action_mask=Box(0, 1, (3,)))

    def action_space(self, agent):
        return Discrete(3)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["a"]
        return self._seen(self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        self.agents = self.possible_agents[max(self.time - 1, 0) : self.time + 1]
        seen, infos = self._seen({*actions, *self.agents})
        left = {agent: agent not in self.agents for agent in seen}
        return seen, actions, left, dict.fromkeys(seen, False), infos

    def _seen(self, agents):
        seen, mask = np.float32([self.time]), np.arange(3) != self.time % 3
        if self.mask_in_info:
            return dict.fromkeys(agents, seen), {agent: {"action_mask": mask} for agent in agents}
        infos = {agent: {"time": self.time} for agent in agents}
        return {agent: {"observation": seen, "action_mask": mask} for agent in agents}, infos


@pytest.mark.parametrize("mask_in_info", [False, True])
def test_pettingzoo_agents_join_and_leave(mask_in_info):
    env = Shop(mask_in_info)
    batch = fastpg.rollout(env, random_policy(env), episodes=30, seed=0)
    assert batch.observations.ravel().tolist() == [0, 1, 1, 2, 2, 3] * 10
    assert batch.terminated.tolist() == [False, True] * 30
    assert (batch.actions != batch.observations.ravel() % 3).all()
    np.testing.assert_array_equal(batch.rewards, batch.actions)


def test_a_shared_policy_learns_beside_evaluations_on_the_same_object():
    agent = fastpg.PPO(Shop(), n_steps=51, seed=0)
    history = agent.learn(steps=4000, callback=fastpg.Evaluation(1, episodes=3))
    assert history.evaluation[-1] == pytest.approx(10 / 3)
    assert set(history.episode_length) == {2}


def test_pettingzoo_metrics_and_refusals():
    scores = fastpg.evaluate(Shop, random_policy(Shop), episodes=3, metrics=["time"])
    assert scores["time"].tolist() == [3, 5, 7]
    mixed = Shop()
    mixed.action_space = lambda agent: Discrete(2 + (agent == "c"))
    with pytest.raises(ValueError, match="'a' and 'c' have different spaces"):
        fastpg.PPO(mixed)
    with pytest.raises(ValueError, match="holds several agents"):
        fastpg.Collector(Shop)


C_SOURCE = """
#include <stdlib.h>
#include <string.h>
#include "fastpg.h"
#define SEATS (AGENTS ? AGENTS : 1)
typedef struct { double spent; uint64_t seed; int64_t time; } world;

static int create(const double *params, void **out) { return !(*out = malloc(sizeof(world))); }
static void show(world *w, float *out) { for (int i = 0; i < SEATS; i++) out[i] = w->seed % 7 + i; }
static void advance(world *w, const double *data, int64_t size) {
    w->spent = data[w->time++ % (size ? size / 8 : 1)];
    w->seed = w->seed * 6364136223846793005u + 1;
}
static int reset(void *w, uint64_t seed, fastpg_outcome *out) {
    *(world *)w = (world){0, seed, 0};
    show(w, out->observation);
    return 0;
}
static int step(void *instance, const void *action, fastpg_outcome *out) {
    world *w = instance;
    advance(w, out->data, out->data_size);
    show(w, out->observation);
    out->metrics[0] = out->reward = w->spent;
    for (int i = 0; i < SEATS; i++) {
        out->rewards[i] = ((const int32_t *)action)[i];
        out->leaving[i] = w->time == 5 + i;
    }
    return 0;
}
static int save(void *w, void *bytes) { return !memcpy(bytes, w, sizeof(world)); }
static int restore(void *w, const void *bytes) { return !memcpy(w, bytes, sizeof(world)); }

static int64_t reset_block(const fastpg_block *b) {
    for (int64_t row = 0; row < b->size; row++) {
        world *w = (world *)b->states + row;
        *w = (world){0, b->streams[row], 0};
        show(w, b->observations + row * SEATS);
    }
    return b->size;
}
static int64_t step_block(const fastpg_block *b) {
    for (int64_t row = 0; row < b->size; row++) {
        world *w = (world *)b->states + row;
        advance(w, b->data, b->data_size);
        show(w, b->observations + row * SEATS);
        for (int i = 0; i < SEATS; i++) {
            b->rewards[row * SEATS + i] = w->spent + ((const int32_t *)b->actions)[row * SEATS + i];
            b->terminated[row * SEATS + i] = w->time == 5 + i;
        }
    }
    return b->size;
}

static const int64_t choices[] = {2};
static const char *const names[] = {"spent"};
static const fastpg_simulator simulator = {
    .abi_version = FASTPG_ABI_VERSION, .observation_size = 1, .action_size = 1,
    .action_choices = choices, .metric_count = 1, .metric_names = names, .agents = AGENTS,
#if OBJECTS
    .create = create, .destroy = free, .reset = reset, .step = step,
    .saved_size = sizeof(world), .save = save, .restore = restore,
#else
    .flags = FASTPG_SAVES_STATE_WORDS,
    .state_words = 3, .reset_block = reset_block, .step_block = step_block,
#endif
};
const fastpg_simulator *fastpg_get_simulator(void) { return &simulator; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("objects", [0, 1])
@pytest.mark.parametrize("agents", [0, 2])
def test_a_c_simulator_has_data_metrics_agents_and_saved_state(tmp_path, objects, agents):
    (tmp_path / "world.c").write_text(C_SOURCE)
    flags = [f"-DOBJECTS={objects}", f"-DAGENTS={agents}", f"-I{fastpg.get_include()}"]
    command = ["cc", *flags, "-shared", "-fPIC", "world.c", "-o", "world.so"]
    subprocess.run(command, cwd=tmp_path, check=True)
    env = fastpg.NativeEnv(tmp_path / "world.so", data=ctypes.pointer(ctypes.c_double(9)))
    policy = random_policy(env)
    assert set(fastpg.rollout(env, policy, episodes=2, metrics=["spent"]).metrics["spent"]) == {9}
    env.data = table = np.array([10.0, 20, 30])
    batch = fastpg.rollout(env, policy, episodes=4, seed=0, metrics=["spent"])
    assert batch.lengths.tolist() == ([5, 6, 5, 6] if agents else [5] * 4)
    np.testing.assert_array_equal(batch.metrics["spent"], table[batch.times % 3])
    np.testing.assert_array_equal(batch.rewards, batch.metrics["spent"] + batch.actions)
    with pytest.raises(ValueError, match="C-contiguous"):
        env.data = table[::2]

    agent = fastpg.PPO(env, n_steps=7, seed=0)
    agent.learn(steps=1, save_to=tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", env=env)
    for twin in (agent, resumed):
        twin.learn(steps=200)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)
