import errno
import itertools
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from toys import Counter

import fastpg
from fastpg.cli import main

MAIN = "import runpy; runpy.run_module('fastpg', run_name='__main__')"
TESTS = Path(__file__).parent


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_train_resume_and_evaluate(run, tmp_path):
    options = (
        "--algo TRPO --seed 1 --max-kl 0.02 --n_steps=64 --normalize-rewards false --hidden 8,8"
    )
    assert run(f"train --gamma 0.9 pendulum --steps 1024 {options} --save whole")[0] == 0
    run(f"train pendulum --gamma 0.9 --steps 512 {options} --save cut --eval-episodes 0")
    run("train --resume cut --steps 5.12e2 --plot curve.svg --csv curve.csv")
    whole, cut = fastpg.load("whole"), fastpg.load("cut")
    assert (cut.max_kl, cut.normalize_rewards, cut.policy.model.hidden) == (0.02, False, (8, 8))
    np.testing.assert_array_equal(cut.policy.params, whole.policy.params)
    assert len((tmp_path / "curve.csv").read_text().splitlines()) == 3
    assert (
        f"{cut.evaluate(episodes=7, seed=3).mean():.5g}"
        in run("evaluate cut --episodes 7 --seed 3")[1]
    )


def test_own_environments_and_parameters(run, tmp_path):
    (tmp_path / "mine.py").write_text("from toys import Counter")
    assert (
        "return    7 " in run("train mine:Counter --env-param length=7 --episodes 3 --save own")[1]
    )
    assert "pass env" in run("evaluate own")[2]
    assert "return    7 " in run("evaluate own --env mine:Counter")[1]
    assert "per step" in run("train Pendulum-v1 --env-param max_steps=inf --steps 100")[1]


def test_compare_list_and_info(run, tmp_path):
    options = "--algos vanilla,baseline natural --seeds 3"
    table = run(f"compare LQR {options} --episodes 30 --max-kl 0.1 --plot c.png")[1]
    assert [line.split()[0] for line in table.splitlines()] == [
        "algorithm",
        "vanilla",
        "baseline",
        "natural",
    ]
    assert (tmp_path / "c.png").exists()
    assert "--clip-range 0.2" in run("list")[1]
    assert f"threads    {fastpg.get_num_threads()}" in run("info")[1]


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("", "fastpg --help"),
        ("trian", "did you mean 'train'"),
        ("train", "name an environment"),
        ("train CartPol", "did you mean 'CartPole-v1'"),
        ("train LQR --algo pop", "did you mean 'PPO'"),
        ("train LQR --lerning-rate 1", "did you mean 'learning_rate'"),
        ("train LQR --step 10", "did you mean 'steps'"),
        ("train LQR --gamma high", "gamma must be a number"),
        ("train LQR --normalize-rewards maybe", "true or false"),
        ("train LQR --gamma --steps 1", "--gamma needs a value"),
        ("compare LQR --steps 1 --max-kl", "--max-kl needs a value"),
        ("train LQR --steps 1 --episodes 1", "not allowed"),
        ("train LQR --steps 1e12 --save nowhere/agent", "cannot write nowhere/agent"),
        ("train LQR --steps 1e12 --plot curve.doc", ".png"),
        ("train toys:Countr", "did you mean 'Counter'"),
        ("train absent:env", "No module named 'absent'"),
        ("evaluate absent.npz", "absent.npz"),
    ],
)
def test_mistakes_get_one_line(run, command, advice):
    status, printed, complaint = run(command)
    assert (status > 0, printed, complaint.count("\n")) == (True, "", 1)
    assert advice in complaint


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(start_python, tmp_path, number):
    process = start_python(
        MAIN, *["train", "CartPole-v1", "--steps", "1e12", "--save", "a", "--save-every", "500"]
    )
    while not (tmp_path / "a").exists():
        assert process.poll() is None
        time.sleep(0.01)
    first = fastpg.load(tmp_path / "a").steps
    time.sleep(0.1)
    process.send_signal(number)
    complaint = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert f"after {fastpg.load(tmp_path / 'a').steps:,} steps" in complaint
    assert fastpg.load(tmp_path / "a").steps >= first


def test_a_gymnasium_id_is_saved_with_its_parameters(run):
    run("train Taxi --env-param max_steps=7 --algo vanilla --episodes 10 --save taxi")
    assert fastpg.load("taxi").learn(episodes=10).steps[-1] == 140


