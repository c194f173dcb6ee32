"""Numba nopython kernels: arithmetic only, on memory that the caller owns."""
