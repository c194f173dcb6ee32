"""Periodic evaluation, logs, pictures and the critic's values."""

import csv

import gymnasium
import numpy as np
import pytest
from toys import Counter

import fastpg
from fastpg.cli import commands, main

CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


def small_agent(**options):
    return fastpg.PPO("CartPole-v1", seed=0, n_steps=32, **options)  # 256 steps a batch


@pytest.fixture
def imageio(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    pytest.importorskip("pygame")
    pytest.importorskip("imageio_ffmpeg")
    return pytest.importorskip("imageio.v2")


def frames_in(imageio, path):
    with imageio.get_reader(path, "FFMPEG") as reader:
        return list(reader.iter_data())


def test_evaluations_fall_on_multiples_however_the_run_is_cut_and_change_nothing():
    plain, whole, cut = small_agent(), small_agent(), small_agent()
    plain.learn(steps=2560)
    whole.learn(steps=2560, callback=fastpg.Evaluation(1000))
    for _ in range(5):
        cut.learn(steps=512, callback=fastpg.Evaluation(1000))
    assert whole.history.steps[~np.isnan(whole.history.evaluation)].tolist() == [1024, 2048]
    np.testing.assert_array_equal(cut.history.evaluation, whole.history.evaluation)
    np.testing.assert_array_equal(whole.policy.params, plain.policy.params)


def test_a_resumed_run_keeps_the_best_file_and_a_new_run_replaces_it(tmp_path):
    path, agent = tmp_path / "best.npz", small_agent()
    first = fastpg.Evaluation(2048, save_to=path)
    agent.learn(steps=8192, callback=first)
    best = fastpg.load(path)
    assert best.evaluate(episodes=20, seed=0, deterministic=True).mean() == first.best_return > 50
    np.testing.assert_array_equal(best.policy.params, first.best_policy.params)

    agent.policy.params, agent.learning_rate = 0 * agent.policy.params, 0
    again = fastpg.Evaluation(256, save_to=path)
    agent.learn(steps=512, callback=again)
    assert agent.history.evaluation[-1] < again.best_return == first.best_return
    assert fastpg.load(path).steps == best.steps

    small_agent().learn(steps=256, callback=again)
    assert fastpg.load(path).steps == 256


def test_a_foreign_best_file_is_not_overwritten_in_mid_run(tmp_path):
    small_agent(hidden=(3,)).save(path := tmp_path / "best.npz")
    agent, before = small_agent(), path.read_bytes()
    agent.learn(steps=256)
    with pytest.raises(fastpg.CheckpointError, match=r"best\.npz"):
        agent.learn(steps=256, callback=fastpg.Evaluation(1, save_to=path))
    assert path.read_bytes() == before


def test_logs_see_evaluations_whatever_their_order(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    agent = small_agent()
    for _ in range(2):  # as a resumed run would, within one second
        logs = [fastpg.TensorBoardLog(tmp_path / "run"), fastpg.CsvLog(tmp_path / "log.csv")]
        history = agent.learn(steps=1024, callback=[*logs, fastpg.Evaluation(512)])
    read = events.EventAccumulator(str(tmp_path / "run")).Reload()
    assert [event.step for event in read.Scalars("kl")] == history.steps.tolist()
    scores = history.evaluation[1::2]
    np.testing.assert_allclose([event.value for event in read.Scalars("evaluation")], scores, 1e-6)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["evaluation"]) for row in rows[1::2]] == scores.tolist()


def test_a_callback_cannot_amend_the_runs_own_columns():
    with pytest.raises(ValueError, match="of your own"):
        small_agent().learn(steps=1, callback=lambda agent: agent.history.amend({"steps": 0}))


