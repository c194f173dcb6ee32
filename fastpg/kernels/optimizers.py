"""Adam (Kingma and Ba, 2015), going uphill."""

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.elementary import sqrt
from fastpg.compiler.simd.lanes import LANES, first_lanes, load, store
from fastpg.compiler.simd.memory import copy
from fastpg.compiler.simd.values import Pointer
from fastpg.records import Moments, Task

FIRST_DECAY = 0.9


@inline
def take_over(moments: Moments, size: int) -> None:
    copy(moments.first, moments.old[0], size)
    copy(moments.second, moments.old[1], size)


@inline
def count_step(moments: Moments) -> None:
    """The bias corrections are kept as running averages of 1, which needs no powers."""
    for index, decay in enumerate((FIRST_DECAY, moments.second_decay)):
        moments.weights[index] = decay * moments.weights[index] + (1 - decay)


@jit
def adam_step(
    params: Pointer[float],
    gradient: Pointer[float],
    moments: Moments,
    start: int,
    stop: int,
    rate: float,
    scale: float,
) -> None:
    """Step these parameters in their units, for `scale` times the gradient, which is cleared."""
    decay, first_weight, second_weight = (
        moments.second_decay,
        moments.weights[0],
        moments.weights[1],
    )
    for at in range(start, stop, LANES):
        inside = first_lanes(stop - at)
        unit = load(moments.units + at, inside)
        slope = load(gradient + at, inside) * unit * scale
        first = FIRST_DECAY * load(moments.first + at, inside) + (1 - FIRST_DECAY) * slope
        second = decay * load(moments.second + at, inside) + (1 - decay) * slope * slope
        step = (
            first * (rate / first_weight) / (sqrt(second * (1 / second_weight)) + moments.epsilon)
        )
        store(params + at, load(params + at, inside) + unit * step, inside)
        store(moments.first + at, first, inside)
        store(moments.second + at, second, inside)
        store(gradient + at, 0, inside)


def adam(
    task: Task,
    params: Pointer[float],
    gradient: Pointer[float],
    moments: Moments,
    size: int,
    rate: float,
) -> int:
    take_over(moments, size)
    count_step(moments)
    adam_step(params, gradient, moments, 0, size, rate, 1.0)
    return 0
