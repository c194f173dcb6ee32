"""Turning kernels into machine code. All use of the insides of Numba and llvmlite is in here."""
