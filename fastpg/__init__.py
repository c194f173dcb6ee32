"""Policy-gradient reinforcement learning in compiled code, on every CPU core."""

from fastpg import kernels
from fastpg.algorithms.advantage import AdvantagePG
from fastpg.algorithms.base import Agent, DivergenceError
from fastpg.algorithms.importance_sampling import ImportanceSamplingPG
from fastpg.algorithms.natural import TRPO, NaturalPG
from fastpg.algorithms.ppo import PPO
from fastpg.algorithms.vanilla import BaselinePG, VanillaPG
from fastpg.batch import Batch
from fastpg.c_api import get_include
from fastpg.callbacks import EarlyStopping
from fastpg.checkpoint import CheckpointError, load
from fastpg.comparison import Comparison, compare
from fastpg.diagnostics import GradientStatistics, gradient_statistics
from fastpg.envs.native import NativeEnv
from fastpg.envs.numba_env import NumbaEnv
from fastpg.envs.registry import make
from fastpg.envs.simulator import SimulatorError, Spaces
from fastpg.estimators.conventions import (
    from_episode_starts,
    next_step_autoreset,
    same_step_autoreset,
)
from fastpg.estimators.off_policy import OffPolicyValue, off_policy_value
from fastpg.estimators.returns import (
    discounted_returns,
    gae,
    lambda_returns,
    n_step_returns,
    retrace,
    td_advantages,
    vtrace,
)
from fastpg.estimators.standardize import normalize_advantages
from fastpg.estimators.weights import (
    cumulative_log_weights,
    effective_sample_size,
    mixture_log_weights,
    trajectory_log_weights,
)
from fastpg.function_policy import FunctionPolicy
from fastpg.gradients import policy_gradient
from fastpg.history import History
from fastpg.layouts import VTrace
from fastpg.policies import CategoricalPolicy, GaussianPolicy, Policy
from fastpg.reuse.value import ImportanceSampledValue
from fastpg.runtime.threads import get_num_threads, set_num_threads
from fastpg.sampling.collector import Collector
from fastpg.sampling.one_off import evaluate, rollout
from fastpg.startup import warmup

__all__ = [
    "PPO",
    "TRPO",
    "AdvantagePG",
    "Agent",
    "BaselinePG",
    "Batch",
    "CategoricalPolicy",
    "CheckpointError",
    "Collector",
    "Comparison",
    "DivergenceError",
    "EarlyStopping",
    "FunctionPolicy",
    "GaussianPolicy",
    "GradientStatistics",
    "History",
    "ImportanceSampledValue",
    "ImportanceSamplingPG",
    "NativeEnv",
    "NaturalPG",
    "NumbaEnv",
    "OffPolicyValue",
    "Policy",
    "SimulatorError",
    "Spaces",
    "VTrace",
    "VanillaPG",
    "compare",
    "cumulative_log_weights",
    "discounted_returns",
    "effective_sample_size",
    "evaluate",
    "from_episode_starts",
    "gae",
    "get_include",
    "get_num_threads",
    "gradient_statistics",
    "kernels",
    "lambda_returns",
    "load",
    "make",
    "mixture_log_weights",
    "n_step_returns",
    "next_step_autoreset",
    "normalize_advantages",
    "off_policy_value",
    "policy_gradient",
    "retrace",
    "rollout",
    "same_step_autoreset",
    "set_num_threads",
    "td_advantages",
    "trajectory_log_weights",
    "vtrace",
    "warmup",
]
