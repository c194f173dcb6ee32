"""ImportanceSamplingPG with a network policy, as users meet it."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from test_units import PROBES, Drift, Units
from toys import Counter, Noise

import fastpg
from fastpg import ImportanceSamplingPG
from fastpg.cli import main

AMOUNT = Box(-1, 1, (1,))


def quick(env="Pendulum-v1", **options):
    return ImportanceSamplingPG(env, **{"hidden": (16, 16), "effort": 0.02, "seed": 0} | options)


def greedy_return(agent, **options):
    return agent.evaluate(deterministic=True, seed=0, **options).mean()


def logged(steps=30, **changes):
    rng = np.random.default_rng(0)
    return {
        "observations": rng.normal(size=(steps, 3)),
        "actions": rng.normal(size=(steps, 1)),
        "rewards": rng.normal(size=steps),
        "terminated": False,
        "final_observation": np.zeros(3),
    } | changes


class Late(gymnasium.Env):
    """A leaky level, which an action reaches `delay` steps late."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), AMOUNT

    def __init__(self, delay):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.pipe, self.t = self.np_random.uniform(-1, 1, 1), [0.0] * self.delay, 0
        return self.level, {}

    def step(self, action):
        self.pipe, self.t = [*self.pipe, action[0]], self.t + 1
        self.level = 0.8 * self.level + 0.3 * self.pipe.pop(0)
        return self.level, -abs(self.level[0] - 0.5), False, self.t == 100, {}


class Doors(gymnasium.Env):
    """The higher door pays more, but the one that is shown is shut, and must not be tried."""

    observation_space, action_space = Box(0, 2, (1,)), Discrete(3)

    def observe(self):
        self.shut = self.np_random.integers(3)
        return np.float32([self.shut]), {"action_mask": np.arange(3) != self.shut}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        assert action != self.shut
        self.t += 1
        observation, info = self.observe()
        return observation, action + 0.1 * self.shut, False, self.t == 40, info


def test_pendulum_is_swung_up_in_a_few_episodes():
    agent = ImportanceSamplingPG("Pendulum-v1", hidden=(64, 64), seed=1)
    history = agent.learn(episodes=5)
    assert greedy_return(agent) > -200
    assert greedy_return(agent, policy=agent.best_policy) > -200
    assert history.model_skill[-1] > 0.9
    assert not history.delay.any()


def test_a_host_need_not_tell_where_it_terminated():
    agent = quick("CartPole-v1", hidden=(32, 32), effort=0.3)
    for seed in range(16):
        ran = fastpg.rollout("CartPole-v1", agent.policy, episodes=1, seed=seed)
        fell, steps = ran.terminated[-1], (ran.observations, ran.actions, ran.rewards)
        final = None if fell else ran.next_observations[-1]
        agent.tell(*steps, terminated=fell, final_observation=final)
    assert greedy_return(agent) > 100  # an untrained policy lasts about 10 steps


@pytest.mark.parametrize("model", [True, False])
def test_the_best_allowed_action_is_learnt(model):
    agent = quick(Doors(), effort=0.2, model=model)
    agent.learn(episodes=6)
    shut = np.arange(3)[:, None]
    best = agent.policy.act(shut, deterministic=True, action_mask=np.arange(3) != shut)
    assert best.tolist() == [2, 2, 1]


@pytest.mark.parametrize("delay", [0, 4])
def test_a_delay_is_found_and_resumes(delay, tmp_path):
    agent = quick(Late(delay), effort=0.15)
    assert agent.learn(episodes=5).delay[-1] == delay
    assert greedy_return(agent) > -15  # doing nothing earns -50
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", env=Late(delay))
    for each in (agent, resumed):
        each.learn(episodes=1)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)


@pytest.mark.parametrize(
    ("seen", "actions", "masked"),
    [
        (Discrete(5, start=2), Discrete(3), True),
        (Discrete(200), AMOUNT, False),
        (Box(-1, 1, (2, 3)), MultiDiscrete([2, 3], start=[-1, 4]), False),
        (Dict(a=Discrete(3), b=AMOUNT), MultiBinary(2), False),
        (Box(-1, 1, (300,)), Dict(gear=Discrete(2), push=Box(-np.inf, np.inf, (2,))), False),
    ],
)
def test_any_spaces(seen, actions, masked):
    agent = quick(Noise(seen, actions, masked))
    assert (agent.learn(episodes=4).kl > 0).all()


