"""The `rng` that simulators draw from: NumPy's `Generator` methods on one of our streams."""

import functools
import math
from collections.abc import Callable

import numpy as np

from fastpg.compiler.kinds import is_none
from fastpg.compiler.simd.decorators import by_types, inline, jit
from fastpg.compiler.simd.elementary import log
from fastpg.compiler.simd.values import Pointer
from fastpg.compiler.strict.generator import Generator, generator_method, generator_on
from fastpg.kernels.streams import box_muller, draw, uniform64
from fastpg.runtime.arrays import Array

__all__ = ["generator_on"]  # importing it from here is what gives a generator its methods

Stream = Pointer[int]
Size = int | tuple[int, ...] | None
Draws = float | Array  # one number if the size is None


@inline
def _random(stream: Stream) -> float:
    stream[0], bits = draw(stream[0])
    return uniform64(bits)


@inline
def _uniform(stream: Stream, low: float, high: float) -> float:
    return low + (high - low) * _random(stream)


@inline
def _normal(stream: Stream, loc: float, scale: float) -> float:
    return loc + scale * box_muller(1 - _random(stream), _random(stream))


@inline
def _exponential(stream: Stream, scale: float, _: float) -> float:
    return -log(1 - _random(stream)) * scale


@functools.partial(jit, forceinline=True)
def _is_negative(number: float) -> bool:
    """As NumPy judges a parameter: -0.0 is, and NaN is not."""
    return (math.copysign(1.0, number) < 0) & (number == number)


@functools.partial(jit, forceinline=True)
def _whole(bound: float) -> np.int64:
    if not -(2.0**63) <= bound <= 2.0**63:
        raise ValueError("integers needs bounds that fit in 64 bits")
    return np.int64(bound)


@jit
def _integer(stream: Stream, low: int, high: int) -> np.int64:
    if not (low < high and 0 < high - low <= 2**40):  # the difference can wrap around
        raise ValueError("integers needs low < high, at most 2**40 apart")
    return low + np.int64(_random(stream) * (high - low))


@jit
def _poisson(stream: Stream, lam: float, _: float) -> int | np.int64:
    if not 0 <= lam < 1e15:
        raise ValueError("lam must be finite and not negative")
    if lam < 10:  # count unit-rate arrivals
        count, survival, cutoff = 0, _random(stream), math.exp(-lam)
        while survival > cutoff:
            count, survival = count + 1, survival * _random(stream)
        return count
    # Transformed rejection (Hoermann, 1993).
    b = 0.931 + 2.53 * math.sqrt(lam)
    a, inflation = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
    while True:
        u, v = _random(stream) - 0.5, 1 - _random(stream)
        margin = 0.5 - abs(u)
        k = np.floor((2 * a / margin + b) * u + lam + 0.43)
        height = math.log(v * inflation / (a / margin**2 + b))
        if k >= 0 and height <= k * math.log(lam) - lam - math.lgamma(k + 1):
            return np.int64(k)


@jit
def _gamma(stream: Stream, shape: float, scale: float) -> float:
    """By Marsaglia and Tsang's method (2000)."""
    if _is_negative(shape) or _is_negative(scale) or not shape < math.inf:
        raise ValueError("shape must be finite, and neither it nor scale negative")
    boost = 1.0 if shape >= 1 else _random(stream) ** (1 / shape)
    d = shape + (shape < 1) - 1 / 3
    while True:
        x = _normal(stream, 0.0, 1.0)
        v = (1 + x / math.sqrt(9 * d)) ** 3
        if v > 0 and math.log(1 - _random(stream)) < x * x / 2 + d * (1 - v + math.log(v)):
            return d * v * boost * scale


def _one_or_many(sampler: Callable[..., object], dtype: type = np.float64) -> Callable[..., Draws]:
    """`sampler(stream, first, second)`, with a `size` that is None for one number, as in NumPy."""

    def one(stream: Stream, first: float, second: float, size: Size) -> object:
        return sampler(stream, first, second)

    def many(stream: Stream, first: float, second: float, size: int) -> object:
        out: Array = np.empty(size, dtype)
        for index in range(out.size):
            out.flat[index] = sampler(stream, first, second)
        return out

    return by_types(lambda *kinds: one if is_none(kinds[-1]) else many)


_uniforms, _normals, _exponentials, _gammas = map(
    _one_or_many, (_uniform, _normal, _exponential, _gamma)
)
_integers, _poissons = _one_or_many(_integer, np.int64), _one_or_many(_poisson, np.int64)


@generator_method
def random(rng: Generator, size: Size = None) -> Draws:
    return _uniforms(rng.stream, 0.0, 1.0, size)


@generator_method
def uniform(rng: Generator, low: float = 0.0, high: float = 1.0, size: Size = None) -> Draws:
    if not math.isfinite(high - low):
        raise OverflowError("uniform needs a finite range")
    if high < low:
        raise ValueError("uniform needs low <= high")
    return _uniforms(rng.stream, low, high, size)


@generator_method
def integers(
    rng: Generator, low: int, high: int | None = None, size: Size = None, endpoint: bool = False
) -> Draws:
    if high is None:
        return _integers(rng.stream, 0, _whole(low) + endpoint, size)
    return _integers(rng.stream, _whole(low), _whole(high) + endpoint, size)


@generator_method
def standard_normal(rng: Generator, size: Size = None) -> Draws:
    return _normals(rng.stream, 0.0, 1.0, size)


@generator_method
def normal(rng: Generator, loc: float = 0.0, scale: float = 1.0, size: Size = None) -> Draws:
    if _is_negative(scale):
        raise ValueError("scale must not be negative")
    return _normals(rng.stream, loc, scale, size)


@generator_method
def exponential(rng: Generator, scale: float = 1.0, size: Size = None) -> Draws:
    if _is_negative(scale):
        raise ValueError("scale must not be negative")
    return _exponentials(rng.stream, scale, 0.0, size)


@generator_method
def poisson(rng: Generator, lam: float = 1.0, size: Size = None) -> Draws:
    return _poissons(rng.stream, lam, 0.0, size)


@generator_method
def gamma(rng: Generator, shape: float, scale: float = 1.0, size: Size = None) -> Draws:
    return _gammas(rng.stream, shape, scale, size)
