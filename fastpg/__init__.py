"""Policy-gradient reinforcement learning in compiled code, on every CPU core."""

from fastpg.algorithms.base import Agent, DivergenceError
from fastpg.algorithms.importance_sampling import ImportanceSamplingPG
from fastpg.algorithms.vanilla import BaselinePG, VanillaPG
from fastpg.batch import Batch
from fastpg.checkpoint import CheckpointError, load
from fastpg.envs.registry import make
from fastpg.envs.simulator import SimulatorError
from fastpg.estimators.returns import discounted_returns, gae, n_step_returns, td_advantages
from fastpg.estimators.weights import cumulative_log_weights, trajectory_log_weights
from fastpg.gradients import policy_gradient
from fastpg.history import History
from fastpg.policies import CategoricalPolicy, GaussianPolicy, Policy
from fastpg.runtime.threads import get_num_threads, set_num_threads
from fastpg.sampling.collector import Collector, evaluate, rollout
from fastpg.startup import warmup

__all__ = [
    "Agent",
    "BaselinePG",
    "Batch",
    "CategoricalPolicy",
    "CheckpointError",
    "Collector",
    "DivergenceError",
    "GaussianPolicy",
    "History",
    "ImportanceSamplingPG",
    "Policy",
    "SimulatorError",
    "VanillaPG",
    "cumulative_log_weights",
    "discounted_returns",
    "evaluate",
    "gae",
    "get_num_threads",
    "load",
    "make",
    "n_step_returns",
    "policy_gradient",
    "rollout",
    "set_num_threads",
    "td_advantages",
    "trajectory_log_weights",
    "warmup",
]
