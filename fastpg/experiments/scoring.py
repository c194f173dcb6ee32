"""Scoring an agent whether or not its task ever ends."""

from fastpg.algorithms.agent import Agent
from fastpg.sampling.running import CONTINUING_STEPS


def steps_to_score(agent: Agent) -> int | None:
    """The `steps` to evaluate the agent with: None, unless its task seems never to end."""
    unlimited = not agent.simulator.has_time_limit
    endless = agent.simulator.never_ends or (unlimited and agent.steps > 0 and not agent.episodes)
    return CONTINUING_STEPS if endless else None
