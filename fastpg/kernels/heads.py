"""Handing a distribution's functions to Numba. They were defined without importing it."""

import functools
from collections.abc import Callable
from typing import Any

# Numba must know every operation in `ops` before it starts on a function that uses one.
import fastpg.kernels.streams  # noqa: F401
from fastpg.compiler.simd.decorators import inline

_inline_once = functools.cache(inline)


def kernel_function(owner: object, name: str) -> Callable[..., Any]:
    """The function `name` of a distribution, with the `ops.helper`s that it calls made known."""
    function: Callable[..., Any] = getattr(owner, name)
    for mentioned in map(function.__globals__.get, function.__code__.co_names):
        if callable(mentioned) and getattr(mentioned, "is_kernel_helper", False):
            _inline_once(mentioned)
    return function
