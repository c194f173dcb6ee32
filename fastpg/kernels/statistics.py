"""Sums over the rows of a matrix."""

from fastpg.compiler.simd.lanes import convert, first_lanes, load, minimum, multiply_add, store
from fastpg.compiler.simd.memory import cancelled
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.matrix import Product, Rows, Strided, multiply
from fastpg.records import SCAN_WIDTH, Task


def centred_sums(
    task: Task,
    matrix: Pointer[float],
    rows: int,
    columns: int,
    origin: Pointer[float],
    sums: Pointer[float],
) -> int:
    """Add each column's deviations from `origin` to sums[0], and their squares to sums[1]."""
    for start in range(0, rows, 256):
        for column in range(0, columns, SCAN_WIDTH):
            inside = first_lanes(columns - column, SCAN_WIDTH)
            centre = load(origin + column, inside)
            total, squares = load(sums + column, inside), load(sums + (columns + column), inside)
            for row in range(start, minimum(start + 256, rows)):
                deviation = convert(load(matrix + (row * columns + column), inside), sums) - centre
                total, squares = total + deviation, multiply_add(deviation, deviation, squares)
            store(sums + column, total, inside)
            store(sums + (columns + column), squares, inside)
    return 0


def cross_products(
    task: Task,
    left: Pointer[float],
    right: Pointer[float],
    rows: int,
    height: int,
    width: int,
    out: Pointer[float],
) -> int:
    """Add left.T @ right to `out`."""
    for start in range(0, rows, 128):
        if cancelled(task):
            break
        transposed = Strided(left + start * height, 1, height)
        block, depth = Rows(right + start * width, width), minimum(128, rows - start)
        multiply(Product(Rows(out, width), transposed, block, height, width, depth, True))
    return 0


def quadratic_terms(
    task: Task,
    matrix: Pointer[float],
    rows: int,
    columns: int,
    shift: Pointer[float],
    scale: Pointer[float],
    crossed: int,
    out: Pointer[float],
    out_stride: int,
) -> int:
    """Each row's standardised entries, then all their products in pairs or only their squares."""
    for row in range(rows):
        terms = out + row * out_stride
        for column in range(columns):
            terms[column] = (matrix[row * columns + column] - shift[column]) * scale[column]
        at = columns
        for first in range(columns):
            count = columns - first if crossed else 1
            inside = first_lanes(count, SCAN_WIDTH)
            store(terms + at, load(terms + first, inside) * terms[first], inside)
            at += count
    return 0
