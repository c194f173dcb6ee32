"""Kernels by name, from a disk cache of machine code.

Numba compiles a kernel once per machine. Later processes load the object file with llvmlite and
never import Numba, which takes several times longer than the rest of start-up. Each file is
self-contained, checksummed and renamed into place, so races and damage cost only a recompile.
"""

import contextlib
import fcntl
import functools
import glob
import hashlib
import importlib.util
import os
import shutil
import sys
import time
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import BinaryIO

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
_LONGEST_WAIT = 10  # seconds; the other process may have been stopped


@functools.cache
def kernel(name: str, *constants: Hashable) -> Kernel:
    """The function `name` in `fastpg.kernels`, or with `constants`, the one that it returns."""
    return Kernel(lambda arguments: machine.load(object_code(name, constants, arguments)))


def object_code(
    name: str,
    constants: tuple[Hashable, ...],
    arguments: tuple[object, ...],
    exports: machine.Exports = machine.ENTRY_ONLY,
) -> bytes:
    identity = hashlib.sha256(repr((constants, _type_of(arguments), exports)).encode()).hexdigest()
    path = cache_directory() / f"{name}-{identity[:24]}"
    if (code := read(path)) is None:
        with signals_deferred(), _alone_at(path):
            if (code := read(path)) is None:
                from fastpg.compiler.objects import compile_kernel

                write(path, code := compile_kernel(name, constants, arguments, exports))
    return code


def cache_directory() -> Path:
    """Where this build's kernels are kept."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "fastpg", build_digest())
    import platformdirs

    return platformdirs.user_cache_path("fastpg") / build_digest()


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
def build_digest() -> str:
    """Covers the sources, the CPU and the compilers' settings."""
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and not name.startswith(_SETTINGS_WITHOUT_EFFECT)
    )
    described = machine.target(), sys.version, source_digest(), settings
    return _digest(described, glob.glob(".numba_config.yaml"))


@functools.cache
def source_digest() -> str:
    """Covers the kernels' source and the compilers' releases, which other machines may share."""
    files = [*compiled_sources(), _version_file("numba"), _version_file("llvmlite")]
    return _digest((sys.version_info, np.__version__), files)


def _digest(described: object, files: list[str]) -> str:
    digest = hashlib.sha256(repr(described).encode())
    for name in files:
        with open(name, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()[:_DIGEST_LENGTH]


def _version_file(package: str) -> str:
    """Importing Numba, or even `importlib.metadata`, would slow every start."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise ImportError(f"fastpg needs {package}")
    return os.path.join(os.path.dirname(spec.origin), "_version.py")


def read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        for still_in_use in (path, cache_directory()):
            os.utime(still_in_use)
    checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return code if hashlib.sha256(code).digest() == checksum else None


def write(path: Path, code: bytes) -> None:
    # Without a writable cache, every process compiles for itself.
    with contextlib.suppress(OSError):
        _make_folder_for(path)
        with replacing(path, durable=False) as file:
            file.write(hashlib.sha256(code).digest() + code)


def keep_newest(folder: Path, pattern: str, count: int) -> None:
    with contextlib.suppress(OSError):  # another process may be at it too
        for unused in sorted(folder.glob(pattern), key=os.path.getmtime, reverse=True)[count:]:
            shutil.rmtree(unused) if unused.is_dir() else unused.unlink()


def _make_folder_for(path: Path) -> None:
    is_new_build = not cache_directory().exists()
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_new_build:
        keep_newest(cache_directory().parent, "[0-9a-f]" * _DIGEST_LENGTH, KEPT_BUILDS)


@contextlib.contextmanager
def _alone_at(path: Path) -> Iterator[None]:
    """Wait a while for any process that is compiling this kernel, since it is further on."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            _make_folder_for(lock := path.parent / "locks" / path.name)
            file, deadline = held.enter_context(open(lock, "wb")), time.monotonic() + _LONGEST_WAIT
            while not _try_to_lock(file) and time.monotonic() < deadline:
                time.sleep(0.01)
        yield


def _try_to_lock(file: BinaryIO) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
