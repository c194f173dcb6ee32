"""Forward, backward and tangent passes of a network over one block of samples.

Each layer's inputs end with a row of ones, so a bias and its gradient need no code of their own.
A tangent pass finds how the outputs change as the parameters move in one direction.
"""

import functools
import operator

from fastpg.compiler.simd.decorators import inline, jit, spliced
from fastpg.compiler.simd.elementary import sqrt, tanh
from fastpg.compiler.simd.lanes import (
    LANES,
    Lanes,
    clip,
    first_lanes,
    lane_total,
    load,
    maximum,
    multiply_add,
    store,
    where,
)
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.matrix import Product, Rows, Strided, multiply, transpose
from fastpg.kernels.workspace import padded
from fastpg.records import BLOCK, SMOOTH, TANH, Network, Workspace

# With no more samples than this, lanes are better spent on units than on samples.
FEW_SAMPLES = 8
# And with no more units than this, a layer's gradient is better summed along the lanes.
FEW_UNITS = 4


@spliced
def _through_activation(
    activation: int, rates: Pointer[float], activated: Pointer[float], units: int, columns: int
) -> None:
    """Multiply by the activation's slope."""
    for unit in range(units):
        for at in range(unit * BLOCK, unit * BLOCK + columns, LANES):
            rate, level = load(rates + at), load(activated + at)
            if activation == TANH:
                store(rates + at, rate * multiply_add(-level, level, 1))
            elif activation == SMOOTH:
                square = (level + 0.5) * (level + 0.5)
                store(rates + at, rate * square / (square + 0.25))
            else:
                store(rates + at, where(level > 0, rate, 0))


@spliced
def _look_up(
    out: Pointer[float], table: Pointer[float], states: Pointer[float], columns: int, units: int
) -> None:
    for sample in range(columns):
        entry = table + int(states[sample]) * units
        for unit in range(units):
            out[unit * BLOCK + sample] = entry[unit]


