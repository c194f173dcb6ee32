"""Sums over the rows of a matrix."""

from fastpg.compiler.simd.lanes import (
    convert,
    first_lanes,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
)
from fastpg.compiler.simd.memory import cancelled
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.matrix import Product, Rows, Strided, multiply
from fastpg.records import DOUBLE_LANES, Task


def absorb(
    task: Task,
    matrix: Pointer[float],
    rows: int,
    columns: int,
    count: int,
    moments: Pointer[float],
) -> int:
    """Bring the columns' means, variances, minima and maxima over `count` rows up to date."""
    for start in range(0, rows, 256):
        stop = minimum(start + 256, rows)
        for column in range(0, columns, DOUBLE_LANES):
            inside, at = first_lanes(columns - column, DOUBLE_LANES), moments + column
            mean, variance = load(at, inside), load(at + columns, inside)
            lowest, highest = load(at + 2 * columns, inside), load(at + 3 * columns, inside)
            if count + start == 0:  # deviations from a real row are exactly 0 if nothing varies
                mean = lowest = highest = convert(load(matrix + column, inside), moments)
            total, squares = 0 * mean, (count + start) * variance
            for row in range(start, stop):
                entry = convert(load(matrix + (row * columns + column), inside), moments)
                lowest, highest, deviation = (
                    minimum(entry, lowest),
                    maximum(entry, highest),
                    entry - mean,
                )
                total, squares = total + deviation, multiply_add(deviation, deviation, squares)
            shift = total / (count + stop)
            store(at, mean + shift, inside)
            store(at + columns, maximum(squares / (count + stop) - shift * shift, 0), inside)
            store(at + 2 * columns, lowest, inside)
            store(at + 3 * columns, highest, inside)
    return 0


def rescale_layer(
    task: Task,
    layer: Pointer[float],
    inputs: int,
    width: int,
    shift: Pointer[float],
    scale: Pointer[float],
    to_standard: int,
    out: Pointer[float],
) -> int:
    """Convert a layer between raw inputs and (raw - shift) * scale. `out` may be `layer`."""
    for column in range(0, width, DOUBLE_LANES):
        inside = first_lanes(width - column, DOUBLE_LANES)
        bias = load(layer + (inputs * width + column), inside)
        for row in range(inputs):
            weights = load(layer + (row * width + column), inside)
            factor = 1 / scale[row] if to_standard else scale[row]
            bias += weights * (shift[row] if to_standard else -shift[row] * scale[row])
            store(out + (row * width + column), convert(weights * factor, out), inside)
        store(out + (inputs * width + column), convert(bias, out), inside)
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
            inside = first_lanes(count, DOUBLE_LANES)
            store(terms + at, load(terms + first, inside) * terms[first], inside)
            at += count
    return 0