def test_the_command_evaluates_and_prints_lines_into_a_pipe(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "SECONDS_BETWEEN_LINES", 0)
    assert main(["train", "cartpole", "--steps=4096", "--eval-every=2e3", "--save-best=best"]) == 0
    lines = capsys.readouterr().err.splitlines()
    assert [line.split()[1] for line in lines] == ["2,048", "4,096"]
    assert fastpg.load("best").history.evaluation[-1] > 0
    assert main(["train", "cartpole", "--eval-every=1", "--save-best=best", "--save=best"]) == 1
    assert main(["evaluate", "best", "--video=best"]) == 1
    assert capsys.readouterr().err.count("would overwrite") == 2


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [("ppo", "gae_lambda", "lam"), ("ppo", "n_envs", "num.envs"), ("trpo", "target_kl", "max.kl")],
)
def test_another_librarys_spelling_names_ours(kind, theirs, ours, capsys):
    with pytest.raises(TypeError, match=f"use {ours}"):
        getattr(fastpg, kind.upper())("CartPole-v1", **{theirs: 1})
    assert main(["train", "cartpole", f"--algo={kind}", f"--{theirs}=1"]) == 1
    assert f"use --{ours.replace('.', '-')}" in capsys.readouterr().err


@pytest.mark.parametrize("critic", ["network", "least-squares", "exact"])
def test_state_values_are_those_that_judge_a_batch(critic):
    agent = fastpg.AdvantagePG("FrozenLake-v1", critic=critic, seed=0)
    agent.learn(episodes=300)
    batch = fastpg.rollout("FrozenLake-v1", agent.policy, steps=9, num_envs=2, seed=1)
    expected = agent.value_function.values(batch).now
    assert expected.any()
    found = agent.state_values(batch.observations, times=batch.times)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert agent.state_values(0) == pytest.approx(expected[0, 0])
    with pytest.raises(ValueError, match="times"):
        agent.state_values(0, times=-1)


@pytest.mark.parametrize("name", CLASSIC)
def test_compiled_tasks_look_like_gymnasiums(imageio, name):
    ours, theirs = fastpg.make(name), gymnasium.make(name, render_mode="rgb_array").unwrapped
    ours.render_mode = "rgb_array"
    ours.reset(seed=0), theirs.reset(seed=1), ours.action_space.seed(0)
    theirs.state = ours.state.copy()
    for _ in range(5):
        ours.step(action := ours.action_space.sample()), theirs.step(action)
    assert (ours.render() != theirs.render()).mean() < 1e-4
    assert ours.metadata["render_fps"] == theirs.metadata["render_fps"]


@pytest.mark.parametrize(
    "task", ["CartPole-v1 --env-param length=1", "Taxi --env-param max_steps=4", "FrozenLake-v1"]
)
def test_the_command_records_every_state(imageio, task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(f"train {task} --steps 1 --eval-episodes 0 --save agent".split()) == 0
    assert main(["evaluate", "agent", "--seed=0", "--episodes=2", "--video=-a:b.MP4"]) == 0
    frames = frames_in(imageio, tmp_path.joinpath("-a:b.MP4").rename("plain.mp4"))
    assert len(frames) >= 4 and frames[0].std() > 0


def test_play_draws_each_step_and_leaves_the_users_environment_open(imageio, tmp_path):
    env, policy = gymnasium.make("CartPole-v1", render_mode="rgb_array"), small_agent().policy
    env.close = lambda: pytest.fail("it was closed")
    scores = fastpg.play(env, policy, video=tmp_path / "run.mp4", episodes=2, seed=0)
    assert len(frames_in(imageio, tmp_path / "run.mp4")) == scores.sum() + 2
    assert fastpg.play(env, policy, seed=0) == scores[:1]


@pytest.mark.parametrize("env", [Counter, "LQR"])
def test_a_task_with_no_pictures_is_refused(env, tmp_path):
    with pytest.raises(ValueError, match="draws no pictures"):
        fastpg.play(env, fastpg.NetworkPolicy(env), video=tmp_path / "run.mp4")
    assert not list(tmp_path.iterdir())
