"""Numba nopython kernels: arithmetic only, on memory that the caller owns.

The estimators, `act` and `sample` are here for users' own `@njit` code. They import Numba, so they
load on first use.
"""

from typing import Any

from fastpg.records.estimators import ESTIMATORS

_POLICY_FUNCTIONS = ("act", "sample")


def __getattr__(name: str) -> Any:
    if name in ESTIMATORS:
        from fastpg.kernels.hosted.numba_estimators import for_numba

        function = for_numba(ESTIMATORS[name])
    elif name in _POLICY_FUNCTIONS:
        from fastpg.kernels.hosted import numba_policies

        function = getattr(numba_policies, name)
    else:
        known = ", ".join((*ESTIMATORS, *_POLICY_FUNCTIONS))
        raise AttributeError(f"fastpg.kernels has no {name!r}; it has {known}")
    return globals().setdefault(name, function)
