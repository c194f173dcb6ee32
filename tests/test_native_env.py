import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from toys import assert_same_batch, random_policy

import fastpg
from fastpg.algorithms.catalog import ALGORITHMS

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
SOURCE = Path(__file__).parent.parent / "examples" / "native" / "tank.cpp"


def build(folder, old="", new=""):
    (folder / "tank.cpp").write_text(SOURCE.read_text().replace(old, new))
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{fastpg.get_include()}"]
    subprocess.run(["c++", *flags, "tank.cpp", "-o", "tank.so"], cwd=folder, check=True)
    return folder / "tank.so"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("tank"))


@pytest.mark.parametrize("algorithm", ALGORITHMS.values())
def test_every_algorithm_learns(library, algorithm):
    agent = algorithm(fastpg.NativeEnv(library, params=[0.1, 50]), seed=0)
    before = agent.evaluate(seed=0).mean()
    agent.learn(episodes=30 if algorithm is fastpg.ImportanceSamplingPG else 500)
    agent.close()
    assert agent.evaluate(seed=0).mean() > 0.7 * before


def test_threads_and_the_thread_safety_flag_change_no_bit(library, tmp_path, threads):
    serial = build(tmp_path, ".max_steps", ".flags = FASTPG_NOT_THREAD_SAFE, .max_steps")
    threads(5)
    envs = [fastpg.NativeEnv(path, params=[0.1, 50]) for path in (library, serial)]
    assert [env.thread_safe for env in envs] == [True, False]
    assert_same_batch(
        *(fastpg.rollout(env, random_policy(env), episodes=700, seed=0) for env in envs)
    )


def test_a_failure_keeps_what_finished_and_destroys_the_instances(library):
    agent = fastpg.BaselinePG(fastpg.NativeEnv(library, params=[0.0, 2.8]), seed=0, num_envs=1)
    with pytest.raises(
        fastpg.SimulatorError, match=r"episode \d+, step \d+: .*tank burst"
    ) as caught:
        agent.learn(episodes=1000)
    assert (caught.value.code, ctypes.CDLL(library).count_live_tanks()) == (2, 0)
    assert f"episode {agent.episodes}," in str(caught.value)
    assert len(caught.value.finished.lengths) == agent.episodes % 10 > 0
    agent.policy.bias = [-1.0]
    assert np.isfinite(agent.learn(episodes=20).returns).all()


def test_bad_libraries(library, tmp_path):
    with pytest.raises(ValueError, match="ABI version 99"):
        fastpg.NativeEnv(build(tmp_path, "= FASTPG_ABI_VERSION", "= 99"))
    with pytest.raises(ValueError, match="takes 2 params, not 0"):
        fastpg.NativeEnv(library)
    with pytest.raises(ValueError, match="does not export other"):
        fastpg.NativeEnv(library, symbol="other")
    with pytest.raises(ValueError, match="capsule"):
        fastpg.NativeEnv(1234)
