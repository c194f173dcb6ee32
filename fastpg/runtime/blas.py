"""NumPy's linear algebra without BLAS threads.

They would make the bits depend on the number of cores, and they spin for a while after each call,
on the cores that our own threads need.
"""

import functools
import math
import sys
import threading
from collections.abc import Callable
from typing import Any, cast

import numpy as np

# Numbers, below which BLAS keeps to one thread by itself.
_LARGE_VECTOR, _LARGE_MATRIX = 8192, 1024
_LIMITING = threading.RLock()  # the limit is the whole process's, so threads take turns with it


@functools.cache
def _libraries(has_scipy: bool) -> Any:
    """Those that are loaded now. SciPy brings a BLAS of its own, so they are sought again then."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def on_one_thread[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def limited(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with _LIMITING, _libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
            return function(*arguments, **keywords)

    return limited


def unthreaded[Function: Callable[..., object]](function: Function) -> Function:
    """Like `on_one_thread`, but free where no matrix or vector among the arguments is large."""
    limited = on_one_thread(function)

    def call(*arguments: Any, **keywords: Any) -> object:
        return (limited if any(map(_is_large, arguments)) else function)(*arguments, **keywords)

    return cast(Function, call)


def _is_large(operand: object) -> bool:
    shape = operand.shape[-2:] if isinstance(operand, np.ndarray) else ()
    return math.prod(shape) >= (_LARGE_MATRIX if len(shape) == 2 else _LARGE_VECTOR)


eigh = unthreaded(np.linalg.eigh)
eigvals = unthreaded(np.linalg.eigvals)
inv = unthreaded(np.linalg.inv)
lstsq = unthreaded(np.linalg.lstsq)
qr = unthreaded(np.linalg.qr)
solve = unthreaded(np.linalg.solve)
