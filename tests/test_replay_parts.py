"""The parts of replay that can be checked against exact answers."""

import numpy as np
import pytest
from toys import Counter

import fastpg
from fastpg.data.batch import join_episodes
from fastpg.learning.minibatches import Minibatches, train
from fastpg.learning.optimizers import Adam
from fastpg.learning.replay.actor import Actor
from fastpg.learning.replay.dynamics import Dynamics, Fit
from fastpg.learning.replay.ensemble import Ensemble
from fastpg.learning.replay.memory import MOST_SAMPLED, Memory
from fastpg.learning.replay.paths import Imagination
from fastpg.learning.replay.plausible import Plausible
from fastpg.learning.replay.steps import Encoding, Paths
from fastpg.learning.replay.whitening import Whitening
from fastpg.sampling.logged import logged_episode


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def correlated(rng, rows=500):
    return (rng.normal(size=(rows, 3)) @ [[1, 9e2, 0], [0, 4e2, 0], [1, 0, 1e-3]] + 7).astype("f4")


def remembered(batch, rng):
    memory = Memory()
    memory.add(batch, 10**6, rng)
    return memory.sample(rng)


def test_whitening_decorrelates_and_converts_layers_exactly(rng):
    rows, whitening, layer = correlated(rng), Whitening(3), rng.normal(size=(4, 2))
    whitening.fit(rows, len(rows))
    white, raw = whitening(rows), whitening.raw_layer(layer)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=0.15)
    np.testing.assert_allclose(rows @ raw[:-1] + raw[-1], white @ layer[:-1] + layer[-1], atol=1e-3)
    np.testing.assert_allclose(whitening.white_layer(raw), layer, atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "smooth"])
def test_networks_learn_several_outputs_and_keep_them_in_new_units(rng, activation):
    rows = rng.uniform(-1, 1, (2000, 2)).astype("f4")
    targets = np.column_stack([rows[:, 0] * rows[:, 1], rows[:, 0] ** 2, rows[:, 1]])
    ensemble = Ensemble(3, (2, 32, 32, 3), activation, seed=0, mixes=True)
    ensemble.follow_inputs(rows, len(rows))
    white = ensemble.whitening(rows)
    train(*(each.lesson(white, targets, Minibatches(40, 64, 3e-3)) for each in ensemble.members))
    before = ensemble.mean(rows)
    assert np.abs(before - targets).mean(axis=0).max() < 0.03
    ensemble.follow_inputs(rows[rows.sum(axis=1) > 0], 1000)
    np.testing.assert_allclose(ensemble.mean(rows), before, atol=1e-4)


def test_imagined_observations_keep_what_real_ones_had_in_common(rng):
    angles = rng.uniform(-1, 1, 400)
    others = rng.integers(5, size=400), rng.normal(size=400)
    seen = np.column_stack([3 * np.cos(angles), 10 + np.sin(angles), *others]).astype("f4")
    drifted = seen + np.array([0.03, 0.01, 0.3, 0.1])
    mended = Plausible(seen).nearest(drifted.copy(), rng)
    np.testing.assert_allclose(np.hypot(mended[:, 0] / 3, mended[:, 1] - 10), 1, atol=1e-3)
    assert set(mended[:, 2]) == {0, 1, 2, 3, 4}
    assert (mended - seen)[seen[:, 2] < 4, 2].mean() == pytest.approx(0.3, abs=0.08)
    np.testing.assert_allclose(mended[:, 3], drifted[:, 3], atol=1e-3)


def test_acting_as_before_replays_what_happened(rng):
    policy = fastpg.GaussianPolicy("Pendulum-v1", hidden=(4,), std=1e-6)
    batch = fastpg.rollout("Pendulum-v1", policy, episodes=2, seed=0)
    encoding, sample = Encoding(policy), remembered(batch, rng)
    steps = encoding.steps(batch, sample.rows, 0)
    fit = Fit(Dynamics(encoding, 0, 0), steps, sample, 1, rng)  # which has learnt next to nothing
    actor = Actor(policy, None, steps, steps, 0)
    actor.draw = lambda states, masks: (next(actions)[None], np.zeros(1))
    actions = iter(steps.actions[50:])
    path = Imagination(fit, actor, rng).paths(np.array([50]), 5).steps
    np.testing.assert_allclose(path.next_states[:, 0], steps.next_states[50:55], atol=1e-3)
    np.testing.assert_allclose(path.rewards[:, 0], steps.rewards[50:55], atol=1e-3)


