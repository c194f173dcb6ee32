"""The `rng` that simulators draw from: NumPy's `Generator` methods on one of our streams."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastpg.compiler.kinds import Kind, is_array, is_none, is_number
from fastpg.compiler.simd.decorators import by_types, inline, jit
from fastpg.compiler.simd.elementary import log
from fastpg.compiler.simd.values import Pointer
from fastpg.compiler.strict.generator import Generator, generator_method, generator_on
from fastpg.kernels.streams import box_muller, draw, uniform64
from fastpg.runtime.arrays import Array

__all__ = ["generator_on"]  # importing it from here is what gives a generator its methods

_FEW_TRIALS = 64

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


@jit
def _beta(stream: Stream, a: float, b: float) -> float:
    """From two gammas, as logarithms, since those of small shapes underflow."""
    if not (a > 0 and b > 0):
        raise ValueError("beta needs a > 0 and b > 0")
    first = math.log(_gamma(stream, a + 1, 1.0)) + math.log(1 - _random(stream)) / a
    second = math.log(_gamma(stream, b + 1, 1.0)) + math.log(1 - _random(stream)) / b
    return 1 / (1 + math.exp(second - first))


@jit
def _binomial(stream: Stream, n: int, p: float) -> int:
    """A success is a uniform below `p`. Many trials are halved by drawing their median."""
    if n < 0 or not 0 <= p <= 1:
        raise ValueError("binomial needs n >= 0 and 0 <= p <= 1")
    successes = 0
    while n > _FEW_TRIALS and 0 < p < 1:
        rank = (n + 1) // 2
        middle = _beta(stream, 1.0 * rank, n + 1.0 - rank)
        if middle < p:
            successes, n, p = successes + rank, n - rank, (p - middle) / (1 - middle)
        else:
            n, p = rank - 1, p / middle
    if not 0 < p < 1:
        return successes + n * (p >= 1)
    for _ in range(n):
        successes += _random(stream) < p
    return successes


@jit
def _lognormal(stream: Stream, mean: float, sigma: float) -> float:
    return math.exp(_normal(stream, mean, sigma))


@by_types
def _index(stream: Kind, count: Kind, p: Kind) -> Callable[..., Any]:
    def by_chances(stream: Stream, count: int, p: Array) -> int:
        total, mark, chosen = 0.0, _random(stream), 0
        for index in range(len(p)):
            if not p[index] >= 0:
                raise ValueError("choice needs probabilities that are not negative")
            chosen = index if p[index] > 0 and total <= mark else chosen
            total += p[index]
        if len(p) != count or abs(total - 1) > 1e-6:
            raise ValueError("choice needs a probability for each option, and they must sum to 1")
        return chosen

    return (lambda stream, count, p: _integer(stream, 0, count)) if is_none(p) else by_chances


@by_types
def _options(options: Kind) -> Callable[..., object]:
    """How many there are."""
    return (lambda options: _whole(options)) if is_number(options) else lambda options: len(options)


@by_types
def _picked(options: Kind, indices: Kind) -> Callable[..., object]:
    def several(options: Array, indices: Array) -> Array:
        return np.asarray(options)[indices]

    if is_number(options):
        return lambda options, indices: indices
    return several if is_array(indices) else lambda options, indices: options[indices]


@by_types
def _indices(stream: Kind, count: Kind, size: Kind, replace: Kind, p: Kind) -> Callable[..., Any]:
    def one(stream: Stream, count: int, size: None, replace: bool, p: Array | None) -> object:
        return _index(stream, count, p)

    def several(stream: Stream, count: int, size: int, replace: bool, p: Array | None) -> Array:
        out = np.empty(size, np.int64)
        for place in range(size if replace else min(size, 1)):
            out[place] = _index(stream, count, p)
        if not replace:
            left = _chances(count, p)
            if size > np.count_nonzero(left):
                raise ValueError("choice cannot take more than there are without replacement")
            for place in range(1, size):
                left[out[place - 1]] = 0
                out[place] = _index(stream, count, left / left.sum())
        return out

    return one if is_none(size) else several


@by_types
def _chances(count: Kind, p: Kind) -> Callable[..., Array]:
    return (lambda count, p: np.ones(count)) if is_none(p) else lambda count, p: np.asarray(p) * 1.0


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


_uniforms, _normals, _exponentials, _gammas, _betas, _lognormals = map(
    _one_or_many, (_uniform, _normal, _exponential, _gamma, _beta, _lognormal)
)
_integers, _poissons, _binomials = (
    _one_or_many(sampler, np.int64) for sampler in (_integer, _poisson, _binomial)
)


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


@generator_method
def beta(rng: Generator, a: float, b: float, size: Size = None) -> Draws:
    return _betas(rng.stream, a, b, size)


@generator_method
def binomial(rng: Generator, n: int, p: float, size: Size = None) -> Draws:
    return _binomials(rng.stream, _whole(n), p * 1.0, size)


@generator_method
def lognormal(rng: Generator, mean: float = 0.0, sigma: float = 1.0, size: Size = None) -> Draws:
    if _is_negative(sigma):
        raise ValueError("sigma must not be negative")
    return _lognormals(rng.stream, mean, sigma, size)


@generator_method
def choice(
    rng: Generator,
    a: int | Array,
    size: int | None = None,
    replace: bool = True,
    p: Array | None = None,
) -> object:
    return _picked(a, _indices(rng.stream, _options(a), size, replace, p))