def test_a_model_of_pure_noise_earns_no_trust():
    rng, agent = np.random.default_rng(0), quick(effort=0.1)
    walk = rng.normal(size=(301, 3)).cumsum(axis=0)
    agent.tell(**logged(300, observations=walk[:-1], final_observation=walk[-1]))
    assert abs(agent.history.model_skill[-1]) < 0.1


@pytest.mark.parametrize("gamma", [0, 1])
@pytest.mark.parametrize("length", [1, 5])
def test_tasks_with_nothing_to_learn(length, gamma):
    agent = quick(Counter(length), gamma=gamma)
    assert np.isfinite(agent.learn(episodes=3).value_loss).all()


def test_noise_is_held_and_nothing_is_learnt_until_there_is_a_lead():
    agent = quick(fastpg.make("MountainCarContinuous-v0", max_steps=20))
    agent.learn(episodes=3)
    assert agent.policy.is_untrained
    assert len(np.unique(agent.replay.memory.batch.actions)) == 6


@pytest.mark.parametrize("ending", ["time limit", "clock"])
def test_units_do_not_matter(ending):
    def learnt(units):
        agent = quick(Drift(units, ending=ending), effort=0.3)
        agent.learn(episodes=8)
        assert ending != "clock" or agent.replay.memory.batch.terminated.sum() == 8
        return greedy_return(agent, env=Drift(units)) - 12 * units.reward_offset

    natural, other = Units(), Units.random(3)
    assert learnt(natural) > 8  # of at most about 10
    assert learnt(other) / other.reward_scale > 8


def test_a_run_depends_on_neither_threads_nor_pauses_nor_acting(tmp_path):
    def run(threads, pause):
        fastpg.set_num_threads(threads)
        agent = quick(hidden=(64, 64))
        agent.learn(episodes=2)
        if pause:
            agent.policy.act(PROBES[:, [0, 1, 0]])
            agent.save(tmp_path / "agent")
            agent = fastpg.load(tmp_path / "agent")
        agent.learn(episodes=2)
        return agent.policy.params.tolist()

    usual = fastpg.get_num_threads()
    try:
        assert run(1, False) == run(2, False) == run(2, True)
    finally:
        fastpg.set_num_threads(usual)


def test_an_interrupted_update_is_undone_and_made_again(monkeypatch):
    agent, untouched = quick(), quick()
    untouched.learn(episodes=3)
    agent.learn(episodes=1)
    with monkeypatch.context() as patch:

        def interrupt(*_):
            raise KeyboardInterrupt

        patch.setattr("fastpg.learning.replay.actor.Actor.adopt", interrupt)
        with pytest.raises(KeyboardInterrupt):
            agent.learn(episodes=1)
    agent.learn(episodes=1)
    np.testing.assert_array_equal(agent.policy.params, untouched.policy.params)


@pytest.mark.parametrize("capacity", [1, 150, 450])
def test_stored_steps_are_bounded(capacity):
    agent = quick(capacity=capacity)
    agent.learn(episodes=4)
    assert min(capacity, 200) <= len(agent.replay.memory) <= capacity
    assert len(agent.trials) == 4


def test_a_fixed_controllers_log_is_a_head_start():
    env, episodes = Late(0), []
    for seed in range(3):
        seen, rewards = [env.reset(seed=seed)[0]], []
        actions = np.sign(np.sin(np.arange(100) / (2 + seed)))[:, None]
        for action in actions:
            observation, reward, *_ = env.step(action)
            seen.append(observation), rewards.append(reward)
        steps = {"observations": seen[:-1], "actions": actions, "rewards": rewards}
        episodes.append(steps | {"terminated": False, "final_observation": seen[-1]})
    agent = quick(env, effort=0.2)
    agent.preload(iter(episodes))
    assert greedy_return(agent) > -15
    assert (agent.episodes, agent.steps, len(agent.trials)) == (0, 0, 0)
    assert agent.learn(episodes=1).kl[0] > 0


