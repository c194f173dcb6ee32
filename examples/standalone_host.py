"""Train in Python, then run the policy and GAE in native/host.c, a program with no Python in it."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import fastpg


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


agent = fastpg.PPO("MovingParticle", seed=0)
agent.learn(steps=50_000)
agent.policy.export().tofile("policy.bin")

run(sys.executable, "-m", "fastpg", "export-c", "lib")
run(
    "cc",
    Path(__file__).parent / "native" / "host.c",
    "-Ilib",
    "-Llib",
    "-lfastpg",
    "-lm",
    "-o",
    "host",
)
positions, pushes, rewards, advantages = np.loadtxt(run("./host", "policy.bin").splitlines()).T

print(f"the particle went from {positions[0]} to {positions[-1]:.3f}")
assert "python" not in run("ldd", "host")
assert np.array_equal(pushes, agent.policy.act(positions[:, None], deterministic=True)[:, 0])
assert np.allclose(advantages, fastpg.gae(rewards, positions, gamma=0.99, lam=0.95, last_value=0))
