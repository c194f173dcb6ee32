"""Numba nopython kernels: arithmetic only, on memory that the caller owns.

The names below are for users' own `@njit` code. They import Numba, so they load on first use.
"""

import importlib
from typing import Any

from fastpg.layouts import HOSTED_ESTIMATORS

_FOR_NUMBA = (*HOSTED_ESTIMATORS, "act", "sample")


def __getattr__(name: str) -> Any:
    if name not in _FOR_NUMBA:
        raise AttributeError(f"fastpg.kernels has no {name!r}; it has {', '.join(_FOR_NUMBA)}")
    return getattr(importlib.import_module("fastpg.kernels.hosted.for_numba"), name)
