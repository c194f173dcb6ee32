"""Policy format 1 and C interface 1 keep working. The files in released/ must never be edited."""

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


def test_an_exported_policy_acts_as_it_did():
    actions = kernels.act(np.fromfile(POLICY, np.int64), np.float32(EXPECTED["observations"]))
    np.testing.assert_allclose(actions, EXPECTED["actions"], rtol=1e-5)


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
