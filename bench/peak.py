"""The arithmetic limit of one core: independent fused multiply-adds and nothing else."""

import functools
import timeit

import numba
import numpy as np

from fastpg.compiler.machine import has_avx512
from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import LANES, lane_numbers, lane_sum, multiply_add
from fastpg.compiler.simd.values import FLOAT32

CHAINS, ROUNDS = 12 if has_avx512() else 6, 10**7  # 12 registers' worth


@inline
def start():
    return tuple(lane_numbers().to(FLOAT32) + chain for chain in range(CHAINS))


@inline
def advance(chains, factor):
    return tuple(multiply_add(chain, factor, factor) for chain in chains)


@inline
def total(chains):
    return sum(map(lane_sum, chains))


@numba.njit
def spin(factor):
    chains = start()
    for _ in range(ROUNDS):
        chains = advance(chains, factor)
    return total(chains)


@functools.cache
def peak_flops():
    seconds = min(timeit.repeat(lambda: spin(np.float32(0.5)), number=1, repeat=5))
    return 2 * LANES * CHAINS * ROUNDS / seconds
