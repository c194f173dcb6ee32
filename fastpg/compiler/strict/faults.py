"""Carries an exception out of compiled code as one word, a fault, which Python can read later.

A Numba function that raises returns a status code and points at a description of the exception.
Any code from 1 up means the same to Numba, so a user's function returns one that names its line.
A fault holds the pointer above the code, and is 0 if nothing was raised.
"""

from collections.abc import Sequence

import numba
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.callconv import RETCODE_USEREXC, excinfo_ptr_t
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.values import INT64

UNPLACED: int = RETCODE_USEREXC.constant  # the status of an exception that has no line yet
_CODE_BITS = 15  # a word's 64, less 48 for the address and 1 for the sign, which is ignored


STATUS_CODES: dict[tuple[str, str, int], int] = {}  # by function, file and line


def status_code(function: str, file: str, line: int) -> int:
    code = STATUS_CODES.setdefault((function, file, line), UNPLACED + 1 + len(STATUS_CODES))
    return code if code < 2**_CODE_BITS else UNPLACED


def read(fault: int) -> tuple[Exception, int]:
    """What was raised, and the status code of the line that it left. Read a fault only once."""
    address, code = divmod(fault % 2**63, 2**_CODE_BITS)
    try:
        _raise_described(address)
    except Exception as error:
        return error.with_traceback(None), code
    return RuntimeError("an exception that compiled code cannot describe"), code


@intrinsic  # type: ignore[untyped-decorator]
def attempt(typing_context: object, function: Kind, arguments: Kind) -> tuple[Signature, object]:
    """Call a jitted function with a tuple of arguments, and return its fault.

    Unlike `try`, this keeps nothing between calls, so a loop around it can be vectorised.
    """
    call = function.get_call_type(typing_context, tuple(arguments), {})
    compiled = function.dispatcher.overloads[call.args]

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        context.add_linking_libs([compiled.library])
        given = [
            context.cast(builder, builder.extract_value(values[1], index), *kinds)
            for index, kinds in enumerate(zip(arguments, call.args, strict=True))
        ]
        status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, call, given)
        address = builder.shl(builder.ptrtoint(status.excinfoptr, INT64), INT64(_CODE_BITS))
        described = builder.or_(address, builder.zext(status.code, INT64))
        return builder.select(status.is_user_exc, described, builder.zext(status.is_error, INT64))

    return types.int64(function, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def _propagate(typing_context: object, address: Kind) -> tuple[Signature, object]:
    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        description = builder.inttoptr(values[0], excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, RETCODE_USEREXC, description)
        context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(address), generate


@numba.njit  # type: ignore[untyped-decorator]
def _raise_described(address: int) -> None:
    if address:
        _propagate(address)
