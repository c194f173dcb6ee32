"""The decorators that kernels are written with, and the Numba types behind them.

Numba compiles in two stages: typing, which infers a kind for every value, and lowering, which emits
LLVM IR. An `@inline` body runs for each: first into a scrap function, to learn its result's kind.
"""

import functools
import operator
import typing
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NopythonRewrites
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, overload, register_model, type_callable
from numpy.typing import DTypeLike

from fastpg.compiler.drafts import drafting
from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd import values
from fastpg.compiler.simd.values import (
    Address,
    Operand,
    Retyped,
    Value,
    element_type,
    emit,
    emitting_into,
)

type _StandIn = Operand | Address | tuple[_StandIn, ...] | None

# Spelled out because Numba otherwise inherits options, fastmath above all, from the caller.
OPTIONS: dict[str, bool | str] = {"error_model": "numpy", "fastmath": False, "boundscheck": False}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_KernelCompiler = drafting(replaced={NopythonRewrites: []})  # which are for whole arrays

_NUMBA_TYPES = {
    values.BOOL: types.boolean,
    values.BYTE: types.uint8,
    ir.IntType(16): types.int16,
    values.INT32: types.int32,
    values.INT64: types.int64,
    values.FLOAT32: types.float32,
    values.FLOAT64: types.float64,
}


class LanesType(types.Type):  # type: ignore[misc]
    """Numba's kind for a vector."""

    def __init__(self, vector: ir.VectorType) -> None:
        self.vector = vector
        super().__init__(f"Lanes({vector})")


class PointerType(types.CPointer):  # type: ignore[misc]
    """Numba's pointer, with arithmetic. A subclass, so that users' own pointers are unchanged."""


register_model(PointerType)(models.PointerModel)


def pointer_type(dtype: DTypeLike) -> PointerType:
    return PointerType(_NUMBA_TYPES[element_type(dtype)])


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, lanes: LanesType) -> None:
        super().__init__(manager, lanes, lanes.vector)


class _OncePerType(CPUDispatcher):  # type: ignore[misc]
    """Numba's own dispatcher compiles a function again for every constant that a caller passes."""

    def get_call_template(self, kinds: Sequence[Kind], named: dict[str, Kind]) -> object:
        return super().get_call_template(tuple(map(types.unliteral, kinds)), named)


def jit[Function: Callable[..., object]](function: Function, **options: bool | str) -> Function:
    """Compile in nopython mode, to be called from other kernels only."""
    chosen = {"nopython": True, **_NO_WRAPPERS, **OPTIONS, **options}
    plain = getattr(function, "py_func", function)
    return cast(Function, _OncePerType(plain, targetoptions=chosen, pipeline_class=_KernelCompiler))


def spliced[Function: Callable[..., object]](function: Function) -> Function:
    """Like `jit`, but merged into the caller first. LLVM then optimises it once, not twice."""
    return jit(function, inline="always")


def inline[Function: Callable[..., object]](function: Function) -> Function:
    """Expand `function` in place wherever a kernel calls it.

    The body runs as ordinary Python while the caller is compiled, on `Value` and `Address`
    stand-ins. Its loops unroll and its branches are taken then, so they may depend on None, on
    types and on literals, but not on run-time values. It costs almost no compile time.
    """
    typer = functools.wraps(function)(lambda *arguments: _result_type(function, arguments))
    type_callable(function)(lambda context: typer)
    lower_builtin(function, types.VarArg(types.Any))(functools.partial(_expand, function))
    return function


class Elementwise(Protocol):
    """A function that gives a scalar for scalars, and a vector if any operand is one."""

    @typing.overload
    def __call__(self, first: int, /, *others: int) -> int: ...
    @typing.overload
    def __call__(self, first: float, /, *others: float) -> float: ...  # type: ignore[overload-overlap]
    @typing.overload
    def __call__(self, first: Operand, /, *others: Operand) -> Value: ...


def elementwise(function: Callable[..., Value]) -> Elementwise:
    """`inline`, for a body that is written for vectors and serves scalars as well."""
    return cast(Elementwise, inline(function))


