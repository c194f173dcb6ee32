"""Compiles users' functions strictly: so that they mean what they mean in Python, or raise.

Left alone, Numba reads past the end of an array, turns NaN into an integer, and loses exceptions at
a C boundary. `copies` recompiles each function, `lowering` adds the `guards` to it, and `faults`
carries what it raises back to Python.
"""
