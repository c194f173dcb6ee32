"""Policy-gradient reinforcement learning in compiled code, on every CPU core."""

from fastpg import kernels
from fastpg.algorithms.actor_critic import ActorCritic
from fastpg.algorithms.advantage import AdvantagePG
from fastpg.algorithms.agent import Agent
from fastpg.algorithms.importance_sampling import ImportanceSamplingPG
from fastpg.algorithms.natural import NaturalPG
from fastpg.algorithms.ppo import PPO
from fastpg.algorithms.trpo import TRPO
from fastpg.algorithms.vanilla import BaselinePG, VanillaPG
from fastpg.c_api import get_include
from fastpg.data.batch import Batch
from fastpg.envs.native import NativeEnv
from fastpg.envs.numba_env import NumbaEnv
from fastpg.envs.registry import make
from fastpg.envs.simulator import SimulatorError, Spaces
from fastpg.estimators.conventions import (
    from_episode_starts,
    next_step_autoreset,
    same_step_autoreset,
)
from fastpg.estimators.importance import (
    cumulative_log_weights,
    effective_sample_size,
    mixture_log_weights,
    trajectory_log_weights,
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
from fastpg.experiments.comparison import Comparison, compare
from fastpg.experiments.diagnostics import GradientStatistics, gradient_statistics
from fastpg.experiments.loading import CheckpointError, load
from fastpg.experiments.warmup import warmup
from fastpg.learning.advantages import estimate_advantages
from fastpg.learning.critics.base import Critic
from fastpg.learning.critics.network import NetworkCritic
from fastpg.learning.gradients import policy_gradient
from fastpg.learning.moves import DivergenceError, move_policy
from fastpg.learning.optimizers import Ascent
from fastpg.learning.reuse.value import ImportanceSampledValue
from fastpg.policies.base import Policy
from fastpg.policies.distributions import register_distribution
from fastpg.policies.distributions.base import Distribution
from fastpg.policies.law import FunctionPolicy
from fastpg.policies.standard import CategoricalPolicy, GaussianPolicy, NetworkPolicy
from fastpg.records import VTrace
from fastpg.runtime.state import Stateful
from fastpg.runtime.threads import get_num_threads, set_num_threads
from fastpg.sampling.collector import Collector
from fastpg.sampling.one_off import evaluate, rollout
from fastpg.training.algorithm import Quota
from fastpg.training.callbacks import CsvLog, EarlyStopping
from fastpg.training.history import History
from fastpg.training.options import Option, Real
from fastpg.training.schedules import Linear

__all__ = [
    "PPO",
    "TRPO",
    "ActorCritic",
    "AdvantagePG",
    "Agent",
    "Ascent",
    "BaselinePG",
    "Batch",
    "CategoricalPolicy",
    "CheckpointError",
    "Collector",
    "Comparison",
    "Critic",
    "CsvLog",
    "Distribution",
    "DivergenceError",
    "EarlyStopping",
    "FunctionPolicy",
    "GaussianPolicy",
    "GradientStatistics",
    "History",
    "ImportanceSampledValue",
    "ImportanceSamplingPG",
    "Linear",
    "NativeEnv",
    "NaturalPG",
    "NetworkCritic",
    "NetworkPolicy",
    "NumbaEnv",
    "OffPolicyValue",
    "Option",
    "Policy",
    "Quota",
    "Real",
    "SimulatorError",
    "Spaces",
    "Stateful",
    "VTrace",
    "VanillaPG",
    "compare",
    "cumulative_log_weights",
    "discounted_returns",
    "effective_sample_size",
    "estimate_advantages",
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
    "move_policy",
    "n_step_returns",
    "next_step_autoreset",
    "normalize_advantages",
    "off_policy_value",
    "policy_gradient",
    "register_distribution",
    "retrace",
    "rollout",
    "same_step_autoreset",
    "set_num_threads",
    "td_advantages",
    "trajectory_log_weights",
    "vtrace",
    "warmup",
]
