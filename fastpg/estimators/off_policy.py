"""A target policy's value, estimated from episodes that another policy ran."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.estimators.importance import (
    cumulative_log_weights,
    episode_bounds,
    trajectory_log_weights,
    weight_summary,
)
from fastpg.estimators.intervals import interval, unseen_effects
from fastpg.estimators.layout import layout_of
from fastpg.estimators.log_rows import episode_order
from fastpg.estimators.tails import tail_shape
from fastpg.records import Stages
from fastpg.runtime.arrays import Array, ArrayLike, as_array, require_finite
from fastpg.runtime.checks import choice, fraction
from fastpg.runtime.seeds import derive_seeds
from fastpg.runtime.threads import threads_for

METHODS = ("is", "wis", "pdis", "wpdis", "dr", "wdr")
RESAMPLES = 2000
FEWEST_EFFECTIVE_EPISODES, LARGEST_SHARE = 30, 0.1
HEAVIEST_TAIL = 0.7  # beyond this shape, no practical number of episodes settles an estimate
_LANES = 16


class _Fields(NamedTuple):
    value: float
    interval: tuple[float, float]
    ess: float
    max_weight_share: float
    mean_weight: float


class OffPolicyValue(_Fields):
    """Unpacks as `value, interval, ess, max_weight_share, mean_weight`.

    The last three, and the attribute `tail_shape`, describe the episodes' whole-trajectory weights.
    """

    tail_shape: float = -np.inf

    def _replace(self, **changes: Any) -> Self:
        tail = changes.pop("tail_shape", self.tail_shape)
        result = super()._replace(**changes)
        result.tail_shape = tail
        return result

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, tail_shape={self.tail_shape})"

    @property
    def warning(self) -> str | None:
        """Why the estimate and its interval should not be trusted, if the weights show a reason."""
        if self.ess < FEWEST_EFFECTIVE_EPISODES:
            return f"the weights amount to only {self.ess:.1f} episodes"
        if self.max_weight_share > LARGEST_SHARE:
            return f"one episode carries {self.max_weight_share:.0%} of the weight"
        if not 0.5 <= self.mean_weight <= 2:
            return f"the weights average {self.mean_weight:.2g}, where they should average 1"
        if self.tail_shape > HEAVIEST_TAIL:
            return f"the weights have a heavy tail, of Pareto shape {self.tail_shape:.2f}"
        if self.interval == (0, 0):
            return "no episode earned anything, so the log cannot bound a rare reward"
        return None


def off_policy_value(
    rewards: ArrayLike,
    log_ratios: ArrayLike,
    *,
    gamma: float,
    method: str = "wpdis",
    lengths: ArrayLike | None = None,
    episode_ids: ArrayLike | None = None,
    times: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    values: ArrayLike | None = None,
    q_values: ArrayLike | None = None,
    confidence: float = 0.95,
    seed: int | None = None,
) -> OffPolicyValue:
    """The expected discounted return, with a confidence interval.

    "is" weights whole returns, "pdis" each reward by the ratios up to it, and "dr" subtracts the
    target policy's `values` and `q_values` as control variates. These are unbiased. The forms with
    a "w" divide by the sum of the weights, trading a bias for much less variance.

    Parameters
    ----------
    rewards, log_ratios : array
        One shape: padded episodes with time on `axis`, or flat with `lengths` or `episode_ids`.
    gamma : float
        The discount, in [0, 1].
    method : {"is", "wis", "pdis", "wpdis", "dr", "wdr"}
    lengths : array, optional
        The lengths of episodes that lie end to end.
    episode_ids, times : array, optional
        Each row's episode, and its step number or timestamp. Rows may then come in any order.
        Without `times`, each episode's rows must be in order.
    mask : array of 0 and 1, optional
        Which steps count.
    axis : int
        The time axis.
    values, q_values : array, optional
        For "dr" and "wdr", shaped like `rewards`.
    confidence : float
        The interval's level.
    seed : int, optional
        Of the bootstrap.

    Returns
    -------
    OffPolicyValue
        Read its `warning` before you rely on it.

    Examples
    --------
    >>> fastpg.off_policy_value([4, 1, 3], [0, 0, 0], gamma=0.5, episode_ids=["a", "b", "a"],
    ...                  times=[1, 0, 0]).value
    3.0
    """
    method, gamma = choice("method", method, METHODS), fraction("gamma", gamma)
    confidence, (key,) = fraction("confidence", confidence), derive_seeds(seed, 1)
    given = {"rewards": rewards, "log_ratios": log_ratios}
    if method.endswith("dr"):
        if values is None or q_values is None:
            raise ValueError(f"method {method!r} needs values and q_values")
        given |= {"values": values, "q_values": q_values}
    steps, lengths = _end_to_end(given, lengths, episode_ids, times, mask, axis)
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

    applied = final_log_weights[episode] if method in ("is", "wis") else log_weights
    if method in ("wpdis", "wdr"):
        stages = _stage_per_step(lengths, episode, time, log_weights, payoffs, openings)
    elif method == "wis":
        stages = _stages([count], final_log_weights, np.bincount(episode, payoffs, count))
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            weights = np.exp(applied)
            totals = openings + np.bincount(episode, weights * payoffs, count)
        if not np.isfinite(totals).all():
            raise ValueError(f"the weights overflow; use the self-normalised 'w{method}'")
        stages = _stages([count], np.zeros(count), totals)

    value, resampled = _bootstrap(stages, key)
    unseen = unseen_effects(lengths, applied, payoffs, normalised=method.startswith("w"))
    ends = interval(value, resampled, confidence, ess, ess / count, unseen)
    with np.errstate(over="ignore"):
        mean_weight = float(np.exp(final_log_weights).mean())
    result = OffPolicyValue(value, ends, ess, share, mean_weight)
    result.tail_shape = tail_shape(final_log_weights)
    return result


def _end_to_end(
    given: dict[str, ArrayLike],
    lengths: ArrayLike | None,
    episode_ids: ArrayLike | None,
    times: ArrayLike | None,
    mask: ArrayLike | None,
    axis: int,
) -> tuple[dict[str, Array], Array]:
    """The unmasked steps as flat float64 arrays, and each episode's length."""
    arrays = {name: as_array(name, value) for name, value in given.items()}
    layout = layout_of("rewards", arrays["rewards"], axis)
    layout.live_counts(layout.flags("mask", mask))  # checks the mask
    live = np.ones(layout.shape, np.bool_) if mask is None else as_array("mask", mask) != 0
    live = np.moveaxis(live, layout.axis, -1)
    rows = live
    if episode_ids is not None:
        if lengths is not None:
            raise ValueError("give lengths or episode_ids, not both")
        rows, sizes = episode_order(episode_ids, times, live)
    elif times is not None:
        raise ValueError("times needs episode_ids, to say which episode each row belongs to")
    elif lengths is None:
        sizes = live.sum(axis=-1).ravel()
    else:
        sizes = np.diff(np.append(0, live.cumsum())[episode_bounds(lengths, layout.shape)])
    sizes = sizes[sizes > 0]  # a row of nothing but padding is no episode
    if not len(sizes):
        raise ValueError("there are no episodes")
    steps = {}
    for name, array in arrays.items():
        layout.stored(name, array)
        steps[name] = np.moveaxis(array, layout.axis, -1)[rows].astype(np.float64, copy=False)
        checked = np.maximum(steps[name], 0) if name == "log_ratios" else steps[name]
        require_finite(f"the unmasked {name}", checked)
    return steps, sizes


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


def _stages(
    sizes: Array | list[int], log_weights: Array, payoffs: Array, log_ended: Array | float = -np.inf
) -> Stages:
    sizes = np.asarray(sizes)
    log_units = np.maximum(np.maximum.reduceat(log_weights, np.cumsum(sizes) - sizes), log_ended)
    weights = np.exp(log_weights - np.repeat(log_units, sizes))
    return Stages(len(sizes), sizes, log_units, log_weights, weights, payoffs.astype(np.float64))


def _bootstrap(stages: Stages, key: int) -> tuple[float, Array]:
    """The estimate, and its value on each resample: NaN on one whose weights are all 0."""
    groups = RESAMPLES // _LANES + 1
    threads = threads_for(RESAMPLES * (2e-9 * stages.sizes[0] + 1e-10 * len(stages.weights)))
    scratch, out = np.empty((threads, stages.sizes[0], _LANES)), np.empty(groups * _LANES)
    kernel("importance.bootstrap")(groups, threads, stages, key, groups, scratch, out)
    return float(out[0]), out[1 : RESAMPLES + 1]
