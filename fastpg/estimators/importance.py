"""Importance weights, kept as float64 logarithms so that long products neither vanish nor overflow.

Episodes are padded, with time on `axis` and padding marked by `mask`, or they lie end to end in
one flat array, with `lengths`.
"""

# mypy: disable-error-code="no-any-return"
from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.estimators.layout import FLOAT64, Layout, float_type, layout_of
from fastpg.records import TOTAL_SLOT, Series
from fastpg.records.estimators import estimator, recurrence
from fastpg.runtime.arrays import Array, ArrayLike, Kind, Leading, as_array, like
from fastpg.runtime.memory import allocate
from fastpg.runtime.threads import threads_for

if TYPE_CHECKING:
    from fastpg.compiler.simd.lanes import Lanes
    from fastpg.kernels.sequences.step import Step


def _live_log_ratio(step: Step) -> Lanes:
    log_ratio = step.read(step.series.log_ratios)
    return log_ratio if step.live is None else step.where(step.live, log_ratio, 0)


@recurrence(slots=0)
def _total(step: Step) -> None:
    step.running_sum(_live_log_ratio(step), TOTAL_SLOT)


@estimator(_total, per_sequence=True)
def trajectory_log_weights(
    log_ratios: Leading[Kind],
    *,
    lengths: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Kind:
    """The log of each episode's product of ratios.

    Parameters
    ----------
    log_ratios : array
        Each action's log-probability under the target policy, minus that under the behaviour.
    lengths : array, optional
        The lengths of episodes that lie end to end in a flat `log_ratios`.
    mask : array of 0 and 1, optional
        Which steps count.
    axis : int
        The time axis of padded episodes.

    Returns
    -------
    array
        float64, shaped like `lengths`, or like `log_ratios` without the time axis.

    Examples
    --------
    >>> fastpg.trajectory_log_weights([1, 2, 4], lengths=[2, 1])
    array([3., 4.])
    """
    layout, series, bounds = _episodes(log_ratios, lengths, mask, axis)
    totals = layout.totals(_total, series, bounds=bounds)
    return like(log_ratios, layout.restored_per_sequence(totals) if bounds is None else totals)


@recurrence(slots=1, forward=True)
def _running_total(step: Step) -> None:
    step.write(step.running_sum(_live_log_ratio(step)), masked=-np.inf)


@estimator(_running_total)
def cumulative_log_weights(
    log_ratios: Leading[Kind],
    *,
    lengths: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
) -> Kind:
    """The log of the product of an episode's ratios through each step.

    Parameters
    ----------
    log_ratios : array
        Each action's log-probability under the target policy, minus that under the behaviour.
    lengths : array, optional
        The lengths of episodes that lie end to end in a flat `log_ratios`.
    mask : array of 0 and 1, optional
        Which steps count.
    axis : int
        The time axis of padded episodes.

    Returns
    -------
    array
        float64, shaped like `log_ratios`, and -inf where masked.
    """
    layout, series, bounds = _episodes(log_ratios, lengths, mask, axis)
    out = allocate(layout.stored_shape, FLOAT64)
    layout.sweep(_running_total, series._replace(outputs=(out,)), bounds=bounds)
    return like(log_ratios, layout.restored(out))


@recurrence(slots=1, forward=True)
def _decayed_total(step: Step) -> None:
    step.write(step.accumulate(step.read(step.series.log_ratios), step.gamma))


def decayed_sums(terms: Array, lengths: Array, decay: float) -> Array:
    """c_t = terms_t + decay c_{t-1}, within episodes that lie end to end."""
    layout, series, bounds = _episodes(terms, lengths, None, 0)
    out = allocate(layout.shape, FLOAT64)
    layout.sweep(_decayed_total, series._replace(gamma=decay, outputs=(out,)), bounds=bounds)
    return out


def mixture_log_weights(
    target_log_probs: Leading[Kind], behavior_log_probs: ArrayLike, counts: ArrayLike
) -> Kind:
    """Log weights of M samples against the mixture of the K policies that drew `counts` of them.

    Parameters
    ----------
    target_log_probs : array, shape (M,)
        Each sample's log-probability under the target policy.
    behavior_log_probs : array, shape (K, M)
        The same under each behaviour policy.
    counts : array, shape (K,)
        How many samples each behaviour policy drew.

    Returns
    -------
    array, shape (M,)
        float64, and -inf for a sample that the target cannot draw.
    """
    target = as_array("target_log_probs", target_log_probs)
    behavior = as_array("behavior_log_probs", behavior_log_probs)
    shares = as_array("counts", counts).astype(np.float64)
    if (target.ndim, shares.ndim) != (1, 1) or behavior.shape != shares.shape + target.shape:
        raise ValueError(
            "the shapes must be (M,), (K, M) and (K,), "
            f"not {target.shape}, {behavior.shape} and {shares.shape}"
        )
    if not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise ValueError("counts must be finite, none negative, and not all 0")
    with np.errstate(divide="ignore", invalid="ignore"):
        mixture = log_mixture(behavior, np.log(shares / shares.sum()))
        return like(target_log_probs, np.where(target == -np.inf, -np.inf, target - mixture))


def weight_shares(log_weights: Array) -> Array:
    """Each weight as a fraction of their sum."""
    shares: Array = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    return shares


def log_mixture(log_probs: Array, log_shares: Array) -> Array:
    """log sum_k exp(log_shares[k] + log_probs[k]), for each column."""
    rows = np.ascontiguousarray(log_probs, float_type(log_probs.dtype))
    out, threads = np.empty(rows.shape[1]), threads_for(1e-9 * rows.size)
    tasks = threads + (rows.size >> 25)
    kernel("importance.log_mixture")(tasks, threads, rows, log_shares, *rows.shape, out)
    return out


def effective_sample_size(log_weights: ArrayLike) -> float:
    """(sum w)^2 / sum w^2 over all the weights.

    Parameters
    ----------
    log_weights : array
        Of any shape, and finite or -inf.

    Returns
    -------
    float
        From 1 to the number of weights, or 0 if every weight is 0.

    Examples
    --------
    >>> fastpg.effective_sample_size([0, 0, -np.inf])
    2.0
    """
    return weight_summary(log_weights)[0]


def weight_summary(log_weights: ArrayLike) -> tuple[float, float]:
    """The effective sample size, and the largest weight's share of the total."""
    logs = np.asarray(as_array("log_weights", log_weights), np.float64)
    largest = logs.max(initial=-np.inf)
    if not largest < np.inf:
        raise ValueError(f"log weights must be finite or -inf, but one is {largest}")
    if largest == -np.inf:
        return 0.0, 0.0
    weights = np.exp(logs - largest)
    total = float(weights.sum())
    return total**2 / float(np.square(weights).sum()), 1 / total


def _episodes(
    log_ratios: ArrayLike, lengths: ArrayLike | None, mask: ArrayLike | None, axis: int
) -> tuple[Layout, Series, Array | None]:
    array = as_array("log_ratios", log_ratios)
    layout = layout_of("log_ratios", array, axis)
    series = Series(log_ratios=layout.numbers("log_ratios", array), mask=layout.flags("mask", mask))
    return layout, series, None if lengths is None else episode_bounds(lengths, array.shape)


def episode_bounds(lengths: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Where each episode starts in a flat array of this shape, and where the last one ends."""
    array = as_array("lengths", lengths)
    if array.ndim != 1 or len(shape) != 1:
        raise ValueError(f"lengths needs flat arrays, but the shapes are {array.shape} and {shape}")
    if not ((array >= 0) & (array <= shape[0]) & (array == np.floor(array))).all():
        raise ValueError(f"lengths must be whole numbers from 0 to the {shape[0]} steps given")
    bounds = np.append(0, np.cumsum(array, dtype=np.int64))
    if bounds[-1] != shape[0]:
        raise ValueError(f"lengths add up to {bounds[-1]}, but there are {shape[0]} steps")
    return bounds
