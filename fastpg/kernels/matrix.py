"""The matrix product and the transposition that every network is built from.

Each entry of a product is summed in one order whatever tile it falls in, so a sample's result
does not depend on its neighbours or on the size of its batch.
"""

from collections.abc import Callable
from typing import NamedTuple

from fastpg.compiler import machine
from fastpg.compiler.simd.decorators import inline, jit, spliced
from fastpg.compiler.simd.lanes import (
    LANES,
    Lanes,
    broadcast,
    convert,
    first_lanes,
    load,
    minimum,
    multiply_add,
    store,
)
from fastpg.compiler.simd.values import BOOL, Pointer, branch, coerce, shuffle

# In bytes. A wide tile's four rows of sums take half of the vector registers.
_NARROW, _WIDE = (64, 256) if machine.has_avx512() else (32, 64)
# Where each term is on a cache line of its own, many would evict one another. The last part also
# takes what is left over.
_TERMS_PER_PART = 64

_Pointers = tuple[Pointer[float], ...]
_Vectors = tuple[Lanes, ...]


class Rows(NamedTuple):
    """A matrix whose rows are contiguous."""

    data: Pointer[float]
    stride: int


class Strided(NamedTuple):
    """A matrix with any strides, such as a transposed one."""

    data: Pointer[float]
    row_stride: int
    column_stride: int


class Product(NamedTuple):
    """out = left @ right, added to `out` if `accumulate`. `depth` is the axis that is summed."""

    out: Rows
    left: Strided
    right: Rows
    rows: int
    columns: int
    depth: int
    accumulate: bool


def _tile(height: int, size: int, *, ragged: bool) -> Callable[[Product, int, int], None]:
    """A function that computes `height` rows by `size` bytes in registers.

    A `ragged` tile may reach past the last column.
    """

    @inline
    def begin(
        product: Product, row: int, column: int
    ) -> tuple[_Pointers, _Pointers, Lanes, _Vectors]:
        width = size // product.out.data.itemsize
        # Rows past the end repeat the last one, which spares a tile for every remainder.
        rows = [minimum(row + offset, product.rows - 1) for offset in range(height)]
        targets = tuple(product.out.data + (row * product.out.stride + column) for row in rows)
        lefts = tuple(product.left.data + row * product.left.row_stride for row in rows)
        inside = first_lanes(product.columns - column if ragged else width, width)
        sums = branch(
            coerce(product.accumulate, BOOL),
            lambda: tuple(load(target, inside) for target in targets),
            lambda: tuple(broadcast(0, target, width) for target in targets),
        )
        return targets, lefts, inside, sums

    @inline
    def add_term(
        sums: _Vectors, lefts: _Pointers, offset: int, right: Pointer[float], inside: Lanes
    ) -> _Vectors:
        lanes = load(right, inside)
        pairs = zip(lefts, sums, strict=True)
        return tuple(multiply_add(left[offset], lanes, total) for left, total in pairs)

    @inline
    def finish(targets: _Pointers, sums: _Vectors, inside: Lanes) -> None:
        for out, total in zip(targets, sums, strict=True):
            store(out, total, inside)

    def tile(product: Product, row: int, column: int) -> None:
        targets, lefts, inside, sums = begin(product, row, column)
        for k in range(product.depth):
            right = product.right.data + (k * product.right.stride + column)
            sums = add_term(sums, lefts, k * product.left.column_stride, right, inside)
        finish(targets, sums, inside)

    return jit(tile, forceinline=True)


_wide_tile = _tile(4, _WIDE, ragged=False)
_flat_tile = _tile(2, _WIDE, ragged=False)
_narrow_tile = _tile(8, _NARROW, ragged=True)


@inline
def _elements_in(size: int, like: Pointer[float]) -> int:
    return size >> (like.itemsize.bit_length() - 1)


@jit
def multiply(product: Product) -> None:
    out, left, right, rows, columns, depth, accumulate = product
    parts = max(depth // _TERMS_PER_PART, 1) if left.column_stride > 1 else 1
    for part in range(parts):
        first = part * _TERMS_PER_PART
        terms = _TERMS_PER_PART if part < parts - 1 else depth - first
        lefts = Strided(left.data + first * left.column_stride, left.row_stride, left.column_stride)
        rights = Rows(right.data + first * right.stride, right.stride)
        _by_tiles(Product(out, lefts, rights, rows, columns, terms, accumulate or part > 0))


@spliced
def _by_tiles(product: Product) -> None:
    column = 0
    while column + _elements_in(_WIDE, product.out.data) <= product.columns:
        for row in range(0, product.rows, 4):
            if product.rows - row > 2:
                _wide_tile(product, row, column)
            else:
                _flat_tile(product, row, column)
        column += _elements_in(_WIDE, product.out.data)
    while column < product.columns:
        for row in range(0, product.rows, 8):
            _narrow_tile(product, row, column)
        column += _elements_in(_NARROW, product.out.data)


@inline
def _transposed_square(
    source: Pointer[float], stride: int, rows: int, columns: int, like: Pointer[float]
) -> _Vectors:
    inside = first_lanes(columns)
    square = [
        convert(load(source + minimum(rows - 1, row) * stride, inside), like)
        for row in range(LANES)
    ]
    half = LANES // 2
    low = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
    high = [pick + half for pick in low]
    for _ in range(LANES.bit_length() - 1):  # log2(n) perfect shuffles transpose n vectors
        pairs = zip(square[:half], square[half:], strict=True)
        square = [shuffle(a, b, picks) for a, b in pairs for picks in (low, high)]
    return tuple(square)


@inline
def _store_rows(out: Pointer[float], stride: int, square: _Vectors, start: int, stop: int) -> None:
    for row in range(start, stop):
        store(out + row * stride, square[row])


@jit
def transpose(
    out: Pointer[float],
    out_stride: int,
    source: Pointer[float],
    stride: int,
    rows: int,
    columns: int,
) -> None:
    """out[column][row] = source[row][column].

    `out` needs room for whole squares of LANES; what lies beyond the matrix there is finite
    if the matrix is.
    """
    if rows == 1:
        for column in range(columns):
            store(out + column * out_stride, source[column])
        return
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            corner = source + (row * stride + column)
            square = _transposed_square(corner, stride, rows - row, columns - column, out)
            target = out + (column * out_stride + row)
            _store_rows(target, out_stride, square, 0, 4)
            if columns - column > 4:
                _store_rows(target, out_stride, square, 4, LANES)
