"""Named columns that grow at the end."""

from collections.abc import Mapping

import numpy as np

from fastpg.runtime.arrays import Array

_BLANKS = {"b": True, "f": np.nan, "i": -1}  # a blank mask allows every action


class Table:
    """Rows that are written without some column have a blank there."""

    def __init__(self, columns: Mapping[str, Array] | None = None) -> None:
        self._columns: dict[str, Array] = {}
        self._length = self._room = 0
        if columns:
            if len({len(column) for column in columns.values()}) > 1:
                raise ValueError("the columns of a table differ in length")
            self.append(columns)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, name: str) -> Array:
        """A view, which lasts until the table grows."""
        return self._columns[name][: self._length]

    def append(self, rows: Mapping[str, Array]) -> None:
        start = self._length
        self.grow_to(start + len(next(iter(rows.values()))))
        self.put(slice(start, self._length), rows)

    def grow_to(self, length: int) -> None:
        if length > self._room:
            self._room = max(length, 2 * self._room)
            for name, old in self._columns.items():
                self._columns[name] = self._blank_like(old)
                self._columns[name][: len(old)] = old
        self._length = max(length, self._length)

    def put(self, places: Array | slice, rows: Mapping[str, Array]) -> None:
        if rows.keys() != self._columns.keys():
            for name in [name for name in rows if name not in self._columns]:
                self._columns[name] = self._blank_like(rows[name])
            for name in self._columns.keys() - rows.keys():
                self._columns[name][places] = _BLANKS[self._columns[name].dtype.kind]
        for name, values in rows.items():
            self._columns[name][places] = values

    def take(self, places: Array) -> dict[str, Array]:
        """Copies of these rows."""
        return {name: column.take(places, axis=0) for name, column in self._columns.items()}

    def keep(self, places: Array) -> None:
        """Drop all the other rows."""
        kept, self._length = self.take(places), len(places)
        self.put(slice(self._length), kept)

    def copied(self) -> dict[str, Array]:
        return self.take(np.arange(self._length))

    def _blank_like(self, column: Array) -> Array:
        return np.full((self._room, *column.shape[1:]), _BLANKS[column.dtype.kind], column.dtype)
