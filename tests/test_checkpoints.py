import json
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
from toys import Counter

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS
from fastpg.training.archive import read_archive, write_archive

FIXTURES = Path(__file__).with_name("checkpoints")


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
@pytest.mark.parametrize("env", ["CartPole-v1", "LQR"])
@pytest.mark.parametrize("budget", [{"episodes": 23}, {"steps": 3000}], ids=str)
def test_resumes_to_the_same_bits(tmp_path, algorithm, env, budget):
    agent = algorithm(env, seed=0)
    agent.learn(**budget)
    agent.save(tmp_path / "agent")
    resumed = fastpg.load(tmp_path / "agent")
    for twin in (agent, resumed):
        twin.learn(**budget)
    np.testing.assert_array_equal(resumed.policy.params, agent.policy.params)
    np.testing.assert_array_equal(resumed.history.returns, agent.history.returns)
    np.testing.assert_array_equal(*(twin.policy.act(np.ones((9, 4))) for twin in (agent, resumed)))


def test_environment_parameters_are_kept(tmp_path):
    env = fastpg.make("LQR", A=[[0.5]], B=np.ones((1, 1)), horizon=3, max_steps=2)
    agent = fastpg.VanillaPG(env, fastpg.GaussianPolicy(env, std=0.1, learn_std=False))
    agent.save(tmp_path / "agent")
    np.testing.assert_array_equal(
        fastpg.load(tmp_path / "agent").evaluate(seed=0), agent.evaluate(seed=0)
    )


def test_own_code_is_passed_again(tmp_path):
    fastpg.VanillaPG(Counter()).save(tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="pass env again"):
        fastpg.load(tmp_path / "agent")
    with pytest.raises(fastpg.CheckpointError, match="params"):
        fastpg.load(tmp_path / "agent", env="CartPole-v1")
    assert fastpg.load(tmp_path / "agent", env=Counter()).evaluate().mean() == 5


def test_a_failed_load_changes_no_policy(tmp_path):
    agent = fastpg.BaselinePG("CartPole-v1", seed=0)
    agent.learn(episodes=20)
    agent.save(tmp_path / "agent")
    policy = fastpg.CategoricalPolicy("CartPole-v1")
    for change, message in [({"baseline": "value"}, "does not suit"), ({"gama": 1}, "'gamma'")]:
        with pytest.raises(fastpg.CheckpointError, match=message):
            fastpg.load(tmp_path / "agent", policy=policy, **change)
    assert not policy.params.any()
    with pytest.raises(fastpg.CheckpointError, match="relu"):
        fastpg.load(tmp_path / "agent", policy=type(policy)("CartPole-v1", activation="relu"))


@pytest.mark.parametrize("version", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_format_opens(name, version):
    """Each format's files hold the same runs."""
    agent = fastpg.load(FIXTURES / f"format-{version}-{name}.npz")
    steps, expected = json.loads((FIXTURES / "format-1.json").read_text())[name]
    assert (type(agent), agent.steps, agent.history.steps[-1]) == (ALGORITHMS[name], steps, steps)
    np.testing.assert_allclose(agent.policy.act([1, 0, 1], deterministic=True), expected, atol=1e-5)
    assert agent.learn(steps=1).steps[-1] > steps


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_run_keeps_the_settings_that_it_had(version):
    agent = fastpg.load(FIXTURES / f"format-{version}-ppo.npz")
    agent.learn(steps=1)
    assert (agent.gamma, agent.lam, agent.kl_per_update) == (0.98, 0.95, None)
    assert agent.quota().noise_hold == 1


def rewritten(source, change):
    tree = read_archive(source, 2**30)
    change(tree)
    write_archive(source, tree)


def oversized(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.npy", bytes(2**22))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-99]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"gamma", b"gamme")), "damaged"),
        (lambda path: path.write_text("steps,returns"), "not a fastpg checkpoint"),
        (lambda path: np.savez(path, x=np.ones(3)), "not a fastpg checkpoint"),
        (lambda path: np.savez(path, header=np.array([print])), "allow_pickle"),
        (lambda path: rewritten(path, lambda t: t.update(version=99)), "needs a newer fastpg"),
        (lambda path: rewritten(path, lambda t: t.update(env={"env_id": "this:X"})), "pass env"),
        (lambda path: rewritten(path, lambda t: t["policy"].update(hidden=[9999] * 2)), "layers"),
        (
            lambda path: rewritten(
                path, lambda t: t["learnt"]["actor"]["adam"].update(first=np.ones(1))
            ),
            "first",
        ),
        (oversized, "max_bytes"),
    ],
)
def test_bad_files_are_named(tmp_path, spoil, message):
    fastpg.PPO("CartPole-v1").save(path := tmp_path / "agent.npz")
    spoil(path)
    with pytest.raises(fastpg.CheckpointError, match=rf"agent\.npz: .*{message}"):
        fastpg.load(path, max_bytes=2**21)
    assert "this" not in sys.modules


def test_a_kill_during_saves_leaves_a_whole_checkpoint(start_python, tmp_path):
    code = """
        import fastpg
        policy = fastpg.CategoricalPolicy("CartPole-v1", hidden=(150, 150))
        agent = fastpg.PPO("CartPole-v1", policy)
        while True:
            agent.steps += 1
            agent.policy.params[:] = agent.steps
            agent.save("agent.npz")
            print(flush=True)
    """
    for delay in np.random.default_rng(0).uniform(0, 0.03, 15):
        process = start_python(code)
        process.stdout.readline()
        time.sleep(delay)
        process.kill()
        process.wait()
        agent = fastpg.load(tmp_path / "agent.npz")
        assert (agent.policy.params == agent.steps).all()


def test_a_simulators_crash_costs_one_trial(start_python, tmp_path):
    code = """
        import os, fastpg, toys
        env = toys.Counter(reward=lambda t: os._exit(1) if env.resets == 14 else 1.0)
        fastpg.BaselinePG(env).learn(episodes=99, save_to="agent.npz", save_every=1)
    """
    assert start_python(code, PYTHONPATH=FIXTURES.parent).wait() == 1
    assert fastpg.load(tmp_path / "agent.npz", env=Counter()).episodes == 13