@jit
def _activate(activation: int, first: Pointer[float], stride: int, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(0, columns, LANES):
            units = first + (row * stride + column)
            if activation == TANH:
                store(units, tanh(load(units)))
            elif activation == SMOOTH:  # a ReLU with a rounded corner, which can form products
                level = load(units)
                store(units, 0.5 * (level + sqrt(multiply_add(level, level, 1)) - 1))
            else:
                store(units, maximum(load(units), 0))


@inline
def _block_row(row: Pointer[float], count: int) -> tuple[Lanes, ...]:
    return tuple(load(row + at, first_lanes(count - at)) for at in range(0, BLOCK, LANES))


@inline
def _dot(left: tuple[Lanes, ...], right: tuple[Lanes, ...]) -> float:
    return lane_total(functools.reduce(operator.add, map(operator.mul, left, right, strict=True)))


@spliced
def _add_dot_products(
    out: Pointer[float],
    inputs: Pointer[float],
    fan_in: int,
    delta: Pointer[float],
    fan_out: int,
    count: int,
) -> None:
    for unit in range(fan_out):
        slopes = _block_row(delta + unit * BLOCK, count)
        for row in range(fan_in):
            out[row * fan_out + unit] += _dot(_block_row(inputs + row * BLOCK, count), slopes)


def forward(
    network: Network, work: Workspace, observations: Pointer[float], count: int, keep: int
) -> int:
    """Fill `work.outputs`. Only with `keep` may `backward` follow."""
    columns = padded(count)
    transpose(work.inputs, BLOCK, observations, network.inputs, count, network.inputs)
    for column in range(0, columns, LANES):
        for feature in range(network.inputs):
            row = work.inputs + (feature * BLOCK + column)
            scaled = (load(row) - network.shift[feature]) * network.scale[feature]
            store(row, clip(scaled, -network.limit, network.limit))
        store(work.inputs + (network.inputs * BLOCK + column), 1)

    by_sample = not keep and count <= FEW_SAMPLES and network.layers > 1 and not network.table
    inputs, weights, hidden = work.inputs, network.params, work.hidden
    sample_stride, unit_stride = 1, BLOCK
    for layer in range(network.layers):
        fan_in, fan_out = network.shapes[2 * layer], network.shapes[2 * layer + 1]
        is_last = layer == network.layers - 1
        out = work.outputs if is_last and not by_sample else hidden
        stride = padded(fan_out + 1) if by_sample else BLOCK
        rows, width = (count, fan_out) if by_sample else (fan_out, columns)

        if layer == 0 and network.table:
            _look_up(out, weights, inputs, columns, fan_out)
        else:
            if by_sample:
                left, right = Strided(inputs, sample_stride, unit_stride), Rows(weights, fan_out)
            else:
                left, right = Strided(weights, 1, fan_out), Rows(inputs, BLOCK)
            multiply(Product(Rows(out, stride), left, right, rows, width, fan_in, False))

        if is_last:
            if by_sample:
                transpose(work.outputs, BLOCK, out, stride, count, fan_out)
            break
        _activate(network.activation, out, stride, rows, width)
        if by_sample:
            sample_stride, unit_stride = stride, 1
            for sample in range(count):
                out[sample * stride + fan_out] = 1
        else:
            for column in range(0, BLOCK, LANES):
                store(out + (fan_out * BLOCK + column), 1)
        inputs, weights, hidden = out, weights + fan_in * fan_out, out + (fan_out + 1) * BLOCK
    return 0


def backward(network: Network, work: Workspace, count: int, gradient: Pointer[float]) -> int:
    """Add to `gradient` what `work.delta` implies for the parameters, summed over the block."""
    columns = padded(count)
    delta, spare, offset, inputs = work.delta, work.spare, network.size, work.hidden
    for layer in range(1, network.layers):
        inputs += network.shapes[2 * layer] * BLOCK

    for layer in range(network.layers - 1, -1, -1):
        fan_in, fan_out = network.shapes[2 * layer], network.shapes[2 * layer + 1]
        inputs = inputs + -fan_in * BLOCK if layer else work.inputs
        offset -= fan_in * fan_out
        if layer == 0 and network.table:
            for sample in range(count):
                entry = gradient + int(inputs[sample]) * fan_out
                for unit in range(fan_out):
                    entry[unit] += delta[unit * BLOCK + sample]
            break

        if fan_out <= FEW_UNITS:
            _add_dot_products(gradient + offset, inputs, fan_in, delta, fan_out, count)
        else:
            stride = padded(fan_out + 1)  # rows a power of two apart would share cache sets
            transpose(work.transposed, stride, delta, BLOCK, fan_out, count)
            left, right = Strided(inputs, BLOCK, 1), Rows(work.transposed, stride)
            sums = Rows(gradient + offset, fan_out)
            multiply(Product(sums, left, right, fan_in, fan_out, count, True))
        if layer:
            left, right = Strided(network.params + offset, fan_out, 1), Rows(delta, BLOCK)
            multiply(Product(Rows(spare, BLOCK), left, right, fan_in - 1, columns, fan_out, False))
            _through_activation(network.activation, spare, inputs, fan_in - 1, columns)
            delta, spare = spare, delta
    return 0


def tangent(network: Network, work: Workspace, count: int, direction: Pointer[float]) -> int:
    """Set `work.delta` to the rate at which the outputs change as the parameters move that way."""
    columns, inputs, hidden, offset = padded(count), work.inputs, work.hidden, 0
    out, previous = (work.delta, work.spare) if network.layers % 2 else (work.spare, work.delta)
    for layer in range(network.layers):
        fan_in, fan_out = network.shapes[2 * layer], network.shapes[2 * layer + 1]
        if layer == 0 and network.table:
            _look_up(out, direction, inputs, columns, fan_out)
        else:
            left, right = Strided(direction + offset, 1, fan_out), Rows(inputs, BLOCK)
            multiply(Product(Rows(out, BLOCK), left, right, fan_out, columns, fan_in, False))
        if layer:
            left, right = Strided(network.params + offset, 1, fan_out), Rows(previous, BLOCK)
            multiply(Product(Rows(out, BLOCK), left, right, fan_out, columns, fan_in - 1, True))
        if layer < network.layers - 1:
            _through_activation(network.activation, out, hidden, fan_out, columns)
        inputs, hidden, offset = hidden, hidden + (fan_out + 1) * BLOCK, offset + fan_in * fan_out
        out, previous = previous, out
    return 0
