"""Raises `UnboundLocalError` where Numba would read a variable that was never assigned as zero.

A variable that some path reads unassigned gets a flag, which assignments set and such reads test.
Any other variable is left alone, so most functions compile to the same code as without this.
"""

import dis
import functools
from collections.abc import Iterator, Sequence
from types import CodeType

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler import StateDict
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir import Assign, Const, Expr, FunctionIR, Global, Loc, Stmt, Var
from numba.core.ir_utils import build_definitions
from numba.core.typing import Signature
from numba.extending import intrinsic

from fastpg.compiler.kinds import Kind


@register_pass(mutates_CFG=False, analysis_only=False)
class CheckReads(FunctionPass):  # type: ignore[misc]
    _name = "fastpg_check_reads"

    def __init__(self) -> None:  # abstract in Numba's class
        super().__init__()

    def run_pass(self, state: StateDict) -> bool:
        doubtful = _doubtful_reads(state.func_ir)
        if doubtful:
            _add_flags(state.func_ir, doubtful)
            state.typingctx.refresh()  # so that it knows the new requirements
        return bool(doubtful)


def _add_flags(function: FunctionIR, doubtful: dict[int, set[str]]) -> None:
    entry = function.blocks[min(function.blocks)]
    flagged = sorted(set().union(*doubtful.values()))
    flags = {name: entry.scope.redefine(f"$has_{name}", entry.loc) for name in flagged}

    def checked(statement: Stmt) -> Iterator[Stmt]:
        place = statement.loc
        for name in sorted(doubtful.get(id(statement), ())):
            yield from _call(_requirement(name), flags[name], place)
        yield statement
        if isinstance(statement, Assign) and _name(statement.target) in flags:
            yield Assign(Const(True, place), flags[_name(statement.target)], place)

    for block in function.blocks.values():
        block.body = [each for statement in block.body for each in checked(statement)]
    entry.body[:0] = [Assign(Const(False, entry.loc), flag, entry.loc) for flag in flags.values()]
    function._definitions = build_definitions(function.blocks)


def _doubtful_reads(function: FunctionIR) -> dict[int, set[str]]:
    """By the `id` of a statement, the variables that it reads and some path leaves unassigned."""
    code = function.func_id.code
    doubtful, set_aside = {}, _comprehension_variables(code)
    missing_at = {min(function.blocks): {*code.co_varnames, *code.co_cellvars}}
    pending = list(missing_at)
    while pending:
        label = pending.pop()
        block, missing = function.blocks[label], set(missing_at[label])
        for statement in block.body:
            if names := missing & _reads(statement, set_aside):
                doubtful[id(statement)] = names
            if isinstance(statement, Assign):
                missing.discard(_name(statement.target))
        for target in block.terminator.get_targets():
            if target not in missing_at or not missing <= missing_at[target]:
                missing_at[target] = missing | missing_at.get(target, set())
                pending.append(target)
    return doubtful


def _comprehension_variables(code: CodeType) -> set[str]:
    """From Python 3.12, a comprehension sets its variables aside, be they assigned or not."""
    instructions = dis.get_instructions(code)
    return {each.argval for each in instructions if each.opname == "LOAD_FAST_AND_CLEAR"}


def _reads(statement: Stmt, set_aside: set[str]) -> set[str]:
    source = statement.value if isinstance(statement, Assign) else statement
    if isinstance(source, Var):
        return {_name(source)} - set_aside if statement.target.is_temp else {_name(source)}
    return set(map(_name, source.list_vars())) if isinstance(source, Expr | Stmt) else set()


def _name(variable: Var) -> str:
    """Numba calls the later versions of `x` `x.1`, `x.2` and so on."""
    return str(variable.name).partition(".")[0]


def _call(function: object, argument: Var, place: Loc) -> Iterator[Stmt]:
    callee, result = argument.scope.make_temp(place), argument.scope.make_temp(place)
    yield Assign(Global("require", function, place), callee, place)
    yield Assign(Expr.call(callee, [argument], (), place), result, place)


@functools.cache
def _requirement(name: str) -> object:
    """A compiled function of the variable's flag, which raises unless that is set."""
    message = f"cannot access local variable '{name}' where it is not associated with a value"

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        with cgutils.if_unlikely(builder, builder.not_(values[0])):
            context.call_conv.return_user_exc(builder, UnboundLocalError, (message,))
        return context.get_dummy_value()

    def require(typing_context: object, flag: Kind) -> tuple[Signature, object]:
        return types.none(types.boolean), generate

    return intrinsic(require)
