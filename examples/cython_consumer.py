"""Compile native/consumer.pyx against fastpg's declarations, and use it both ways."""

import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

import fastpg

shutil.copy(Path(__file__).parent / "native" / "consumer.pyx", ".")
include = [fastpg.get_include()]
extension = Extension("consumer", ["consumer.pyx"], include_dirs=include)
setup(ext_modules=cythonize(extension, include_path=include), script_args=["-q", "build_ext", "-i"])
sys.path.insert(0, ".")
consumer = importlib.import_module("consumer")

rewards, out = np.arange(10.0), np.empty(10)
consumer.returns(rewards, 0.9, out)
assert np.allclose(out, fastpg.discounted_returns(rewards, gamma=0.9))

agent = fastpg.BaselinePG(fastpg.NativeEnv(consumer.simulator), seed=0)
agent.learn(episodes=500)
print("steps to the exit:", -agent.evaluate(deterministic=True).mean())
assert (agent.evaluate(deterministic=True) == -5).all()
