"""Kernels by name, from a disk cache of machine code.

Numba compiles a kernel once per machine. Later processes load the object file with llvmlite and
never import Numba, which takes several times longer than the rest of start-up. Each file is
self-contained, checksummed and renamed into place, so races and damage cost only a recompile.
"""

import contextlib
import functools
import glob
import hashlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Hashable
from pathlib import Path

import numpy as np

from fastpg.compiler import machine
from fastpg.runtime._launch import Kernel
from fastpg.runtime.files import replacing
from fastpg.runtime.signals import signals_deferred

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_COMPILED_FOLDERS = ("compiler", "kernels", "records", "policies/distributions")
# Several virtual environments, or CPU types on a shared disk, each need a folder of their own.
KEPT_BUILDS = 6

_SETTINGS_WITHOUT_EFFECT = ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER")
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_DIGEST_LENGTH = 16


@functools.cache
def kernel(name: str, *constants: Hashable) -> Kernel:
    """The function `name` in `fastpg.kernels`, or with `constants`, the one that it returns."""

    def load(arguments: tuple[object, ...]) -> int:
        identity = hashlib.sha256(repr((constants, _type_of(arguments))).encode()).hexdigest()
        path = cache_directory() / f"{name}-{identity[:24]}"
        code = _read(path)
        if code is None:
            with signals_deferred():
                from fastpg.compiler.objects import compile_kernel

                code = compile_kernel(name, constants, arguments)
                _write(path, code)
        return machine.load(code)

    return Kernel(load)


def cache_directory() -> Path:
    """Where this build's kernels are kept."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "fastpg", _build_digest())
    import platformdirs

    return platformdirs.user_cache_path("fastpg") / _build_digest()


def compiled_sources() -> list[str]:
    """The files that kernels are made from."""
    sources = []
    for top in _COMPILED_FOLDERS:
        for folder, inner, names in os.walk(f"{_PACKAGE}/{top}"):
            inner[:] = [name for name in inner if name != "__pycache__"]
            sources += [f"{folder}/{name}" for name in names if name.endswith(".py")]
    return sorted(sources)


def _type_of(argument: object) -> object:
    """All that compiled code knows of an argument."""
    if isinstance(argument, tuple):
        return type(argument), [_type_of(field) for field in argument]
    if isinstance(argument, np.ndarray):
        return argument.dtype.str
    return None if argument is None else float if isinstance(argument, float) else int


@functools.cache
def _build_digest() -> str:
    """Covers the kernels' source, the CPU, the compilers and their settings."""
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and not name.startswith(_SETTINGS_WITHOUT_EFFECT)
    )
    digest = hashlib.sha256(
        repr((machine.target(), sys.version, np.__version__, settings)).encode()
    )
    files = [*compiled_sources(), _version_file("numba"), _version_file("llvmlite")]
    for name in files + glob.glob(".numba_config.yaml"):
        with open(name, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _version_file(package: str) -> str:
    """Importing Numba, or even `importlib.metadata`, would slow every start."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ImportError(f"fastpg needs {package}")
    return os.path.join(os.path.dirname(spec.origin), "_version.py")


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path.parent)  # marks the build as still in use
    checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write(path: Path, code: bytes) -> None:
    # Without a writable cache, every process compiles for itself.
    with contextlib.suppress(OSError):
        is_new_build = not path.parent.exists()
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        if is_new_build:
            _remove_unused_builds(path.parent.parent)


def _remove_unused_builds(root: Path) -> None:
    builds = sorted(root.glob("[0-9a-f]" * _DIGEST_LENGTH), key=os.path.getmtime, reverse=True)
    for build in builds[KEPT_BUILDS:]:
        shutil.rmtree(build, ignore_errors=True)
