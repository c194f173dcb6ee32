"""The record that a simulator is given as `rng`, where Python would pass NumPy's `Generator`.

Its methods are arithmetic, so they are in `fastpg.kernels.simulators.generator`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from numba import types
from numba.extending import overload_method

from fastpg.compiler.kinds import Kind, record_class
from fastpg.compiler.simd.decorators import OPTIONS
from fastpg.compiler.simd.values import Pointer


class Generator(NamedTuple):
    stream: Pointer[int]


def is_generator(kind: Kind) -> bool:
    return record_class(kind) is Generator


def generator_method(function: Callable[..., object]) -> None:
    """Let compiled code call `function(rng, ...)` as a method of `rng`."""

    @functools.wraps(function)
    def choose(rng: Kind, *arguments: Kind, **keywords: Kind) -> Callable[..., object] | None:
        return function if is_generator(rng) else None

    options = OPTIONS | {"forceinline": True}
    overload_method(types.BaseNamedTuple, function.__name__, jit_options=options)(choose)
