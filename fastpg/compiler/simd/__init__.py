"""Explicit SIMD for Numba: vectors of lanes, raw pointers, and functions expanded in place.

Kernels keep their loops and branches in Numba (`@jit`) and their straight-line arithmetic in
`@inline` functions. One `@inline` body serves scalars and vectors of either precision.
"""