def test_your_own_environment_keeps_its_parameters(run):
    run("train toys:Counter --env-param length=7 --algo vanilla --episodes 10 --save own")
    assert "return    7 " in run("train toys:Counter --resume own --episodes 10")[1]
    assert "return    7 " in run("evaluate own --env toys:Counter")[1]
    assert "return    3 " in run("evaluate own --env toys:Counter --env-param length=3")[1]


def test_naming_the_environment_again_keeps_its_parameters(run):
    run("train CartPole-v1 --env-param max_steps=20 --algo vanilla --episodes 10 --save first")
    run("train cartpole --resume first --episodes 0 --save second")
    assert fastpg.load("second").simulator.max_steps == 20


def test_resuming_takes_a_new_seed_and_remembers_how_often_to_save(run):
    run("train LQR --algo baseline --seed 0 --episodes 10 --save first --save-every 4")
    run("train --resume first --episodes 10 --seed 9 --save second")
    expected, second = fastpg.load("first", seed=9), fastpg.load("second")
    expected.learn(episodes=10)
    np.testing.assert_array_equal(second.policy.params, expected.policy.params)
    assert second.history.episodes.tolist() == [4, 8, 10, 14, 18, 20]


@pytest.mark.parametrize("output", ["--csv linked", "--csv ./agent.png", "--plot agent.png"])
def test_no_output_overwrites_the_resumed_checkpoint(run, tmp_path, output):
    run("train LQR --steps 1 --save agent.png")
    (tmp_path / "linked").hardlink_to(tmp_path / "agent.png")
    assert "would overwrite" in run(f"train --resume agent.png --save other {output}")[2]
    assert fastpg.load("agent.png").steps == 2048


def test_only_what_reached_the_disk_is_called_saved(run, monkeypatch):
    def full_after_two(descriptor, calls=itertools.count()):  # noqa: B008
        if next(calls) >= 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_after_two)
    status, _, complaint = run("train LQR --algo vanilla --episodes 90 --save a --save-every 10")
    assert (status, fastpg.load("a").steps) == (1, 400)
    assert complaint == "saved a after 400 steps\nfastpg: cannot write a: No space left on device\n"


def test_a_killed_run_leaves_its_csv(start_python, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, toys\n"
        "env = toys.Counter(reward=lambda t: os.kill(os.getpid(), 9) if env.resets > 30 else 1.0)"
    )
    command = ["train", "mine:env", "--algo", "vanilla", "--csv", "log.csv"]
    assert start_python(MAIN, *command, PYTHONPATH=TESTS).wait() == -9
    table = np.genfromtxt(tmp_path / "log.csv", delimiter=",", names=True)
    assert table["episodes"].tolist() == [10, 20, 30]


@pytest.mark.parametrize(
    ("hang", "signals", "status", "saved"),
    [
        ("libc.pthread_mutex_lock(locked)", [signal.SIGTERM], 143, True),
        ("libc.pthread_mutex_lock(locked)", [signal.SIGINT] * 2, 130, True),
        ("with_gil.pthread_mutex_lock(locked)", [signal.SIGTERM], -signal.SIGALRM, False),
    ],
)
def test_a_signal_ends_a_stuck_simulator(start_python, tmp_path, hang, signals, status, saved):
    (tmp_path / "mine.py").write_text(f"""if True:
        import ctypes, toys
        libc, with_gil, locked = ctypes.CDLL(None), ctypes.PyDLL(None), (ctypes.c_int64 * 8)()
        libc.pthread_mutex_lock(locked)

        def reward(t):
            if env.resets > 20:
                print("stuck", flush=True)
                {hang}
            return 1.0

        env = toys.Counter(reward=reward)
    """)
    grace = 0.2 if len(signals) == 1 else 1000
    impatient = "from fastpg.cli import watchdog as w; w.GRACE_SECONDS, w.LONGEST_SECONDS = "
    command = ["train", "mine:env", "--algo", "vanilla", "--save", "a"]
    process = start_python(f"{impatient}{grace}, 3; {MAIN}", *command, PYTHONPATH=TESTS)
    assert process.stdout.readline() == "stuck\n"
    for number in signals:
        time.sleep(0.2)
        process.send_signal(number)
    assert process.wait(timeout=60) == status
    if saved:
        assert fastpg.load(tmp_path / "a", env=Counter()).episodes == 20


def test_metrics_and_limits(run):
    options = "--metrics prob,other --limits prob=3.5 --n-steps 8 --steps 1 --save agent"
    assert run(f"train Taxi {options}")[0] == 0
    agent = fastpg.load("agent")
    assert (agent.metrics, agent.limits) == (("prob", "other"), {"prob": 3.5})
    assert agent.history.prob_per_step.tolist() == [1]
