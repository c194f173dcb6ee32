"""The vector operations that distributions are written with, as in `ops.load(...)`.

They need Numba, so each is imported only when it is first looked up, which happens while a kernel
is compiled. Name them inside functions, and in annotations that are not evaluated.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastpg.compiler.simd.elementary import *  # noqa: F403
    from fastpg.compiler.simd.lanes import *  # noqa: F403
    from fastpg.compiler.simd.values import Pointer as Pointer
    from fastpg.kernels.streams import *  # noqa: F403

_SOURCES = ("compiler.simd.lanes", "compiler.simd.elementary", "kernels.streams")


def helper[Function: Callable[..., object]](function: Function) -> Function:
    """Let kernel functions in the same file call this one. It is expanded in place.

    It may compute and touch memory, but may not loop or branch on values: use `ops.where`.
    """
    vars(function)["is_kernel_helper"] = True
    return function


if not TYPE_CHECKING:  # which would take any misspelt name for one of these

    def __getattr__(name):
        if not name.startswith("_"):  # tools probe every module for names such as __path__
            for source in _SOURCES:
                if hasattr(module := importlib.import_module(f"fastpg.{source}"), name):
                    return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"fastpg.kernels.ops has no {name!r}")
