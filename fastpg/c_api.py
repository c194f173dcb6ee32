"""The functions of fastpg.h: as a table for this process, or as a library that needs no Python."""

import functools
import importlib.resources
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import get_type_hints

import numpy as np

from fastpg.compiler import machine
from fastpg.compiler.cache import object_code
from fastpg.envs._native import ABI_VERSION, api_capsule
from fastpg.records import HOSTED_ESTIMATORS, Acting, HostSeries
from fastpg.records.estimators import ESTIMATORS, FLAG_ARRAYS
from fastpg.runtime.arrays import Array

# An estimator's time axis, or None where that is a parameter, and whether it takes float32.
_VARIANTS = {"": (0, 0), "_f64": (None, 0), "_f32": (None, 1)}


def get_include() -> str:
    """The folder of `fastpg.h` and of `fastpg_c.pxd`."""
    return str(importlib.resources.files("fastpg.include"))


def _objects() -> Iterator[tuple[machine.Exports, bytes]]:
    """The compiled functions, in the header's order."""
    double, single, byte, word = (np.zeros(0, dtype) for dtype in "dfBq")
    series = _example(HostSeries, double, **dict.fromkeys(FLAG_ARRAYS, byte))
    acting = _example(Acting, single, data=word, masks=byte, stream=word)
    exports: machine.Exports
    for name in HOSTED_ESTIMATORS:
        exports = {f"fastpg_{name}{suffix}": last for suffix, last in _VARIANTS.items()}
        row = ESTIMATORS[name]
        yield exports, object_code("hosted.c_estimators.estimate", (row,), (series, 0, 0), exports)
    for name, example in (("open_policy", word), ("act", acting)):
        exports = {f"fastpg_{name}": ()}
        yield exports, object_code(f"hosted.policies.{name}", (), (example,), exports)


def _example(record: Callable[..., object], usual_array: Array, **other_arrays: Array) -> object:
    """A record whose fields have the types of the header's struct."""
    numbers = {int: 0, float: 0.0}
    fields = {name: numbers.get(kind, usual_array) for name, kind in get_type_hints(record).items()}
    return record(**fields | other_arrays)


@functools.cache
def table(abi_version: int = 1) -> Array:
    """A `fastpg_api` of this version. Hand a ctypes host its `.ctypes.data`."""
    linked = [list(machine.link(code, exports).values()) for exports, code in _objects()]
    variants = [address for each in linked for address in each[1:]] if abi_version > 1 else []
    return np.array([abi_version, *(each[0] for each in linked), *variants])


def capsule(abi_version: int) -> object:
    """What `fastpg_import` calls."""
    if not 1 <= abi_version <= ABI_VERSION:
        raise ImportError(f"built for fastpg's ABI {abi_version}, but this is {ABI_VERSION}")
    return api_capsule(table(abi_version).ctypes.data)


def write_library(directory: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Write `libfastpg.a` and `fastpg.h`, for this CPU or the one that NUMBA_CPU_NAME names."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as staging:
        objects = []
        for exports, code in _objects():
            objects.append(Path(staging, f"{min(exports)}.o"))
            objects[-1].write_bytes(code)
        subprocess.run(["ar", "rcs", Path(staging, "libfastpg.a"), *objects], check=True)
        library = shutil.copy(Path(staging, "libfastpg.a"), directory)
    return Path(library), Path(shutil.copy(Path(get_include(), "fastpg.h"), directory))
