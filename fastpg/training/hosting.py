"""When the steps that a host has told make a batch, and which of them go into it."""

from collections.abc import Iterator

from fastpg.data.batch import Batch, Counted
from fastpg.learning.staleness import reweighted
from fastpg.sampling.running import CONTINUING_STEPS
from fastpg.training.algorithm import Algorithm

# With many episodes in flight, a usual batch would hold a step or so of each. That is too few to
# look ahead, and the policy would outrun the states that it leads to. So batches grow, and some
# batches' worth of steps wait, of which the oldest stretches go first. A longer backlog is staler.
_FEWEST_STEPS_EACH, _WANTED_STRETCH, _LONGEST_BACKLOG = 4, 32, 3
_STEPS_EACH_IN_A_SEARCH = 64  # or the noise would narrow before any episode reached a reward
_ROOM_TO_END = 10  # times the longest episode so far
_UPDATES_PER_EPISODE = 4  # whole episodes that spanned many more would weigh next to nothing


def longest_stretch(agent: Algorithm) -> int:
    """An algorithm that needs whole episodes is given pieces of those that do not end."""
    longest = max(CONTINUING_STEPS, _ROOM_TO_END * agent.host.flights.longest_episode)
    return 0 if agent.quota().steps else longest


def ready_batches(agent: Algorithm) -> Iterator[tuple[Batch, Counted]]:
    """Each is weighted for the policy as it is when it is asked for."""
    flights, in_flight = agent.host.flights, len(agent.host)
    while True:
        quota = agent.quota()
        if quota.steps:
            each = _STEPS_EACH_IN_A_SEARCH if quota.noise_hold > 1 else _FEWEST_STEPS_EACH
            size = max(quota.steps * agent.collector.width, each * in_flight)
            backlog = min(in_flight * _WANTED_STRETCH // 2, _LONGEST_BACKLOG * size)
            if len(flights) < max(size, backlog):
                return
            batch = flights.take_steps(agent.policy, size)
            yield reweighted(batch, agent.policy), batch.counted
        elif not quota.episodes:
            raise ValueError("an algorithm's quota must give steps or episodes")
        elif flights.closed >= (count := max(quota.episodes, in_flight // _UPDATES_PER_EPISODE)):
            whole = flights.take_episodes(agent.policy, count)
            yield reweighted(whole, agent.policy), flights.counted()
        else:
            return
