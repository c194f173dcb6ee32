"""Tells NumPy's unsigned and narrow integers, which wrap, from Python's, which must not.

Types alone cannot: Numba makes an int64 of `np.uint64(x) * 3`, and a uint64 of Python's `2**63`.
"""

from collections.abc import Iterator
from types import CodeType

from numba import types
from numba.core.ir import Assign, Const, Expr, FreeVar, FunctionIR, Global, Var

from fastpg.compiler.kinds import Kind

_KEEP_THE_TYPE = (abs, min, max, pow)


def exact_statements(function: FunctionIR, kinds: dict[str, Kind]) -> set[int]:
    """The `id` of each assignment whose integers are Python's."""
    assignments = [each for block in function.blocks.values() for each in block.find_insts(Assign)]
    wrapping = _wrapping_variables(assignments, kinds)
    # Other lines come from an `@overload(inline="always")`, which is written for Numba's integers.
    own_lines = {
        (code.co_filename, line)
        for code in code_within(function.func_id.code)
        for *_, line in code.co_lines()
    }
    return {
        id(each)
        for each in assignments
        if each.target.name not in wrapping and (each.loc.filename, each.loc.line) in own_lines
    }


def _wrapping_variables(assignments: list[Assign], kinds: dict[str, Kind]) -> set[str]:
    """The variables that hold one of NumPy's integers, or the result of arithmetic on one."""
    wrapping: set[str] = set()

    def wraps(source: object, kind: Kind) -> bool:
        if not isinstance(kind, types.Integer):
            return False
        match source:
            case Var():
                return source.name in wrapping
            case Const(value=int()) | Global(value=int()) | FreeVar(value=int()):
                return False
            case Expr(op="call") if _callee(source, kinds) is int:
                return False
            case Expr() if _is_arithmetic(source, kinds):
                return any(operand.name in wrapping for operand in source.list_vars())
        return not (kind.signed and kind.bitwidth == 64)

    while found := {
        each.target.name
        for each in assignments
        if each.target.name not in wrapping and wraps(each.value, kinds[each.target.name])
    }:
        wrapping |= found
    return wrapping


def code_within(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of its inner functions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_within(constant)


def _is_arithmetic(expression: Expr, kinds: dict[str, Kind]) -> bool:
    """Whether it makes an integer of integers, so that NumPy would keep their type."""
    operands = expression.list_vars()
    if expression.op == "call" and _callee(expression, kinds) in _KEEP_THE_TYPE:
        operands = expression.args
    elif expression.op not in ("binop", "inplace_binop", "unary"):
        return False
    return all(isinstance(kinds[each.name], types.Integer | types.Boolean) for each in operands)


def _callee(call: Expr, kinds: dict[str, Kind]) -> object:
    return getattr(kinds[call.func.name], "typing_key", None)
