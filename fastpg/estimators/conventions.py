"""From other libraries' records of episode boundaries to the estimators' keywords."""

# mypy: disable-error-code="no-any-return"
from typing import Any

import numpy as np

from fastpg.estimators.layout import layout_of, result_type
from fastpg.runtime.arrays import Array, ArrayLike, Kind, Leading, as_array, like


def from_episode_starts(
    episode_starts: Leading[Kind], next_start: ArrayLike | float, *, axis: int = 0
) -> Kind:
    """Flags on the step that ended an episode, from flags on the step that starts the next.

    Such flags do not tell a time limit from a termination.

    Parameters
    ----------
    episode_starts : array of 0 and 1
        CleanRL's `dones`, or Stable-Baselines3's `episode_starts`.
    next_start : bool or array
        The flag after the last step, shaped without the time axis: CleanRL's `next_done`.
    axis : int
        The time axis.

    Returns
    -------
    array
        Booleans, of the shape and kind of `episode_starts`.

    Examples
    --------
    >>> fastpg.from_episode_starts([1, 0, 1], False)
    array([False,  True, False])
    """
    starts = _flags("episode_starts", episode_starts)
    after = _flags("next_start", next_start)
    return like(episode_starts, _shifted("episode_starts", starts, "next_start", after, axis))


def next_step_autoreset(
    values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    last_value: ArrayLike | float,
    ended_before: ArrayLike | float,
    axis: int = 0,
) -> dict[str, Any]:
    """Estimator keywords for Gymnasium's default autoreset mode, and for EnvPool.

    There, the step after an episode's end is a filler that acts in the final state. It is masked,
    and its value is the ended episode's bootstrap. Use `["mask"]` in your loss too.

    Parameters
    ----------
    values : array
        The value of each step's observation.
    terminated, truncated : array of 0 and 1
        The flags that each step returned, shaped like `values`.
    last_value : float or array
        The value of the observation after the last step, shaped without the time axis.
    ended_before : bool or array
        `terminated | truncated` of the previous rollout's last step, or False after a reset.
    axis : int
        The time axis.

    Returns
    -------
    dict
        `terminated`, `truncated`, `next_values`, `mask` and `axis`, for an estimator's `**`.
    """
    keywords = _keywords(values, terminated, truncated, last_value, axis)
    ended = keywords["terminated"] | keywords["truncated"]
    before = _flags("ended_before", ended_before)
    keywords["mask"] = ~_shifted("terminated", ended, "ended_before", before, axis, later=True)
    return {name: like(values, array) for name, array in keywords.items()} | {"axis": axis}


def same_step_autoreset(
    values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    last_value: ArrayLike | float,
    final_values: ArrayLike,
    axis: int = 0,
) -> dict[str, Any]:
    """Estimator keywords for Gymnasium's same-step mode, and for resets that you make yourself.

    Parameters
    ----------
    values : array
        The value of each step's observation.
    terminated, truncated : array of 0 and 1
        The flags that each step returned, shaped like `values`.
    last_value : float or array
        The value of the observation after the last step, shaped without the time axis.
    final_values : array
        Shaped like `values`, and read only where a step was truncated. There it holds the value
        of `info["final_obs"]`, or of the observation from before your reset.
    axis : int
        The time axis.

    Returns
    -------
    dict
        `terminated`, `truncated`, `next_values` and `axis`, for an estimator's `**`.
    """
    keywords = _keywords(values, terminated, truncated, last_value, axis)
    final = _shaped_like(
        keywords["next_values"], "final_values", as_array("final_values", final_values)
    )
    np.copyto(keywords["next_values"], final, "unsafe", where=keywords["truncated"])
    return {name: like(values, array) for name, array in keywords.items()} | {"axis": axis}


def _keywords(
    values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    last_value: ArrayLike | float,
    axis: int,
) -> dict[str, Array]:
    array, last = as_array("values", values), as_array("last_value", last_value)
    real = array.astype(result_type(array), copy=False)
    return {
        "terminated": _shaped_like(array, "terminated", _flags("terminated", terminated)),
        "truncated": _shaped_like(array, "truncated", _flags("truncated", truncated)),
        "next_values": _shifted("values", real, "last_value", last, axis),
    }


def _shaped_like(values: Array, name: str, array: Array) -> Array:
    layout_of("values", values, 0).stored(name, array)
    return array


def _flags(name: str, value: ArrayLike | float) -> Array:
    array = as_array(name, value)
    flags: Array = array != 0
    if array.dtype != np.bool_ and np.count_nonzero(flags) != np.count_nonzero(array == 1):
        raise ValueError(f"{name} must hold only 0 and 1")
    return flags


def _shifted(
    name: str, array: Array, edge_name: str, edge: Array, axis: int, *, later: bool = False
) -> Array:
    """`array` moved one step earlier or `later` in time, with `edge` filling the gap."""
    layout_of(name, array, axis).per_sequence(edge_name, edge)
    result = np.empty_like(array)
    direction = slice(None, None, -1 if later else 1)
    source, target = (np.moveaxis(each, axis, 0)[direction] for each in (array, result))
    target[:-1], target[-1:] = source[1:], edge
    return result
