import gymnasium
import numpy as np
import pytest
from toys import Counter

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values())


@every_algorithm
def test_improves_cartpole(algorithm):
    agent = algorithm("CartPole-v1", seed=0)
    history = agent.learn(episodes=400)
    assert history.episodes[-1] == 400
    assert agent.evaluate(seed=0).mean() > 100


@every_algorithm
def test_episode_budgets_are_exact(algorithm):
    env = Counter()
    agent = algorithm(env, seed=0)
    agent.learn(episodes=7)
    agent.learn(episodes=16)
    assert (env.resets, agent.episodes, agent.steps) == (23, 23, 115)


@every_algorithm
def test_a_run_does_not_depend_on_threads_evaluation_or_how_it_is_cut(algorithm, threads):
    threads(1)
    whole = algorithm("Pendulum-v1", seed=1)
    whole.learn(episodes=45)
    threads(5)
    cut = algorithm("Pendulum-v1", seed=1)
    for episodes in (3, 21, 21):
        cut.learn(episodes=episodes)
        cut.evaluate(episodes=3)
    assert whole.policy.params.any()
    np.testing.assert_array_equal(cut.policy.params, whole.policy.params)


@every_algorithm
def test_a_bad_reward_changes_nothing(algorithm):
    env = Counter(reward=lambda t: np.inf)
    agent = algorithm(env, seed=0)
    before = agent.policy.params.copy()
    with pytest.raises(ValueError, match="non-finite reward"):
        agent.learn(steps=100)
    np.testing.assert_array_equal(agent.policy.params, before)
    assert (agent.steps, len(agent.history)) == (0, 0)


def test_a_callback_can_stop_training():
    agent = fastpg.BaselinePG("CartPole-v1", seed=0)
    agent.learn(episodes=1000, callback=lambda agent: agent.episodes >= 30 or 1)
    assert agent.episodes == 30


def test_early_stopping():
    agent, seen = fastpg.BaselinePG("CartPole-v1", seed=0), []
    history = agent.learn(
        episodes=10_000, callback=[fastpg.EarlyStopping(300, episodes=30), seen.append]
    )
    assert history.returns[-3:].mean() >= 300 > history.returns[-4:-1].mean()
    assert len(seen) == len(history)
    stuck = fastpg.BaselinePG(Counter())
    stuck.learn(episodes=1000, callback=fastpg.EarlyStopping(episodes=10, patience=40))
    assert stuck.episodes == 50


def test_history_outputs(tmp_path, capsys):
    history = fastpg.ImportanceSamplingPG("LQR", seed=0).learn(episodes=5)
    assert capsys.readouterr().err == ""  # no bar in a log
    history.to_csv(tmp_path / "history.csv")
    table = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)
    for name in history.columns:
        is_measured = name not in ("value_loss", "explained_variance", "clip_fraction")
        assert (np.isfinite(table[name]) == is_measured).all()
        np.testing.assert_array_equal(table[name], getattr(history, name))
    (line,) = history.plot(tmp_path / "plot.png", x="episodes").lines
    np.testing.assert_array_equal(line.get_ydata(), history.returns)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    fastpg.VanillaPG("LQR").learn(episodes=20, progress=True)
    assert "20/20" in capsys.readouterr().err


def test_bad_options_and_parameters():
    with pytest.raises(ValueError, match=r"gamma must be in \[0, 1\]"):
        fastpg.VanillaPG("CartPole-v1", gamma=1.5)
    with pytest.raises(ValueError, match="does not fit"):
        fastpg.VanillaPG("LQR", fastpg.CategoricalPolicy("CartPole-v1"))
    agent = fastpg.VanillaPG("CartPole-v1")
    agent.policy.params[3] = np.nan
    with pytest.raises(ValueError, match=r"policy.params must be finite"):
        agent.learn(episodes=1)


def test_the_train_command_solves_gymnasiums_cartpole(run_python, tmp_path):
    main = "import sys, fastpg.cli; sys.exit(fastpg.cli.main())"
    printed = run_python(main, "train", "CartPole-v1", "--seed", 0, "--save", "agent.npz")
    assert [line.split()[0] for line in printed.splitlines()[:4]] == [
        "return",
        "episodes",
        "steps",
        "time",
    ]
    policy, env = fastpg.load(tmp_path / "agent.npz").policy, gymnasium.make("CartPole-v1")
    steps = 0
    for seed in range(100):
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            steps, done = steps + 1, terminated or truncated
    assert steps / 100 >= 475
