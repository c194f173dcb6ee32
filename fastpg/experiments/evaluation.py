"""Scoring the policy while it trains, and keeping the best."""

import math
import os

from fastpg.algorithms.agent import Agent
from fastpg.envs.kinds import EnvLike
from fastpg.experiments.loading import read_policy
from fastpg.experiments.scoring import steps_to_score
from fastpg.policies.base import Policy
from fastpg.runtime.checks import flag, whole_number
from fastpg.runtime.files import PathLike, require_writable
from fastpg.training.history import column_for


class Evaluation:
    """A callback that scores the policy now and then, in the history's `evaluation` column.

    Every evaluation runs the same episodes. So the scores are comparable, but the best is a little
    optimistic: measure `best_policy` again with another seed. Each of the agent's metrics is scored
    too, as `evaluation_<name>`, and a policy that is over a limit loses to any that is less so.

    Parameters
    ----------
    every : int
        Evaluate after each batch that passes a multiple of this many steps.
    episodes, env, seed, deterministic
        As for `Agent.evaluate`. A task that never ends is scored by its reward per step.
    save_to : str or path, optional
        Where to keep a checkpoint of the best agent. A run that was already under way has to beat
        the policy that is in the file; a new run replaces it.

    Attributes
    ----------
    best_return : float
    best_policy : Policy or None
        A copy of the policy that scored it.

    Examples
    --------
    >>> evaluation = fastpg.Evaluation(every=10_000)
    >>> history = fastpg.PPO("CartPole-v1", seed=0).learn(steps=50_000, callback=evaluation)
    >>> bool(evaluation.best_return == np.nanmax(history.evaluation))
    True
    """

    runs_first = True  # so that logs and other callbacks see the score, however they are listed

    def __init__(
        self,
        every: int,
        *,
        episodes: int = 20,
        save_to: PathLike | None = None,
        env: EnvLike | None = None,
        seed: int = 0,
        deterministic: bool = True,
    ) -> None:
        self._every, self._episodes = (
            whole_number("every", every),
            whole_number("episodes", episodes),
        )
        self._env, self._seed = env, whole_number("seed", seed, least=0)
        self._deterministic, self._path = flag("deterministic", deterministic), save_to
        if save_to is not None:
            require_writable(save_to)
        self.best_return, self._best_excess = -math.inf, math.inf
        self.best_policy: Policy | None = None
        self._agent: Agent | None = None
        self._steps = 0.0  # in the last row that it saw

    def __call__(self, agent: Agent) -> None:
        if agent is not self._agent:
            self._begin(agent)
        steps_before, self._steps = self._steps, agent.history.last("steps", 0)
        if self._steps // self._every == steps_before // self._every:
            return
        score, metrics = self._score(agent, agent.policy)
        columns = {f"evaluation_{column_for(name)}": value for name, value in metrics.items()}
        agent.history.amend({"evaluation": score} | columns)
        excess = _excess(agent, metrics)
        if (-excess, score) > (-self._best_excess, self.best_return):
            if self._path is not None:
                agent.save(self._path)
            self.best_return, self.best_policy = score, agent.policy.copy()
            self._best_excess = excess

    def _begin(self, agent: Agent) -> None:
        self.best_return, self._best_excess, self.best_policy = -math.inf, math.inf, None
        if self._path is not None and os.path.isfile(self._path) and len(agent.history) > 1:
            self.best_policy = read_policy(self._path, like=agent.policy)
            self.best_return, metrics = self._score(agent, self.best_policy)
            self._best_excess = _excess(agent, metrics)
        self._agent, self._steps = agent, agent.history.last("steps", 0, back=1)

    def _score(self, agent: Agent, policy: Policy) -> tuple[float, dict[str, float]]:
        scores = agent.evaluate(
            policy=policy,
            episodes=self._episodes,
            steps=steps_to_score(agent),
            env=self._env,
            seed=self._seed,
            deterministic=self._deterministic,
            metrics=agent.measured,
        )
        means = {name: float(each.mean()) for name, each in scores.items()}
        return means.pop("returns"), means


def _excess(agent: Agent, metrics: dict[str, float]) -> float:
    limits = (agent.limits or {}).items()
    return sum(max(metrics[name] - limit, 0) / (abs(limit) or 1) for name, limit in limits)
