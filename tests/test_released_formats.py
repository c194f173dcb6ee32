"""Policy formats 1 and 2 and C interface 1 keep working. Never edit the files in released/."""

import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fastpg
from fastpg import c_api, kernels

RELEASED = Path(__file__).parent / "released"
POLICY = RELEASED / "policy-format-1.bin"
EXPECTED = json.loads(POLICY.with_suffix(".json").read_text())
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


@pytest.mark.parametrize("version", [1, 2])
def test_an_exported_policy_acts_as_it_did(version):
    path = RELEASED / f"policy-format-{version}.bin"
    expected = json.loads(path.with_suffix(".json").read_text())
    actions = kernels.act(np.fromfile(path, np.int64), np.float32(expected["observations"]))
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-5)


def test_format_2_through_the_c_interface():
    data = np.fromfile(RELEASED / "policy-format-2.bin", np.int64)
    expected = json.loads((RELEASED / "policy-format-2.json").read_text())
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)
    open_policy, act = map(function, c_api.table()[-2:].tolist())
    policy = np.array([data.ctypes.data, data.nbytes, 0, 0, 0, 0])
    assert open_policy(policy.ctypes.data) == 0
    *_, action_size, _, scratch_size = policy
    seen, scratch = np.float32(expected["observations"]), np.empty(scratch_size, np.float32)
    actions = np.empty((len(seen), action_size), np.float32)
    inputs = [data.ctypes.data, len(seen), seen.ctypes.data, 0, 0]
    acting = np.array([*inputs, actions.ctypes.data, 0, 0, scratch.ctypes.data])
    assert act(acting.ctypes.data) == 0
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-5)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_format_1_is_written_where_it_suffices(env):
    assert fastpg.NetworkPolicy(env).export().tobytes()[:8] == POLICY.read_bytes()[:8]


@needs_compiler
def test_a_host_built_with_the_released_header(tmp_path):
    library, host = c_api.write_library(tmp_path)[0], tmp_path / "host"
    subprocess.run(["cc", RELEASED / "host.c", library, "-lm", "-o", host], check=True)
    printed = subprocess.check_output([host, POLICY], text=True)
    values, actions, rewards, advantages = np.loadtxt(printed.splitlines()).T
    assert actions[0] == pytest.approx(EXPECTED["actions"][0][0], rel=1e-5)
    expected = fastpg.gae(rewards, values, gamma=0.99, lam=0.95, last_value=0)
    np.testing.assert_allclose(advantages, expected)


@needs_compiler
def test_a_simulator_built_with_the_released_header(tmp_path):
    flags = ["-std=c++20", "-shared", "-fPIC", "-o", tmp_path / "tank.so"]
    subprocess.run(["c++", RELEASED / "tank.cpp", *flags], check=True)
    env = fastpg.NativeEnv(tmp_path / "tank.so", params=[0.1, 50])
    batch = fastpg.rollout(env, fastpg.GaussianPolicy(env, seed=0), episodes=3, seed=0)
    assert len(batch.lengths) == 3
    assert np.isfinite(batch.rewards).all()
