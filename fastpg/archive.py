"""A tree of arrays and plain values as one `.npz` file, with no pickle.

The member `header` is UTF-8 JSON of the tree, in which {"array": name} stands for another member.
"""

import json
import math
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastpg.runtime.arrays import Array
from fastpg.runtime.state import State


def require_writable(path: str | os.PathLike[str]) -> None:
    """Fail now, rather than after the work that was to be saved."""
    if Path(path).is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    try:
        tempfile.TemporaryFile(dir=Path(path).resolve().parent).close()
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from None


def write_archive(path: str | os.PathLike[str], tree: State) -> None:
    """Whenever the process dies, `path` holds either its old contents or all of the new."""
    members: dict[str, Any] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"cannot save {value!r}")
        members[name := f"array{len(members)}"] = value
        return {"array": name}

    members["header"] = np.frombuffer(json.dumps(tree, default=encode).encode(), np.uint8)
    require_writable(path)
    target = Path(path).resolve()
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as staging:
        draft = Path(staging, target.name)
        with draft.open("wb") as file:
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def read_archive(path: str | os.PathLike[str], max_bytes: int) -> State:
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
