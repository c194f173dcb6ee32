"""From other libraries' records of episode boundaries to the estimators' keywords."""

from typing import Any

import numpy as np

from fastpg.estimators.layout import layout_of, result_type
from fastpg.runtime.arrays import Array, as_array, like


def from_episode_starts(episode_starts: Any, next_start: Any, *, axis: int = 0) -> Any:
    """Flags on the step that ended an episode, from flags on the step that starts the next.

    `episode_starts` is CleanRL's `dones` and Stable-Baselines3's `episode_starts`. `next_start`
    is the flag after the last step: CleanRL's `next_done`. Such flags do not tell a time limit
    from a termination.
    """
    starts = _flags("episode_starts", episode_starts)
    after = _flags("next_start", next_start)
    return like(episode_starts, _shifted("episode_starts", starts, "next_start", after, axis))


def next_step_autoreset(
    values: Any,
    terminated: Any,
    truncated: Any,
    *,
    last_value: Any,
    ended_before: Any,
    axis: int = 0,
) -> dict[str, Any]:
    """Estimator keywords for Gymnasium's default autoreset mode, and for EnvPool.

    There, the step after an episode's end is a filler that acts in the final state. It is masked,
    and its value is the ended episode's bootstrap. `ended_before` is `terminated | truncated` of
    the previous rollout's last step, or False after a reset. Use `["mask"]` in your loss too.
    """
    keywords = _keywords(values, terminated, truncated, last_value, axis)
    ended = keywords["terminated"] | keywords["truncated"]
    before = _flags("ended_before", ended_before)
    keywords["mask"] = ~_shifted("terminated", ended, "ended_before", before, axis, later=True)
    return {name: like(values, array) for name, array in keywords.items()} | {"axis": axis}


def same_step_autoreset(
    values: Any,
    terminated: Any,
    truncated: Any,
    *,
    last_value: Any,
    final_values: Any,
    axis: int = 0,
) -> dict[str, Any]:
    """Estimator keywords for Gymnasium's same-step mode, and for resets that you make yourself.

    `final_values` is shaped like `values` and is read only where a step was truncated. There it
    holds the value of `info["final_obs"]`, or of the observation from before your reset.
    """
    keywords = _keywords(values, terminated, truncated, last_value, axis)
    final = _shaped_like(
        keywords["next_values"], "final_values", as_array("final_values", final_values)
    )
    np.copyto(keywords["next_values"], final, "unsafe", where=keywords["truncated"])
    return {name: like(values, array) for name, array in keywords.items()} | {"axis": axis}


def _keywords(
    values: Any, terminated: Any, truncated: Any, last_value: Any, axis: int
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


def _flags(name: str, value: Any) -> Array:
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
