"""From a log's rows, in any order, to episodes that lie end to end."""

import numpy as np

from fastpg.runtime.arrays import Array, ArrayLike, as_any_array


def episode_order(
    episode_ids: ArrayLike, times: ArrayLike | None, live: Array
) -> tuple[Array, Array]:
    """The live rows' numbers by episode and then by time, and each episode's length.

    Without `times`, an episode's rows are taken in the order given.
    """
    if live.ndim != 1:
        raise ValueError(f"episode_ids needs flat arrays, but rewards has shape {live.shape}")
    rows = np.flatnonzero(live)
    ids = _column("episode_ids", episode_ids, live)
    episodes = _ranks("episode_ids", ids)
    if times is None:
        return rows[np.argsort(episodes, kind="stable")], np.bincount(episodes)

    moments = _column("times", times, live)
    if moments.dtype.kind in "SUT" or any(isinstance(first, str) for first in moments[:1]):
        raise ValueError("times must be numbers or timestamps; as text, '10' comes before '9'")
    keys = episodes * len(rows) + _ranks("times", moments)
    order = np.argsort(keys)
    if len(repeats := order[1:][np.diff(keys[order]) == 0]):
        raise ValueError(
            f"episode {ids[repeats[0]]} has two rows at time {moments[repeats[0]]}, "
            "so their order is unknown"
        )
    return rows[order], np.bincount(episodes)


def _column(name: str, value: ArrayLike, live: Array) -> Array:
    column = as_any_array(name, value)
    if column.dtype.kind in "SU" and isinstance(value, list | tuple):
        column = np.array(value, object)  # or NumPy would merge 1 with "1"
    if column.shape != live.shape:
        raise ValueError(f"{name} has shape {column.shape}, but rewards has {live.shape}")
    kept: Array = column[live]
    return kept


def _ranks(name: str, column: Array) -> Array:
    try:
        if not (
            (column != column) | (column.dtype == object and np.equal(column, np.array(None)))
        ).any():
            return np.unique(column, return_inverse=True)[1]
    except TypeError:
        raise ValueError(f"{name} has missing entries, or mixes kinds of value") from None
    raise ValueError(f"{name} has missing entries")
