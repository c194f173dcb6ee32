"""The `rng` that simulators draw from: NumPy's `Generator` methods on one of our streams."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.extending import overload_method

from fastpg.kernels.streams import box_muller, draw, uniform64
from fastpg.simd.inlining import OPTIONS, inline
from fastpg.simd.values import Pointer


class Generator(NamedTuple):
    stream: Pointer


@inline
def _random(rng: Any) -> Any:
    rng.stream[0], bits = draw(rng.stream[0])
    return uniform64(bits)


@inline
def _standard_normal(rng: Any) -> Any:
    return box_muller(1 - _random(rng), _random(rng))


def _method(function: Callable[..., Any]) -> None:
    def choose(rng: Any, *arguments: Any, **keywords: Any) -> Any:
        return function if rng.instance_class is Generator else None

    choose.__wrapped__ = function  # type: ignore[attr-defined]
    options = OPTIONS | {"forceinline": True}
    overload_method(types.BaseNamedTuple, function.__name__, jit_options=options)(choose)


@_method
def random(rng: Any) -> Any:
    return _random(rng)


@_method
def uniform(rng: Any, low: float = 0.0, high: float = 1.0) -> Any:
    return low + (high - low) * _random(rng)


@_method
def standard_normal(rng: Any) -> Any:
    return _standard_normal(rng)


@_method
def normal(rng: Any, loc: float = 0.0, scale: float = 1.0) -> Any:
    return loc + scale * _standard_normal(rng)
