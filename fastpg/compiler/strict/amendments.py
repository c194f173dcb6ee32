"""Changes to Numba itself, which last only while a user's code is being compiled."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numba
from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import TypingError
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature
from numba.core.typing.npydecl import NumpyRulesInplaceArrayOperator
from numba.np.npyimpl import _Kernel

from fastpg.compiler.kinds import Kind

_StandIn = Callable[[CPUDispatcher], CPUDispatcher]

_numbas_in_place_typing = NumpyRulesInplaceArrayOperator.generic
_numbas_element_call = _Kernel.generate


def _in_place_typing(template: object, kinds: Sequence[Kind], named: object) -> Signature:
    """Numba itself crashes on `+=` to a read-only array, and names no line."""
    if isinstance(kinds[0], types.Array) and not kinds[0].mutable:
        raise TypingError("the array is read-only")
    return _numbas_in_place_typing(template, kinds, named)


def _field_kind(record: types.Record, name: str) -> Kind:
    """Numba itself crashes on an unknown field too."""
    if name not in record.fields:
        raise TypingError(f"Unknown attribute {name!r} of type {record}")
    return record.fields[name].type


def _iterator_views(iterator: types.NumpyNdIterType) -> list[Kind]:
    """Numba's `np.nditer` gives writable views even of a read-only array."""
    return [
        types.Array(dtype, 0, "C", readonly=isinstance(array, types.Array) and not array.mutable)
        for dtype, array in zip(iterator.dtypes, iterator.arrays, strict=True)
    ]


def _element_call(kernel: _Kernel, stand_in: _StandIn, *values: ir.Value) -> ir.Value:
    """Numba calls the body of a `@vectorize` function directly, and ignores what it raises."""
    if not hasattr(kernel, "dufunc"):
        return _numbas_element_call(kernel, *values)
    inner, outer = kernel.inner_sig, kernel.outer_sig
    compiled = stand_in(kernel.dufunc._dispatcher).get_compile_result(inner)
    kernel.context.add_linking_libs([compiled.library])
    given = list(map(kernel.cast, values, outer.args, inner.args, strict=False))
    result = kernel.context.call_internal(kernel.builder, compiled.fndesc, inner, given)
    return kernel.cast(result, inner.return_type, outer.return_type)


@contextlib.contextmanager
def amended_numba(stand_in: _StandIn) -> Iterator[None]:
    """Within this, Numba compiles and calls `stand_in(dispatcher)` in place of each dispatcher."""
    with global_compiler_lock, contextlib.ExitStack() as undo:  # no other thread compiles meanwhile
        for owner, name, value in [
            (types.Dispatcher, "dispatcher", property(lambda kind: stand_in(kind._get_object()))),
            (_Kernel, "generate", functools.partialmethod(_element_call, stand_in)),
            (NumpyRulesInplaceArrayOperator, "generic", _in_place_typing),
            (types.Record, "typeof", _field_kind),
            (types.NumpyNdIterType, "views", property(_iterator_views)),
            # NUMBA_BOUNDSCHECK=0 would overrule a function's own option.
            (numba.config, "BOUNDSCHECK", numba.config.BOUNDSCHECK or None),
        ]:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
