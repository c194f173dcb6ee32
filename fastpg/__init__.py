"""Policy-gradient reinforcement learning in compiled code, on every CPU core."""

from fastpg.batch import Batch
from fastpg.envs.registry import make
from fastpg.envs.simulator import SimulatorError
from fastpg.gradients import policy_gradient
from fastpg.policies import CategoricalPolicy, GaussianPolicy, Policy
from fastpg.runtime.threads import get_num_threads, set_num_threads
from fastpg.sampling.collector import Collector, evaluate, rollout
