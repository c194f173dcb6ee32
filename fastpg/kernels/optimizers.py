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


@jit
def adam_step(
    params: Pointer[float],
    gradient: Pointer[float],
    moments: Moments,
    size: int,
    rate: float,
    scale: float,
) -> None:
    """Step each parameter in its unit, for `scale` times the gradient. Clear the gradient."""
    decay = moments.second_decay
    # The bias corrections are kept as running averages of 1, which needs no powers.
    first_weight = moments.weights[0] = FIRST_DECAY * moments.weights[0] + (1 - FIRST_DECAY)
    second_weight = moments.weights[1] = decay * moments.weights[1] + (1 - decay)
    for at in range(0, size, LANES):
        inside = first_lanes(size - at)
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
    adam_step(params, gradient, moments, size, rate, 1.0)
    return 0
