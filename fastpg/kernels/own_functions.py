"""Calling users' functions from kernels, with the mistakes that would pass silently refused."""

import types
from typing import Any

import numba
from numba.core.errors import TypingError
from numba.extending import is_jitted

from fastpg.simd.inlining import by_types, jit


def with_checked_indices(function: Any, done: dict[Any, Any] | None = None) -> Any:
    """A compiled copy that checks its indices, as do its copies of the jitted helpers it names."""
    done, source = {} if done is None else done, getattr(function, "py_func", function)
    if source not in done:
        names = dict(source.__globals__)
        cells = tuple(types.CellType(cell.cell_contents) for cell in source.__closure__ or ())
        copy = types.FunctionType(
            source.__code__, names, source.__name__, source.__defaults__, cells
        )
        copy.__qualname__ = source.__qualname__
        done[source] = jit(copy, boundscheck=True, forceinline=True)
        for name in source.__code__.co_names:
            if is_jitted(names.get(name)):
                names[name] = with_checked_indices(names[name], done)
        for cell in cells:
            if is_jitted(cell.cell_contents):
                cell.cell_contents = with_checked_indices(cell.cell_contents, done)
    return done[source]


def _insisting(complaint: Any) -> Any:
    def choose(kind: Any) -> Any:
        if problem := complaint(kind):
            raise TypingError(f"{MISTAKE}{problem}")
        return lambda result: result

    return by_types(choose)


def _outcome_problem(kind: Any) -> str | None:
    is_pair = isinstance(kind, numba.types.BaseTuple) and len(kind) == 2
    if is_pair and not (
        isinstance(kind[0], numba.types.Boolean) and isinstance(kind[1], numba.types.Float)
    ):
        return None
    return f"step must return (reward, terminated), not {kind}"


MISTAKE = "Wrong result: "
nothing = _insisting(
    lambda kind: (
        kind != numba.none and f"fill the array that you are given and return nothing, not {kind}"
    )
)
outcome = _insisting(_outcome_problem)
