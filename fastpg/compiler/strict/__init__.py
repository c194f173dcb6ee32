"""Compiles users' functions so that they mean what they mean in Python, or raise.

This takes Numba's private insides, which the rest of the support for users' functions leaves alone.
"""
