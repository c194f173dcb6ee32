"""The decorators that kernels are written with, and the Numba types behind them."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, overload, register_model, type_callable

from fastpg.compiler.simd import values
from fastpg.compiler.simd.values import Pointer, Value, element_type, emit, emitting_into

Function = TypeVar("Function", bound=Callable[..., Any])

# Spelled out because Numba otherwise inherits options, fastmath above all, from the caller.
OPTIONS = {"error_model": "numpy", "fastmath": False, "boundscheck": False}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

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
    def __init__(self, vector: Any) -> None:
        self.vector = vector
        super().__init__(f"Lanes({vector})")


class PointerType(types.CPointer):  # type: ignore[misc]
    """Numba's pointer, with arithmetic. A subclass, so that users' own pointers are unchanged."""


register_model(PointerType)(models.PointerModel)


def pointer_type(dtype: Any) -> PointerType:
    return PointerType(_NUMBA_TYPES[element_type(dtype)])


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, lanes.vector)


def jit(function: Function, **options: Any) -> Function:
    """Compile in nopython mode, to be called from other kernels only."""
    if hasattr(function, "py_func"):
        function = function.py_func
    compiled = numba.njit(function, **_NO_WRAPPERS | OPTIONS | options)
    # Numba would compile the function again for every constant that a caller passes.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda kinds, named: template_for(
        tuple(map(types.unliteral, kinds)), named
    )
    return cast(Function, compiled)


def spliced(function: Function) -> Function:
    """Like `jit`, but merged into the caller first. LLVM then optimises it once, not twice."""
    return jit(function, inline="always")


def inline(function: Function) -> Function:
    """Expand `function` in place wherever a kernel calls it.

    The body runs as ordinary Python while the caller is compiled, on `Value` and `Pointer`
    stand-ins. Its loops unroll and its branches are taken then, so they may depend on None, on
    types and on literals, but not on run-time values. It costs almost no compile time.
    """
    typer = functools.wraps(function)(lambda *arguments: _result_type(function, arguments))
    type_callable(function)(lambda context: typer)
    lower_builtin(function, types.VarArg(types.Any))(functools.partial(_expand, function))
    return function


def by_record(implementations: dict[type, Callable[..., Any]]) -> Callable[..., Any]:
    """One name for several functions, chosen at compile time by the first argument's class."""
    return by_types(lambda *kinds: implementations[kinds[0].instance_class])


def by_types(choose: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """The function that `choose` returns for the arguments' Numba types."""

    def generic(*arguments: Any) -> Any:
        raise NotImplementedError("only kernels can call this")

    options = _NO_WRAPPERS | OPTIONS | {"forceinline": True}
    overload(generic, jit_options=options, strict=False)(choose)
    return generic


def _expand(function: Any, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    with emitting_into(builder):
        result = function(*map(_stand_in, signature.args, arguments))
        return _lowered(context, result)


@functools.cache
def _result_type(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    rehearsal = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "rehearsal")
    with emitting_into(ir.IRBuilder(rehearsal.append_basic_block())):
        return _type_of(function(*(_stand_in(kind, None) for kind in arguments)))


def _stand_in(kind: Any, value: Any) -> Any:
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
        return Pointer(value or element.as_pointer()(None), element)
    if isinstance(kind, LanesType):
        return Value(value or kind.vector(ir.Undefined))
    element = values.BOOL if kind == types.boolean else element_type(kind.name)
    return Value(value or element(ir.Undefined))


def _type_of(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_type_of(field) for field in result], type(result))
    if isinstance(result, Pointer):
        return PointerType(_NUMBA_TYPES[result.element])
    (value,) = values.unify(result)
    return LanesType(value.ir.type) if value.width else _NUMBA_TYPES[value.element]


def _lowered(context: Any, result: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        fields = [_lowered(context, field) for field in result]
        return context.make_tuple(emit(), _type_of(result), fields)
    return result.ir if isinstance(result, Pointer) else values.unify(result)[0].ir


def _teach_operator(symbol: Any, meaning: Any, *patterns: tuple[Any, ...]) -> None:
    def matching(*arguments: Any) -> Any:
        matches = any(all(map(isinstance, arguments, pattern)) for pattern in patterns)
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
