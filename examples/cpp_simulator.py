"""Compile the C++ simulator in native/tank.cpp, and train on it."""

import subprocess
from pathlib import Path

import fastpg

source, include = Path(__file__).parent / "native" / "tank.cpp", f"-I{fastpg.get_include()}"
subprocess.run(
    ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", include, source, "-o", "tank.so"], check=True
)

agent = fastpg.ImportanceSamplingPG(fastpg.NativeEnv("tank.so", params=[0.1, 50]), seed=0)
before = agent.evaluate(seed=1).mean()
agent.learn(episodes=40)
after = agent.evaluate(seed=1).mean()
print(f"return {before:.1f} -> {after:.1f}")
assert after > before / 5
