"""Branch-free elementary functions, which vectorise where the C library's would not.

They give the same bits in a vector as on a scalar. `tests/test_elementary.py` bounds their errors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, overload

from fastpg.compiler.simd.decorators import elementwise, inline
from fastpg.compiler.simd.lanes import Lanes, clip, multiply_add, where
from fastpg.compiler.simd.values import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    ElementType,
    Operand,
    as_value,
    intrinsic,
)


class _Format(NamedTuple):
    """A floating-point format, and how many terms of each series its precision needs."""

    integer: ElementType  # of the same size
    mantissa_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    sin_terms: int


_FORMATS = {FLOAT32: _Format(INT32, 23, 127, 8, 5, 5), FLOAT64: _Format(INT64, 52, 1023, 14, 11, 9)}

# Each constant is split into short pieces, so that an integer multiple of a piece is exact.
_LN2 = (0.693145751953125, 1.4286068203094173e-06)
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)

# tanh(x) = x P(x^2) / Q(x^2): a minimax fit on [0, 8.5], with a relative error of 1.3e-8.
_TANH_LIMIT = 8.5
_TANH_P = (1.0, 0.13415859763210772, 0.003537078908380621, 2.129939017026e-05, 1.43330321747e-08)
_TANH_Q = (1.0, 0.4674918601194435, 0.026034492448869004, 3.353772962717e-04, 8.17189148834e-07)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    if len(coefficients) > 8:  # two chains of half the latency
        even, odd = (_polynomial(x * x, coefficients[start::2]) for start in (0, 1))
        return multiply_add(odd, x, even)
    total = as_value(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _reduce(x: Lanes, period: Sequence[float]) -> tuple[Lanes, Lanes]:
    """The integer k nearest to x / period, and x - k period."""
    form = _FORMATS[x.element]
    shifter = 1.5 * 2**form.mantissa_bits  # adding it leaves k in the lowest bits
    shifted = multiply_add(x, 1 / sum(period), shifter)
    for piece in period:
        x = multiply_add(shifted - shifter, -piece, x)
    bits_of_shifter = (2 * (form.bias + form.mantissa_bits) + 1) << (form.mantissa_bits - 1)
    return shifted.reinterpreted(form.integer) - bits_of_shifter, x


@elementwise
def sqrt(x: Lanes) -> Lanes:
    return intrinsic("sqrt", x)


@elementwise
def floor(x: Lanes) -> Lanes:
    return intrinsic("floor", x)


@elementwise
def exp(x: Lanes) -> Lanes:
    """Results near or below the smallest normal number become 0."""
    form = _FORMATS[x.element]
    lowest, highest = (2 - form.bias) * math.log(2), (form.bias + 1.25) * math.log(2)
    power, rest = _reduce(clip(x, lowest, highest), _LN2)
    # Scaling by 2^(k-1) and doubling the series keeps the exponent in range up to overflow.
    doubled = _polynomial(rest, [2 / math.factorial(n) for n in range(form.exp_terms)])
    scale = ((power + form.bias - 1) << form.mantissa_bits).reinterpreted(x.element)
    return where(x < lowest, 0, doubled * scale)


@elementwise
def log(x: Lanes) -> Lanes:
    """For positive normal numbers. NaN and infinity give NaN."""
    form = _FORMATS[x.element]
    one = form.bias << form.mantissa_bits
    root_half = one - int((2 - math.sqrt(2)) * 2**form.mantissa_bits)
    bits = x.reinterpreted(form.integer)
    power = ((bits + (one - root_half)) >> form.mantissa_bits) - form.bias
    near_one = (bits - (power << form.mantissa_bits)).reinterpreted(x.element)
    ratio = (near_one - 1) / (near_one + 1)
    series = _polynomial(ratio * ratio, [2 / (2 * n + 1) for n in range(form.log_terms)])
    octaves = multiply_add(power.to(INT32).to(x.element), math.log(2), x - x)
    return multiply_add(ratio, series, octaves)


@elementwise
def tanh(x: Lanes) -> Lanes:
    if x.element == FLOAT64:
        return 1 - 2 / (exp(2 * x) + 1)
    x = clip(x, -_TANH_LIMIT, _TANH_LIMIT)
    square = x * x
    return x * _polynomial(square, _TANH_P) / _polynomial(square, _TANH_Q)


@overload
def sin_cos(x: float) -> tuple[float, float]: ...
@overload
def sin_cos(x: Lanes) -> tuple[Lanes, Lanes]: ...
@inline
def sin_cos(x: Operand) -> tuple[Operand, Operand]:
    """Accurate to an ulp or two for |x| up to 1e6 in float64, and a few turns in float32."""
    x = as_value(x)
    terms = range(_FORMATS[x.element].sin_terms)
    quadrant, rest = _reduce(x, _HALF_PI)
    square = rest * rest
    sine = rest * _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])
    odd = (quadrant & 1) != 0
    sine, cosine = where(odd, cosine, sine), where(odd, -sine, cosine)
    opposite = (quadrant & 2) != 0
    return where(opposite, -sine, sine), where(opposite, -cosine, cosine)
