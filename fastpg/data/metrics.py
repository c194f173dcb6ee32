"""Metrics: numbers that a simulator leaves in its state after each step, beside the reward."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastpg.data.named import WORD
from fastpg.runtime.arrays import Array

MOST_METRICS = 32

type Metrics = Mapping[str, Array]
type Fields = Mapping[str, tuple[np.dtype[Any], int]]  # each one's dtype and byte offset


def metric_names(label: str, names: Iterable[str] | str) -> tuple[str, ...]:
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise ValueError(f"{label} must be a list of names, not {names!r}")
    if len(listed) > MOST_METRICS:
        raise ValueError(f"there can be at most {MOST_METRICS} {label}, not {len(listed)}")
    return tuple(dict.fromkeys(listed))


def consecutive(names: Sequence[str], first_word: int) -> Fields:
    """Fields of float64, one after another."""
    return {name: (np.dtype("f8"), WORD * at) for at, name in enumerate(names, first_word)}


def read_fields(fields: Fields, rows: Array) -> dict[str, Array]:
    """Each field of contiguous rows of words, as float64."""
    if not fields:
        return {}
    formats, offsets = zip(*fields.values(), strict=True)
    layout = {"names": list(fields), "formats": formats, "offsets": offsets}
    records = rows.view(np.dtype(layout | {"itemsize": WORD * rows.shape[1]}))  # type: ignore[call-overload]
    return {name: records[name][:, 0].astype(np.float64) for name in fields}


class TapedMetrics:
    """The rollout loop copies the word that holds each field, and knows nothing of its type."""

    def __init__(self, fields: Fields) -> None:
        self.names = tuple(fields)
        self.words = np.array([offset // WORD for _, offset in fields.values()], np.int64)
        self._taped = {
            name: (dtype, WORD * column + offset % WORD)
            for column, (name, (dtype, offset)) in enumerate(fields.items())
        }

    def read(self, taped: Array, shape: tuple[int, ...]) -> Metrics:
        return {name: each.reshape(shape) for name, each in read_fields(self._taped, taped).items()}
