"""Random streams: SplitMix64, whose state is one word and whose steps vectorise.

Every episode has streams of its own, so no result depends on which thread or lane ran it.
"""

import math
from typing import overload

from fastpg.compiler.simd.decorators import elementwise, inline
from fastpg.compiler.simd.elementary import log, sin_cos, sqrt
from fastpg.compiler.simd.lanes import Lanes
from fastpg.compiler.simd.values import FLOAT32, FLOAT64, INT32, Operand, as_value

INCREMENT = 0x9E3779B97F4A7C15 - 2**64


@elementwise
def scramble(state: Lanes) -> Lanes:
    state = (state ^ (state >> 30)) * (0xBF58476D1CE4E5B9 - 2**64)
    state = (state ^ (state >> 27)) * (0x94D049BB133111EB - 2**64)
    return state ^ (state >> 31)


@elementwise
def stream_for(key: Lanes, number: Lanes) -> Lanes:
    """The initial state of the stream with this number under this key."""
    return scramble(number.to(key.element) * INCREMENT + key)


@inline
def draw[Word: (int, Lanes)](state: Word) -> tuple[Word, Word]:
    """The next state, and 64 random bits."""
    state = state + INCREMENT
    return state, scramble(state)


@inline
def uniform32(bits: Lanes) -> Lanes:
    """A float32 in [0, 1), from the top 24 bits."""
    return (bits >> 40).to(INT32).to(FLOAT32) * 2.0**-24


@overload
def uniform64(bits: int) -> float: ...
@overload
def uniform64(bits: Lanes) -> Lanes: ...
@inline
def uniform64(bits: Operand) -> Operand:
    return (as_value(bits) >> 11).to(FLOAT64) * 2.0**-53


@inline
def normal32(bits: Lanes) -> Lanes:
    """A float32 standard normal from one draw. Its tails reach 6.6 standard deviations."""
    radial = ((bits & (2**31 - 1)).to(INT32).to(FLOAT32) + 0.5) * 2.0**-31
    return box_muller(radial, uniform32(bits))


@elementwise
def box_muller(radial: Lanes, angular: Lanes) -> Lanes:
    """A standard normal from uniforms in (0, 1] and [0, 1)."""
    return sqrt(abs(2 * log(radial))) * sin_cos(2 * math.pi * angular)[1]
