"""A target policy's value, estimated from episodes that another policy ran."""

from typing import Any, NamedTuple

import numpy as np

from fastpg.estimators.layout import layout_of
from fastpg.estimators.weights import (
    cumulative_log_weights,
    episode_bounds,
    trajectory_log_weights,
    weight_summary,
)
from fastpg.layouts import Stages
from fastpg.runtime.arrays import Array, as_array, require_finite
from fastpg.runtime.cache import kernel
from fastpg.runtime.checks import choice, fraction
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.threads import threads_for

METHODS = ("is", "wis", "pdis", "wpdis", "dr", "wdr")
RESAMPLES = 2000
FEWEST_EFFECTIVE_EPISODES, LARGEST_SHARE = 30, 0.1
_LANES = 16


class OffPolicyValue(NamedTuple):
    """The last three describe the episodes' whole-trajectory weights."""

    value: float
    interval: tuple[float, float]
    ess: float
    max_weight_share: float
    mean_weight: float

    @property
    def warning(self) -> str | None:
        """Why the estimate and its interval should not be trusted, if the weights show a reason."""
        if self.ess < FEWEST_EFFECTIVE_EPISODES:
            return f"the weights amount to only {self.ess:.1f} episodes"
        if self.max_weight_share > LARGEST_SHARE:
            return f"one episode carries {self.max_weight_share:.0%} of the weight"
        if not 0.5 <= self.mean_weight <= 2:
            return f"the weights average {self.mean_weight:.2g}, where they should average 1"
        return None


def off_policy_value(
    rewards: Any,
    log_ratios: Any,
    *,
    gamma: float,
    method: str = "wpdis",
    lengths: Any = None,
    mask: Any = None,
    axis: int = 0,
    values: Any = None,
    q_values: Any = None,
    confidence: float = 0.95,
    seed: int | None = None,
) -> OffPolicyValue:
    """The expected discounted return, with a percentile bootstrap interval over episodes.

    "is" weights whole returns, "pdis" each reward by the ratios up to it, and "dr" subtracts the
    target policy's `values` and `q_values` as control variates. These are unbiased. The forms with
    a "w" divide by the sum of the weights, trading a bias for much less variance.
    """
    method, gamma = choice("method", method, METHODS), fraction("gamma", gamma)
    confidence, (key,) = fraction("confidence", confidence), derive_seeds(seed, 1)
    given = {"rewards": rewards, "log_ratios": log_ratios}
    if method.endswith("dr"):
        if values is None or q_values is None:
            raise ValueError(f"method {method!r} needs values and q_values")
        given |= {"values": values, "q_values": q_values}
    steps, lengths = _end_to_end(given, lengths, mask, axis)
    count = len(lengths)
    episode = np.repeat(np.arange(count), lengths)
    time = np.arange(len(episode)) - (np.cumsum(lengths) - lengths)[episode]

    log_weights = cumulative_log_weights(steps["log_ratios"], lengths=lengths)
    final_log_weights = trajectory_log_weights(steps["log_ratios"], lengths=lengths)
    ess, share = weight_summary(final_log_weights)
    if not ess and not (method in ("pdis", "dr") and (log_weights > -np.inf).any()):
        raise ValueError("every episode's weight is 0: the target policy would run none of them")

    payoffs, openings = steps["rewards"], np.zeros(count)
    if "values" in steps:
        later = np.where(np.roll(time, -1) > 0, np.roll(steps["values"], -1), 0)
        payoffs = payoffs - steps["q_values"] + gamma * later
        openings = steps["values"][time == 0]
    payoffs = payoffs * (gamma ** np.arange(lengths.max()))[time]

    if method in ("wpdis", "wdr"):
        stages = _stage_per_step(lengths, episode, time, log_weights, payoffs, openings)
    elif method == "wis":
        stages = _stages([count], final_log_weights, np.bincount(episode, payoffs, count))
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.exp(final_log_weights[episode] if method == "is" else log_weights)
            totals = openings + np.bincount(episode, weights * payoffs, count)
        if not np.isfinite(totals).all():
            raise ValueError(f"the weights overflow; use the self-normalised 'w{method}'")
        stages = _stages([count], np.zeros(count), totals)

    value, resampled = _bootstrap(stages, key)
    low, high = np.nanquantile(resampled, [(1 - confidence) / 2, (1 + confidence) / 2])
    with np.errstate(over="ignore"):
        mean_weight = float(np.exp(final_log_weights).mean())
    return OffPolicyValue(value, (float(low), float(high)), ess, share, mean_weight)


