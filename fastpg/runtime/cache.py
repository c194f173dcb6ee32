"""Kernels by name, from a disk cache of machine code.

Numba compiles a kernel once per machine. Later processes load the object file with llvmlite and
never import Numba, which takes several times longer than the rest of start-up. Each file is
self-contained, checksummed and renamed into place, so races and damage cost only a recompile.
"""

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

from fastpg.runtime import machine
from fastpg.runtime._launch import Kernel

_PACKAGE = Path(__file__).parent.parent
_COMPILED_SOURCES = ("layouts/*.py", "runtime/compiler.py", "simd/*.py", "kernels/**/*.py")
_CHECKSUM_SIZE = hashlib.sha256().digest_size


@functools.cache
def kernel(name: str, *constants: Any) -> Kernel:
    """The function `name` in `fastpg.kernels`, or with `constants`, the one that it returns."""

    def load(signature: bytes, arguments: tuple[object, ...]) -> int:
        identity = hashlib.sha256(repr((constants, signature)).encode()).hexdigest()[:24]
        path = cache_directory() / f"{name}-{identity}"
        code = _read(path)
        if code is None:
            from fastpg.runtime.compiler import compile_kernel

            code = compile_kernel(name, constants, arguments)
            _write(path, code)
        return machine.load(code)

    return Kernel(load)


def cache_directory() -> Path:
    """Where this version's kernels for this CPU are kept."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen, "fastpg", _build_digest())
    import platformdirs

    return platformdirs.user_cache_path("fastpg") / _build_digest()


@functools.cache
def _build_digest() -> str:
    digest = hashlib.sha256(repr(machine.target()).encode())
    for pattern in _COMPILED_SOURCES:
        for source in sorted(_PACKAGE.glob(pattern)):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
    return code if hashlib.sha256(code).digest() == checksum else None


def _write(path: Path, code: bytes) -> None:
    # Without a writable cache, every process compiles for itself.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            draft = Path(staging, path.name)
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
