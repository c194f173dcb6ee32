"""Global arrays that Numba would point into, where it copies the others into the machine code."""

import hashlib
from collections.abc import Iterable

import llvmlite.binding as llvm

from fastpg.runtime.arrays import Array

_LARGEST_COPIED = 10**6  # bytes

_tables: dict[str, Array] = {}  # machine code points to them, and is never unloaded


def is_table(array: Array) -> bool:
    return array.nbytes > _LARGEST_COPIED or not array.flags.forc


def frozen(array: Array) -> tuple[str, Array]:
    """A private copy, and the symbol by which code finds an equal array in any process."""
    copy = array.copy(order="A")
    digest = hashlib.sha256(repr((copy.dtype, copy.shape, copy.strides)).encode())
    digest.update(copy.tobytes(order="A"))
    symbol = f"fastpg_table_{digest.hexdigest()}"
    table = _tables.setdefault(symbol, copy)
    llvm.add_symbol(symbol, table.ctypes.data)
    return symbol, table


def named(symbols: Iterable[str]) -> list[Array]:
    """The frozen arrays for which any of these symbols stand."""
    return [_tables[symbol] for symbol in symbols if symbol in _tables]