def _end_to_end(
    given: dict[str, Any], lengths: Any, mask: Any, axis: int
) -> tuple[dict[str, Array], Array]:
    """The unmasked steps as flat float64 arrays, and each episode's length."""
    arrays = {name: as_array(name, value) for name, value in given.items()}
    layout = layout_of("rewards", arrays["rewards"], axis)
    layout.live_counts(layout.flags("mask", mask))  # checks the mask
    live = np.ones(layout.shape, np.bool_) if mask is None else as_array("mask", mask) != 0
    live = np.moveaxis(live, layout.axis, -1)
    if lengths is None:
        lengths = live.sum(axis=-1).ravel()
    else:
        lengths = np.diff(np.append(0, live.cumsum())[episode_bounds(lengths, layout.shape)])
    lengths = lengths[lengths > 0]  # a row of nothing but padding is no episode
    if not len(lengths):
        raise ValueError("there are no episodes")
    steps = {}
    for name, array in arrays.items():
        layout.stored(name, array)
        steps[name] = np.moveaxis(array, layout.axis, -1)[live].astype(np.float64, copy=False)
        checked = np.maximum(steps[name], 0) if name == "log_ratios" else steps[name]
        require_finite(f"the unmasked {name}", checked)
    return steps, lengths


def _stage_per_step(
    lengths: Array, episode: Array, time: Array, log_weights: Array, payoffs: Array, openings: Array
) -> Stages:
    """Stage 0 is unweighted, and stage t + 1 is step t of the episodes, longest first."""
    rank = np.empty_like(lengths)
    rank[np.argsort(-lengths, kind="stable")] = np.arange(len(lengths))
    sizes = np.append(len(lengths), np.bincount(time))
    places = np.cumsum(sizes)[time] + rank[episode]
    staged_logs, staged_payoffs = np.zeros((2, sizes.sum()))
    staged_logs[places], staged_payoffs[places], staged_payoffs[rank] = (
        log_weights,
        payoffs,
        openings,
    )

    log_ended = np.full(len(sizes) + 1, -np.inf)
    last_places = (np.cumsum(sizes) - sizes)[lengths] + rank
    np.maximum.at(log_ended, lengths + 1, staged_logs[last_places])
    return _stages(sizes, staged_logs, staged_payoffs, np.maximum.accumulate(log_ended)[:-1])


def _stages(sizes: Any, log_weights: Array, payoffs: Array, log_ended: Any = -np.inf) -> Stages:
    sizes = np.asarray(sizes)
    log_units = np.maximum(np.maximum.reduceat(log_weights, np.cumsum(sizes) - sizes), log_ended)
    weights = np.exp(log_weights - np.repeat(log_units, sizes))
    return Stages(len(sizes), sizes, log_units, log_weights, weights, payoffs.astype(np.float64))


def _bootstrap(stages: Stages, key: int) -> tuple[float, Array]:
    """The estimate, and its value on each resample: NaN on one whose weights are all 0."""
    groups = RESAMPLES // _LANES + 1
    threads = threads_for(RESAMPLES * (2e-9 * stages.sizes[0] + 1e-10 * len(stages.weights)))
    scratch, out = np.empty((threads, stages.sizes[0], _LANES)), np.empty(groups * _LANES)
    kernel("weights.bootstrap")(groups, threads, stages, key, groups, scratch, out)
    return float(out[0]), out[1 : RESAMPLES + 1]
