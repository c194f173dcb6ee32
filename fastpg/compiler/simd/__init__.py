"""Explicit SIMD for Numba: arithmetic on several numbers, the lanes of a vector, at once.

Kernels keep their loops and branches in Numba (`@jit`) and their straight-line arithmetic in
`@inline` functions. One `@inline` body serves scalars and vectors of either precision.

In annotations, a scalar is an `int`, a `float` or a `bool`, a vector is `Lanes`, and memory is a
`Pointer`. docs/compiler.md has an example.
"""
