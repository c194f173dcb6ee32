"""Transposed copies, on the stack, of LANES steps of LANES sequences whose time is contiguous."""

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import LANES, first_lanes, minimum, prefetch, store
from fastpg.compiler.simd.memory import CACHE_LINE, stack_array
from fastpg.compiler.simd.values import INT32, Address, Pointer, as_address
from fastpg.kernels.matrix import store_rows, transposed_square
from fastpg.records import Series

_PER_STEP = set(Series._fields) - {"last_value", "counts", "closed_up", "totals"}


def _inputs(series: Series) -> dict[str, Pointer]:
    fields = series._asdict().items()
    return {
        name: array for name, array in fields if name in _PER_STEP and isinstance(array, Address)
    }


def _square_for(array: Pointer) -> Pointer:
    # Bytes are widened, since whole 32-bit lanes shuffle fastest.
    return stack_array(LANES * LANES, INT32 if array.itemsize < 4 else as_address(array).element)


@inline
def squares_for(series: Series) -> Series:
    inputs = {name: _square_for(array) for name, array in _inputs(series).items()}
    outputs = tuple(map(_square_for, series.outputs))
    return Series._make((series._asdict() | inputs | {"outputs": outputs}).values())


@inline
def fetch(
    squares: Series, series: Series, corner: int, stride: int, rows: int, count: int, ahead: int
) -> None:
    """Also starts fetching what lies `ahead`: the hardware cannot follow so many rows."""
    for name, array in _inputs(series).items():
        square = getattr(squares, name)
        transposed = transposed_square(array + corner, stride, rows, count, square)
        store_rows(square, LANES, transposed, 0, LANES)
    for array in (*_inputs(series).values(), *series.outputs):
        for row in range(LANES):
            for line in range(0, LANES, CACHE_LINE // array.itemsize):
                prefetch(array + (corner + minimum(rows - 1, row) * stride + 2 * ahead + line), 2)


@inline
def put_back(
    squares: Series, series: Series, corner: int, stride: int, rows: int, count: int
) -> None:
    for square, out in zip(squares.outputs, series.outputs, strict=True):
        for row, lanes in enumerate(transposed_square(square, LANES, LANES, LANES, out)):
            store(out + (corner + minimum(rows - 1, row) * stride), lanes, first_lanes(count))