def test_no_step_is_imagined_where_an_impact_is_likely(rng):
    policy = fastpg.GaussianPolicy("Pendulum-v1", hidden=(4,))
    seen = rng.uniform(-1, 1, (3000, 3))
    bounces = np.where(seen[:, 0] < -0.9, rng.normal(0, 3, 3000), 0)
    reached = seen + 0.1 * seen[:, [1, 2, 0]] + bounces[:, None]
    batch = join_episodes(
        [
            logged_episode(policy, [now], [[0]], [0], terminated=False, final_observation=then)
            for now, then in zip(seen, reached, strict=True)
        ]
    )
    encoding, sample = Encoding(policy), remembered(batch, rng)
    steps = encoding.steps(batch, sample.rows, 0)
    fit = Fit(Dynamics(encoding, 0, 0), steps, sample, 500, rng)
    paths = Imagination(fit, Actor(policy, None, steps, steps, 0), rng).paths(np.arange(3000), 4)
    assert fit.is_sure[seen[:, 0] > -0.6].mean() > 0.99
    assert paths.live_steps().states[:, 0].min() > -0.9


def test_choices_are_judged_as_the_greedy_policy_makes_them():
    policy = fastpg.CategoricalPolicy("CartPole-v1", hidden=(4,), seed=0)
    policy.params = np.append(policy.params[:-2], [0, 0.1])
    batch = fastpg.rollout("CartPole-v1", policy, episodes=1, seed=0)
    steps = Encoding(policy).steps(batch, np.arange(len(batch)), 0)
    following, log_ratios = Actor(policy, None, steps, steps, 0).as_judged(steps)
    assert (following == 1).all()
    np.testing.assert_array_equal(np.exp(log_ratios), batch.actions)


@pytest.mark.parametrize(("lengths", "clock"), [([3, 3], 3), ([3], 0), ([2, 3, 3], 0)])
def test_states_hold_a_countdown_and_past_actions(lengths, clock):
    policy = fastpg.CategoricalPolicy(Counter(), seed=0)
    batch = join_episodes([fastpg.rollout(Counter(n), policy, episodes=1, seed=n) for n in lengths])
    steps = Encoding(policy).steps(batch, np.arange(len(batch)), lags=2)
    assert steps.states[-3:, 1].tolist() == ([3, 2, 1] if clock else [0, 0, 0])
    assert not steps.states[-3, 2:].any()
    assert steps.states[-1, 2:].tolist() == np.eye(2)[batch.actions[[-2, -3]]].ravel().tolist()
    np.testing.assert_array_equal(steps.next_states[-3:-1], steps.states[-2:])


def test_a_large_memory_is_sampled_in_runs(rng):
    policy = fastpg.GaussianPolicy("Pendulum-v1")
    batch = fastpg.rollout("Pendulum-v1", policy, episodes=300, seed=0)
    sample = remembered(batch, rng)
    assert 0.7 * MOST_SAMPLED < len(sample.rows) < 1.3 * MOST_SAMPLED
    ahead = sample.last - np.arange(len(sample.rows))
    times = batch.times[sample.rows]
    np.testing.assert_array_equal(sample.rows[sample.last], sample.rows + ahead)
    np.testing.assert_array_equal(times[sample.last], times + ahead)


def test_a_blow_up_is_left_out(rng):
    policy = fastpg.GaussianPolicy("Pendulum-v1")

    def episode(growth):
        seen = rng.uniform(0.5, 1, (21, 3)) * growth ** np.arange(21.0)[:, None]
        steps = seen[:-1], np.zeros((20, 1)), -seen[:-1, 0]
        return logged_episode(policy, *steps, terminated=False, final_observation=seen[-1])

    batch = join_episodes([episode(1), episode(3)])
    rows = remembered(batch, rng).rows
    assert set(range(21)) <= set(rows)
    assert batch.next_observations[rows].max() < 30


def test_long_journeys_are_no_blow_up_beside_a_short_failure(rng):
    policy = fastpg.GaussianPolicy("Pendulum-v1")

    def episode(length):
        seen = rng.uniform(size=(length + 1, 3)).cumsum(axis=0)
        steps = seen[:-1], np.zeros((length, 1)), -rng.uniform(1, 2, length)
        return logged_episode(policy, *steps, terminated=length == 3, final_observation=seen[-1])

    assert len(remembered(join_episodes([*map(episode, (3, 500, 500))]), rng).rows) == 1003


@pytest.mark.parametrize("mixes", [True, False])
def test_an_input_that_was_all_but_zero_cannot_overflow(rng, mixes):
    whitening, typical = Whitening(2, mixes), np.float32([[each, 3e-18] for each in range(9)])
    whitening.fit(typical, len(typical))
    assert np.abs(whitening(np.float32([[1, 10]]))).max() < 1e4


def test_an_action_that_was_all_but_impossible_does_not_overflow(rng):
    policy = fastpg.CategoricalPolicy("CartPole-v1", hidden=(4,), seed=0)
    batch = fastpg.rollout("CartPole-v1", policy, episodes=1, seed=0)
    steps = Encoding(policy).steps(batch, np.arange(len(batch)), 0)
    actor = Actor(policy, Adam(policy.params.size), steps, steps, 0)
    paths = Paths(steps.at(np.arange(len(batch))[None]), np.ones((1, len(batch)), np.bool_))
    lesson = actor.lesson(paths, lambda _, actions: 1.0 * actions, 1, rng)
    lesson.behavior.log_probs[:] = -200
    train(lesson)
    assert np.isfinite(lesson.trainee.model.params).all()
