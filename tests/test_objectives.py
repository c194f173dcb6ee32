"""Limits on metrics, and the average reward of a task that never ends."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import fastpg


def reset(state, params, rng):
    state.mood = rng.normal()


def speed(state, action, params, rng):
    """Speed earns, and wears the machine by its square."""
    state.mood, state.wear = rng.normal(), params.wear * action[0] ** 2
    return params.pay * action[0], False


def machine(**options):
    spaces = {"observation_space": Box(-9, 9, (1,)), "action_space": Box(0, 1, (1,))}
    state, params = [("mood", "f8"), ("wear", "f8")], {"pay": 1.0, "wear": 1.0}
    return fastpg.NumbaEnv(reset, speed, state=state, params=params, **spaces, **options)


@pytest.fixture(scope="module")
def env():
    return machine(max_steps=20)


@pytest.mark.parametrize(
    ("kind", "pay", "wear"),
    [(fastpg.PPO, 1, 1), (fastpg.PPO, 1e4, 1e-3), (fastpg.TRPO, 1, 1), (fastpg.BaselinePG, 1, 50)],
)
def test_a_limit_is_kept_and_used_in_any_units(env, kind, pay, wear):
    env.params = {"pay": pay, "wear": wear}
    history = kind(env, limits={"wear": 5 * wear}, seed=0).learn(steps=400_000)
    late = history.steps > 250_000
    assert 3.5 < history.wear[late].mean() / wear <= 5
    assert history.returns[late].mean() / pay > 0.7 * 10  # half speed is the best within it
    assert history.wear_multiplier[-1] > 0


def test_a_loose_limit_costs_nothing_and_a_run_resumes(env, tmp_path):
    env.params = {"pay": 1, "wear": 1}
    free, loose = (fastpg.PPO(env, limits=limits, seed=0) for limits in (None, {"wear": 100}))
    for agent in (free, loose):
        agent.learn(steps=10_000)
    np.testing.assert_array_equal(free.policy.params, loose.policy.params)
    loose.limits = {"wear": 1}
    loose.learn(steps=10_000, save_to=tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent", env=env)
    for agent in (loose, resumed):
        agent.learn(steps=5000)
    np.testing.assert_array_equal(resumed.policy.params, loose.policy.params)
    assert resumed.history.wear_multiplier[-1] > 0


def test_callbacks_pass_over_a_policy_that_is_over_its_limit(env):
    env.params = {"pay": 1, "wear": 1}
    evaluation, agent = fastpg.Evaluation(2000), fastpg.PPO(env, limits={"wear": 3}, seed=0)
    history = agent.learn(steps=10**6, callback=[evaluation, fastpg.EarlyStopping(4)])
    assert history.returns[0] > 4
    assert history.wear[-1] < 3.3
    assert evaluation.best_return < np.nanmax(history.evaluation)


def test_on_a_task_that_never_ends_a_limit_is_per_step():
    history = fastpg.PPO(machine(), limits={"wear": 0.25}, seed=0).learn(steps=400_000)
    assert 0.17 < history.wear_per_step[-60:].mean() <= 0.25


def test_bad_limits(env):
    with pytest.raises(ValueError, match="must be a dict"):
        fastpg.PPO(env, limits=2)
    with pytest.raises(ValueError, match="did you mean 'wear'"):
        fastpg.PPO(env, limits={"wea": 2})
    with pytest.raises(ValueError, match="use PPO"):
        fastpg.ImportanceSamplingPG(env, limits={"wear": 2})


@pytest.fixture(scope="module")
def orchard():
    """Pick now for 1, or wait five steps for 8. Any discount below 0.85 would pick at once."""

    def step(state, action, params, rng):
        is_picked = action == 1 or state[0] == 5
        earned = (8.0 if state[0] == 5 else 1.0) * is_picked
        state[0] = 0 if is_picked else state[0] + 1
        return earned + 100, False

    spaces = {"observation_space": Discrete(6), "action_space": Discrete(2)}
    return fastpg.NumbaEnv(lambda state, params, rng: None, step, **spaces)


@pytest.mark.parametrize("kind", [fastpg.PPO, fastpg.TRPO, fastpg.AdvantagePG, fastpg.NaturalPG])
def test_with_no_discount_the_average_reward_is_maximised(orchard, kind):
    agent, stop = kind(orchard, gamma=1, seed=0), fastpg.EarlyStopping(101.25, episodes=10)
    history = agent.learn(steps=3 * 10**6, callback=stop)
    assert 10_000 < agent.steps < 3 * 10**6
    assert history.recent_reward(10_000) >= 101.25
    assert agent.evaluate(steps=600, deterministic=True).mean() == pytest.approx(100 + 8 / 6)


def test_patience_on_a_task_that_never_ends(orchard):
    agent = fastpg.PPO(orchard, learning_rate=0, seed=0)
    agent.learn(steps=10**6, callback=fastpg.EarlyStopping(episodes=5, patience=20))
    assert 25_000 < agent.steps < 10**6
