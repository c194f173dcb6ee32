"""One update of the line-search learner."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpg.data.batch import Batch
from fastpg.learning.gradients import parameter_units
from fastpg.learning.reuse.episodes import EpisodeStore
from fastpg.learning.reuse.proposals import Proposal, SearchSettings
from fastpg.learning.trust_region import line_search


class ClimbSettings(NamedTuple):
    """As the options of `ImportanceSamplingPG`."""

    direction: str
    min_ess: float
    penalty: float
    max_kl: float
    window: int | None
    window_steps: int | None
    iterations: int


def climb(
    store: EpisodeStore,
    propose: Callable[[SearchSettings], Proposal],
    batch: Batch,
    settings: ClimbSettings,
) -> tuple[dict[str, float], float]:
    """Learn from the steps that the policy took: a report, and how clear the gradient was."""
    policy = store.policy
    # Only the kept episodes count: the first ones may have strayed orders of magnitude.
    kept = [store.batch.observations] if store else []
    policy.observe(np.concatenate([*kept, batch.observations]), forget=True)
    start = policy.params
    store.add(batch, start)
    store.keep_window(settings.window, settings.window_steps)

    units, natural = (
        parameter_units(policy, store.taken.observations),
        settings.direction == "natural",
    )
    search = SearchSettings(units, natural, settings.max_kl, settings.penalty)
    for _ in range(settings.iterations):
        step, fractions, judge, clarity = propose(search)
        here = judge(policy.params)
        enough_ess = settings.min_ess * here.guard, math.inf
        share, (_, ess) = line_search(
            policy, step, fractions, judge, start=here, allowed=enough_ess, to_peak=True
        )
    kl = float(policy.compare(store.taken, start)[1].mean())
    return {"ess": ess, "kl": kl, "step_size": share}, clarity