def test_what_was_preloaded_survives_assignments_and_checkpoints(tmp_path):
    agent = quick()
    other = fastpg.GaussianPolicy("Pendulum-v1")
    agent.preload([fastpg.rollout("Pendulum-v1", other, episodes=1) for _ in range(2)])
    assert agent.policy.std == other.std
    agent.estimator = "replay"
    with pytest.raises(ValueError, match="does not suit"):
        agent.policy = fastpg.GaussianPolicy("Pendulum-v1", hidden=(4,))
    agent.save(tmp_path / "agent")
    assert len(fastpg.load(tmp_path / "agent").replay.memory) == 400


@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        ([], "no episodes"),
        (None, "episode 0 must be a dict"),
        ([logged(), (1, 2, 3)], "episode 1 must be a dict"),
        ([logged(reward=1)], "it has .*'reward'"),
        ([logged(), logged(final_observation=None)], "episode 1: .*final_observation"),
        ([logged(log_probs=[0.0])], "episode 0: log_probs"),
        ([logged(rewards=np.full(30, np.nan))], "episode 0: rewards"),
    ],
)
def test_a_bad_log_is_refused_whole(episodes, message):
    agent = quick()
    with pytest.raises(ValueError, match=message):
        agent.preload(episodes)
    assert not agent.replay.memory


def test_options_of_other_estimators_are_refused():
    with pytest.raises(ValueError, match="max_kl is for estimator='critic'"):
        quick(max_kl=0.1)
    with pytest.raises(ValueError, match="window is for"):
        quick().window = 5
    with pytest.raises(ValueError, match="effort is for estimator='replay'"):
        quick(hidden=())
    with pytest.raises(ValueError, match="needs a network"):
        quick(hidden=(), estimator="replay")
    with pytest.raises(ValueError, match="only replay"):
        ImportanceSamplingPG("Pendulum-v1").preload([logged()])


def test_a_trained_start_is_measured_first_and_stays_best_until_beaten():
    policy = fastpg.GaussianPolicy(Late(0), hidden=(16,), seed=0)
    seen = np.linspace(-1, 1, 50)[:, None]
    fastpg.imitate(policy, seen, 1.3 - 2 * seen)
    start = policy.params
    agent = ImportanceSamplingPG(Late(0), policy, effort=0.02, seed=0)
    agent.preload(fastpg.rollout(Late(0), fastpg.GaussianPolicy(Late(0)), episodes=1, seed=0))
    agent.learn(episodes=4)
    np.testing.assert_array_equal(policy.params, start)
    agent.learn(episodes=2)
    assert (policy.params != start).any()
    np.testing.assert_array_equal(agent.best_policy.params, start)


def test_the_command_line_trains_what_can_be_exported(tmp_path):
    path = str(tmp_path / "agent.npz")
    options = "--algo importance-sampling --hidden 16,16 --episodes 2 --effort 0.02 --save"
    assert not main(["train", "Pendulum-v1", *options.split(), path])
    policy, seen = fastpg.load(path).policy, PROBES[:, [0, 1, 0]]
    assert not policy.is_untrained
    exported = fastpg.kernels.act(policy.export(), seen)
    np.testing.assert_allclose(exported, policy.act(seen, deterministic=True), atol=1e-5)


def test_bounds_on_the_parameters_bind_only_at_the_end():
    free, bounded = quick(), quick()
    free.learn(episodes=1)
    reach = np.abs(free.policy.params) + 1e-6
    bounded.policy.bounds = -reach, reach
    bounded.learn(episodes=1)
    np.testing.assert_array_equal(bounded.policy.params, free.policy.params)


def test_a_stored_checkpoint_goes_on():
    agent = fastpg.load(Path(__file__).parent / "checkpoints/format-3-replay.npz")
    assert (len(agent.replay.memory), agent.replay.has_learnt) == (200, True)
    assert agent.learn(episodes=1).model_skill[-1] > 0.5


def test_a_run_resumes_whichever_way_the_actions_keys_are_listed(tmp_path):
    parts = [("gear", Discrete(3)), ("push", Box(2, 5, (1,)))]
    agent = quick(fastpg.Spaces(Box(-9, 9, (3,)), Dict(parts)))
    episode = logged(actions={"gear": np.arange(30) % 3, "push": np.linspace(2, 5, 30)[:, None]})
    agent.tell(**episode)
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(
        tmp_path / "agent", env=fastpg.Spaces(Box(-9, 9, (3,)), Dict(parts[::-1]))
    )
    for each in (agent, resumed):
        each.tell(**episode)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)