def by_record(implementations: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """One name for several functions, chosen at compile time by the first argument's class."""
    return by_types(lambda *kinds: implementations[kinds[0].instance_class])


def by_types(choose: Callable[..., Callable[..., object] | None]) -> Callable[..., Any]:
    """The function that `choose` returns for the arguments' kinds."""

    def generic(*arguments: object) -> object:
        raise NotImplementedError("only kernels can call this")

    options = _NO_WRAPPERS | OPTIONS | {"forceinline": True, "pipeline_class": _KernelCompiler}
    overload(generic, jit_options=options, strict=False)(choose)
    return generic


def _expand(
    function: Callable[..., Any],
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    arguments: Sequence[ir.Value],
) -> ir.Value:
    with emitting_into(builder):
        result = function(*map(_stand_in, signature.args, arguments, strict=True))
        return _lowered(context, result)


@functools.cache
def _result_type(function: Callable[..., _StandIn], arguments: tuple[Kind, ...]) -> Kind:
    rehearsal = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "rehearsal")
    with emitting_into(ir.IRBuilder(rehearsal.append_basic_block())):
        return _type_of(function(*(_stand_in(kind, None) for kind in arguments)))


def _stand_in(kind: Kind, value: ir.Value | None) -> object:
    """What the body sees for an argument. `value` is None while only types are wanted."""
    if isinstance(kind, types.BaseTuple):
        fields = [
            _stand_in(field, value and emit().extract_value(value, index))
            for index, field in enumerate(kind)
        ]
        named = isinstance(kind, types.BaseNamedTuple)
        return kind.instance_class(*fields) if named else tuple(fields)
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.NumberClass):
        return element_type(kind.instance_type.name)
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, types.CPointer):
        element = element_type(kind.dtype.name)
        return Address(value or values.OPAQUE_POINTER(None), element)
    if isinstance(kind, LanesType):
        return Value(value or kind.vector(ir.Undefined))
    element = values.BOOL if kind == types.boolean else element_type(kind.name)
    return Value(value or element(ir.Undefined))


def _type_of(result: _StandIn) -> Kind:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_type_of(field) for field in result], type(result))
    if isinstance(result, Address):
        return PointerType(_NUMBA_TYPES[result.element])
    (value,) = values.unify(result)
    return LanesType(value.ir.type) if value.width else _NUMBA_TYPES[value.element]


def _lowered(context: BaseContext, result: _StandIn) -> ir.Value:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        fields = [_lowered(context, field) for field in result]
        return context.make_tuple(emit(), _type_of(result), fields)
    if isinstance(result, Address):
        return Retyped(result.ir, context.get_value_type(_type_of(result)))
    return values.unify(result)[0].ir


def _teach_operator(
    symbol: object, meaning: Callable[..., Any], *patterns: tuple[type, ...]
) -> None:
    """Have Numba expand `meaning` for the operator, where its operands match a pattern."""

    def matching(*arguments: Kind) -> Kind | None:
        matches = any(
            all(map(isinstance, arguments, pattern, strict=False)) for pattern in patterns
        )
        return _result_type(meaning, arguments) if matches else None

    typer = (lambda a: matching(a)) if len(patterns[0]) == 1 else (lambda a, b: matching(a, b))
    type_callable(symbol)(lambda context: typer)
    for pattern in patterns:
        lower_builtin(symbol, *pattern)(functools.partial(_expand, meaning))


def _teach_operators() -> None:
    pairs = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    for name in ("add", "sub", "mul", "truediv", "and", "or", "lt", "le", "gt", "ge", "eq", "ne"):
        meaning = getattr(operator, f"__{name}__")
        pointers = [(PointerType, types.Integer)] if name == "add" else []
        _teach_operator(meaning, meaning, *pairs, *pointers)
        if in_place := getattr(operator, f"__i{name}__", None):
            _teach_operator(in_place, meaning, *pairs, *pointers)
    for unary in (operator.neg, operator.invert, abs):
        _teach_operator(unary, unary, (LanesType,))


_teach_operators()
