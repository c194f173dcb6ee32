"""Tuning a controller by whole trials: in an agent, and through a Tuner."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

import fastpg
from fastpg import ImportanceSamplingPG, Tuner
from fastpg.learning.tuning.process import Data, Process

RAIL = fastpg.make("LQR", A=[[1, 0.1], [0, 1]], B=[[0], [0.1]], R=0.05, horizon=50)
GIVEN = {"params": {"kp": 2.0, "limit": 300.0}, "bounds": {"kp": (0, 20)}}


def pd_law(observation, gains, out):
    out[0] = -gains.kp * observation[0] - gains.kd * observation[1]


@pytest.fixture(scope="module")
def by_hand():
    return fastpg.FunctionPolicy(RAIL, pd_law, {"kp": 1, "kd": 0.3}, bounds=[(0, 10), (0, 10)])


def score(env, policy):
    return fastpg.evaluate(env, policy, episodes=300, deterministic=True, seed=0).mean()


def bowl(trial):
    return -(np.log(max(trial["kp"], 1e-9) / 5) ** 2) - (trial["limit"] / 200 - 1) ** 2


def run(tuner, trials):
    for _ in range(trials):
        tuner.tell(trial := tuner.ask(), bowl(trial))
    return tuner


class Tank(gymnasium.Env):
    """A level that leaks. Its valve acts `delay` steps late, and breaks beyond `cliff`."""

    observation_space = action_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, delay=0, cliff=np.inf):
        self.delay, self.cliff = delay, cliff

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.queue, self.steps = 1.0, [0.0] * self.delay, 0
        return np.float32([self.level]), {}

    def step(self, action):
        self.queue.append(float(action[0]))
        self.level = 0.97 * self.level + 0.1 * self.queue.pop(0) + self.np_random.normal(0, 0.03)
        self.steps += 1
        cost = self.level**2 + 0.05 * action[0] ** 2 if abs(action[0]) < self.cliff else np.inf
        return np.float32([self.level]), -float(cost), False, self.steps == 60, {}


def linear(env, gain, **options):
    policy = fastpg.GaussianPolicy(env, **options)
    policy.weights = [[gain]]
    return policy


def test_the_critics_slopes_are_those_of_its_likelihood():
    rng = np.random.default_rng(0)
    data = Data(*(rng.normal(size=shape) for shape in [(20, 3), (20, 2), 20]), rng.random(20))
    logs, nudges = rng.normal(0, 0.5, 9), 1e-6 * np.eye(9)
    ahead, behind = (
        np.array([Process(data, logs + k * h)._surprise()[0] for h in nudges]) for k in (1, -1)
    )
    np.testing.assert_allclose(
        Process(data, logs)._surprise()[1], (ahead - behind) / 2e-6, rtol=1e-5
    )


def test_a_smooth_law_is_tuned_more_finely_than_whole_trials_could(by_hand):
    best = by_hand.copy()
    best.params = -RAIL.optimal_gain[0]
    agent = ImportanceSamplingPG(RAIL, by_hand.copy(), seed=0)
    agent.learn(episodes=60)
    start, tuned, most = (score(RAIL, each) for each in (by_hand, agent.policy, best))
    assert most - tuned < 0.01 * (most - start)
    assert 0 < agent.gain().low < tuned - start
    np.testing.assert_array_equal(agent.best_policy.params, agent.policy.params)


def test_a_threshold_moves_and_a_discrete_law_with_memory_is_tuned():
    def law(observation, p, memory, out):
        memory[0] += 0.5 * (observation[3] - memory[0])
        out[0] = observation[2] + p[0] * memory[0] > p[1]

    policy = fastpg.FunctionPolicy("CartPole-v1", law, [0.02, 0.05], memory=1)
    assert score("CartPole-v1", policy) < 120
    ImportanceSamplingPG("CartPole-v1", policy, seed=0).learn(episodes=60)
    assert score("CartPole-v1", policy) > 200


def test_without_evidence_the_start_is_kept():
    kept = 0
    for seed in range(10):
        tuner, rng = Tuner([1.0, 2.0], seed=seed), np.random.default_rng(seed)
        for _ in range(20):
            tuner.tell(tuner.ask(), rng.normal())
        kept += tuner.best.tolist() == [1, 2] and tuner.gain() == (0, 0, 0)
    assert kept >= 9


def test_trials_begin_near_the_start_and_never_stay_in_the_policy(by_hand):
    agent = ImportanceSamplingPG(RAIL, by_hand.copy(), seed=1)
    agent.learn(episodes=1)
    assert agent.trials.params.tolist() == [[1, 0.3]]
    assert agent.policy.std < by_hand.std / 2
    seen = []
    agent.tuning.probes.wait = 99  # so that only the search runs
    agent.learn(episodes=3, callback=lambda agent: seen.append(agent.policy.params.tolist()))
    assert seen == [[1, 0.3]] * 3
    assert 0 < np.abs(agent.trials.params - [1, 0.3]).max() < 2


def test_steps_learn_the_right_way_under_a_delay():
    def tuned(**options):
        agent = ImportanceSamplingPG(lambda: Tank(delay=4), std=0.5, seed=0, **options)
        agent.learn(episodes=40)
        return score(Tank(delay=4), agent.policy)

    best = max(score(Tank(delay=4), linear(Tank(), -gain)) for gain in (1, 1.5, 2))
    assert tuned() > 1.15 * best > tuned(lam=0)


def test_a_trial_that_overflows_counts_as_a_failure():
    agent = ImportanceSamplingPG(lambda: Tank(cliff=1.2), linear(Tank(), -0.5, std=0.01), seed=0)
    agent.learn(episodes=40)
    assert agent.episodes == len(agent.trials) == 40
    assert 0 < np.isinf(agent.trials.returns).sum() < 15
    assert -1.2 < agent.policy.weights[0, 0] <= -0.5
    broken = ImportanceSamplingPG(lambda: Tank(cliff=0.1), linear(Tank(), -0.5))
    with pytest.raises(ValueError, match="non-finite reward"):
        broken.learn(episodes=5)


def test_parameters_that_make_the_law_raise_are_not_tried_again():
    def law(observation, p, out):
        out[0] = -observation[0] * (1 // int(p[0] == 1))

    agent = ImportanceSamplingPG(RAIL, fastpg.FunctionPolicy(RAIL, law, [1.0]), seed=0)
    with pytest.raises(ValueError, match="ZeroDivisionError"):
        agent.learn(episodes=10)
    assert not agent.tuning.planned
    assert agent.policy.params.tolist() == [1]


@pytest.mark.parametrize("at_once", [1, 3])
def test_restarts_cuts_and_executors_change_no_bit(by_hand, tmp_path, at_once):
    options, path = {"episodes_per_update": at_once, "seed": 0}, tmp_path / "agent"
    whole = ImportanceSamplingPG(RAIL, by_hand.copy(), **options)
    whole.learn(episodes=20)
    ImportanceSamplingPG(RAIL, by_hand.copy(), **options).save(path)
    for episodes in (1, 1, 5, 13):
        (cut := fastpg.load(path, policy=by_hand.copy())).learn(episodes=episodes, save_to=path)
    with ThreadPoolExecutor(2) as pool:
        spread = ImportanceSamplingPG(RAIL, by_hand.copy(), executor=pool, **options)
        spread.learn(episodes=20)
    assert len(np.unique(whole.trials.params, axis=0)) > 10
    for twin in (cut, spread):
        np.testing.assert_array_equal(twin.trials.table(), whole.trials.table())
        assert twin.gain() == whole.gain()


def test_ctrl_c_in_an_update_loses_no_trial(by_hand):
    agent, twin = (ImportanceSamplingPG(RAIL, by_hand.copy(), seed=0) for _ in range(2))
    agent.learn(episodes=1)
    with (
        mock.patch.object(agent, "propose", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        agent.learn(episodes=1)
    assert agent.policy.params.tolist() == [1, 0.3]
    agent.learn(episodes=6)
    twin.learn(episodes=8)
    np.testing.assert_array_equal(agent.trials.table(), twin.trials.table())


def test_new_params_begin_a_new_campaign(by_hand):
    agent = ImportanceSamplingPG(RAIL, by_hand.copy(), seed=0)
    agent.learn(episodes=20)
    agent.policy.params = [4, 4]
    with pytest.raises(ValueError, match="a gain is known once"):
        agent.gain()
    agent.learn(episodes=1)
    assert agent.trials.params[-1].tolist() == agent.policy.params.tolist() == [4, 4]


def test_bounds_and_noise_that_are_assigned_later_are_kept_to(by_hand):
    agent = ImportanceSamplingPG(RAIL, by_hand.copy(), seed=0)
    agent.learn(episodes=1)
    agent.policy.std = 0.001
    agent.learn(episodes=9)
    assert agent.policy.std == pytest.approx([0.001])
    agent.policy.bounds = np.zeros(2), np.array([1.2, 0.5])
    agent.learn(episodes=15)
    assert (agent.trials.params[10:] <= [1.2, 0.5]).all()
    given = ImportanceSamplingPG(Tank, linear(Tank(), -0.3, std=0.5))  # which is also the default
    assert given.learn(episodes=5).std == pytest.approx(0.5)


def test_told_episodes_end_a_campaign_only_if_they_are_valid(by_hand):
    agent = ImportanceSamplingPG(RAIL, by_hand.copy(), seed=0)
    agent.learn(episodes=30)
    gain, tuned = agent.gain(), agent.policy.params
    batch = fastpg.rollout(RAIL, agent.policy, episodes=1, seed=0)
    with pytest.raises(ValueError, match="final_observation"):
        agent.tell(batch.observations, batch.actions, batch.rewards, terminated=False)
    assert agent.gain() == gain
    agent.tell(batch.observations, batch.actions, batch.rewards, terminated=True)
    assert (agent.policy.params != tuned).any()
    agent.learn(episodes=1)  # one step is no evidence, so it begins from what was proven
    np.testing.assert_array_equal(agent.policy.params, tuned)


def test_an_unstable_plant_is_a_failure_wherever_it_overflows():
    def law(observation, p, out):
        out[0] = -p[0] * observation[0]

    env = fastpg.make("LQR", A=[[1.5]], B=[[1.0]], horizon=400)
    agent = ImportanceSamplingPG(env, fastpg.FunctionPolicy(env, law, [0.55]), seed=0)
    agent.learn(episodes=40)
    assert np.isinf(agent.trials.returns).any()
    assert 0.55 <= agent.policy.params[0] < 2.5


@pytest.mark.parametrize("seed", range(4))
def test_an_optimum_beside_a_trip_limit_is_approached_from_the_safe_side(seed):
    tuner = Tuner([1.0, 1.0], seed=seed)
    for _ in range(40):
        total = (trial := tuner.ask()).sum()
        tuner.tell(trial, total if total <= 3 else -np.inf)
        assert tuner.best.sum() <= 3
    assert tuner.best.sum() > 2.5
    assert np.isinf(tuner.returns).mean() < 1 / 3


def test_a_vector_environment_repeats_each_trial():
    env = gymnasium.vector.SyncVectorEnv([Tank] * 3)
    agent = ImportanceSamplingPG(env, linear(Tank(), -0.3), seed=0)
    agent.learn(episodes=30)
    tried = agent.trials.params.reshape(10, 3, -1)
    assert (tried == tried[:, :1]).all()
    assert score(Tank(), agent.policy) > score(Tank(), linear(Tank(), -0.3))


def test_a_tuner_needs_no_bounds_and_no_common_scale():
    tuner = run(Tuner(**GIVEN, seed=0), 40)
    assert tuner.best == pytest.approx({"kp": 5, "limit": 200}, rel=0.1)
    true_gain = bowl(tuner.best) - bowl(GIVEN["params"])
    assert tuner.gain().low < true_gain < tuner.gain().high < 2 * true_gain


def test_conditions_take_luck_out():
    def error(conditioned, seed):
        tuner, rng = Tuner(**GIVEN, seed=seed), np.random.default_rng(seed)
        for weather in rng.normal(size=30):
            trial = tuner.ask()
            tuner.tell(trial, bowl(trial) + 3 * weather, conditions=[weather][:conditioned])
        return -bowl(tuner.best)

    assert (
        sum(error(True, seed) for seed in range(3))
        < sum(error(False, seed) for seed in range(3)) / 3
    )


def test_a_campaign_survives_a_restart_at_any_point(tmp_path):
    def restarted():
        return Tuner(**GIVEN, path=tmp_path / "campaign", seed=0)

    for _ in range(12):
        trial = restarted().ask()
        assert restarted().ask() == trial
        restarted().tell(trial, [bowl(trial), 0])
    np.testing.assert_array_equal(restarted().params, run(Tuner(**GIVEN, seed=0), 12).params)


def test_trials_side_by_side_differ_and_return_in_any_order():
    tuner = run(Tuner(**GIVEN, seed=0), 8)
    trials = tuner.ask(4)
    assert len({trial["kp"] for trial in trials}) == 4
    rounded = {name: round(value, 2) for name, value in trials[2].items()}
    tuner.tell(rounded, bowl(rounded))
    assert tuner.ask(3) == [*trials[:2], trials[3]]


def test_a_saved_campaign_opens(tmp_path):
    path = shutil.copy(Path(__file__).parent / "released/tuner-format-1.npz", tmp_path)
    tuner = Tuner(**GIVEN, path=path)
    assert tuner.returns.tolist() == [
        bowl({"kp": kp, "limit": limit}) for kp, limit in tuner.params
    ]
    assert len(tuner) == 20
    assert bowl(run(tuner, 1).best) > -0.2


def test_another_file_is_left_alone(tmp_path):
    Tuner(**GIVEN, path=tmp_path / "campaign")
    fastpg.PPO("CartPole-v1").save(tmp_path / "agent")
    for name, message in [("campaign", "it began from"), ("agent", "not a Tuner's file")]:
        before = (tmp_path / name).read_bytes()
        with pytest.raises(fastpg.CheckpointError, match=message):
            Tuner({"kp": 3.0, "limit": 300.0}, bounds=GIVEN["bounds"], path=tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("params", "rewards", "conditions", "message"),
    [
        ({"kp": 1}, 0, (), "names"),
        ([21, 1], 0, (), "bounds"),
        ([1, 1], np.nan, (), "rewards"),
        ([1, 1], [], (), "rewards"),
        ([1, 1], [[1, 2]], (), "rewards"),
        ([1, 1], 0, [1, 2], "conditions must hold 1"),
    ],
)
def test_a_bad_report_is_not_counted(params, rewards, conditions, message):
    tuner = Tuner(**GIVEN)
    tuner.tell(tuner.ask(), -np.inf, conditions=[1])
    with pytest.raises(ValueError, match=message):
        tuner.tell(params, rewards, conditions=conditions)
    assert len(tuner) == 1


def test_the_plot_has_a_panel_for_each_parameter(by_hand, tmp_path):
    agent = ImportanceSamplingPG(RAIL, by_hand.copy(), seed=0)
    agent.learn(episodes=6)
    figure = agent.plot_trials(tmp_path / "trials.png")
    assert [axes.get_ylabel() for axes in figure.axes] == ["return", "kp", "kd"]
    np.testing.assert_array_equal(figure.axes[2].lines[0].get_ydata(), agent.trials.params[:, 1])
    assert len(run(Tuner(**GIVEN), 3).plot_trials(tmp_path / "tuner.svg").axes) == 3
