"""The functions of fastpg.h: as a table for this process, or as a library that needs no Python."""

import functools
import importlib.resources
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import get_type_hints

import numpy as np

from fastpg.compiler.cache import kernel
from fastpg.envs._native import ABI_VERSION, api_capsule
from fastpg.records import HOSTED_ESTIMATORS, Acting, HostSeries
from fastpg.records.estimators import ESTIMATORS, FLAG_ARRAYS
from fastpg.runtime.arrays import Array


def get_include() -> str:
    """The folder of `fastpg.h` and of `fastpg_c.pxd`."""
    return str(importlib.resources.files("fastpg.include"))


def _functions() -> dict[str, tuple[str, tuple[Hashable, ...], tuple[object]]]:
    """In the header's order: each one's kernel, its constants, and an example of its argument."""
    double, single, byte, word = (np.zeros(0, dtype) for dtype in "dfBq")
    series = _example(HostSeries, double, **dict.fromkeys(FLAG_ARRAYS, byte))
    acting = _example(Acting, single, data=word, masks=byte, stream=word)
    return {
        **{
            name: ("hosted.estimators.for_c", (ESTIMATORS[name],), (series,))
            for name in HOSTED_ESTIMATORS
        },
        "open_policy": ("hosted.policies.open_policy", (), (word,)),
        "act": ("hosted.policies.act", (), (acting,)),
    }


def _example(record: Callable[..., object], usual_array: Array, **other_arrays: Array) -> object:
    """A record whose fields have the types of the header's struct."""
    numbers = {int: 0, float: 0.0}
    fields = {name: numbers.get(kind, usual_array) for name, kind in get_type_hints(record).items()}
    return record(**fields | other_arrays)


@functools.cache
def table(abi_version: int = 1) -> Array:
    """A `fastpg_api`, which is alike in every version. Hand a ctypes host its `.ctypes.data`."""
    functions = _functions().values()
    addresses = [
        kernel(name, *constants).address(*example) for name, constants, example in functions
    ]
    return np.array([abi_version, *addresses])


def capsule(abi_version: int) -> object:
    """What `fastpg_import` calls."""
    if not 1 <= abi_version <= ABI_VERSION:
        raise ImportError(f"built for fastpg's ABI {abi_version}, but this is {ABI_VERSION}")
    return api_capsule(table(abi_version).ctypes.data)


def write_library(directory: str | os.PathLike[str]) -> tuple[Path, Path]:
    """Write `libfastpg.a` and `fastpg.h`, for this CPU or the one that NUMBA_CPU_NAME names."""
    from fastpg.compiler.objects import compile_kernel

    Path(directory).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as staging:
        objects = [Path(staging, f"{function}.o") for function in _functions()]
        for path, (function, recipe) in zip(objects, _functions().items(), strict=True):
            path.write_bytes(compile_kernel(*recipe, symbol=f"fastpg_{function}"))
        subprocess.run(["ar", "rcs", Path(staging, "libfastpg.a"), *objects], check=True)
        library = shutil.copy(Path(staging, "libfastpg.a"), directory)
    return Path(library), Path(shutil.copy(Path(get_include(), "fastpg.h"), directory))
