"""A tree of arrays and plain values as one `.npz` file, with no pickle.

The member `header` is UTF-8 JSON of the tree, in which {"array": name} stands for another member.
"""

import array
import json
import math
from typing import Any

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.files import PathLike, replacing
from fastpg.runtime.state import State


def write_archive(path: PathLike, tree: State) -> None:
    """Whenever the process dies, `path` holds either its old contents or all of the new."""
    members = _members_of(tree)
    with replacing(path) as file:
        np.savez(file, **members)


def require_savable(tree: State) -> None:
    """Fail now, rather than after the work that was to be saved."""
    _members_of(tree)


def _members_of(tree: State) -> dict[str, Any]:
    members: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, array.array):
            value = np.array(value)
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:  # which would be pickled
            raise TypeError(f"cannot save {value!r}")
        members[name := f"array{len(members)}"] = value
        return {"array": name}

    members["header"] = np.frombuffer(json.dumps(tree, default=encode).encode(), np.uint8)
    return members


def require_format(tree: State, name: str, newest: int, described: str) -> None:
    """Raise unless the tree is of this format, in a version that this release knows."""
    if tree.get("format") != name:
        raise ValueError(f"it is not {described}")
    if tree["version"] > newest:
        raise ValueError(f"its format, {tree['version']}, needs a newer fastpg")


def read_archive(path: PathLike, max_bytes: int) -> State:
    import zipfile  # slow to import, and few runs load

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > max_bytes:
            raise ValueError(f"it unpacks to {size:,} bytes, and max_bytes is {max_bytes:,}")
        unread = set(archive.namelist())

        def read(name: str) -> Array:
            unread.remove(f"{name}.npy")  # a member that was read twice would evade the limit
            with archive.open(f"{name}.npy") as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if (
                    math.prod(shape) * max(dtype.itemsize, 1)
                    > archive.getinfo(member.name).file_size
                ):
                    raise ValueError(f"{name} claims more data than it holds")
                member.seek(0)
                return np.asarray(np.lib.format.read_array(member, allow_pickle=False))

        def decode(node: State) -> Any:
            return read(node["array"]) if node.keys() == {"array"} else node

        return dict(json.loads(read("header").tobytes(), object_hook=decode))
