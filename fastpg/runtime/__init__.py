"""Compiling, caching and launching kernels, and checking what goes into them."""
