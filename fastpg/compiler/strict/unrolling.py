"""Has LLVM unroll a user's short loops, such as the substeps of an integrator.

Only code without loops is vectorised across instances. LLVM unrolls a loop by itself if it is
small, but guards make it look larger than it is.
"""

from collections.abc import Iterator

from llvmlite import ir
from numba import types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.ir import Assign, Block, Expr, FunctionIR
from numba.core.ir_utils import get_definition, guard

from fastpg.compiler.kinds import Kind

MOST_TURNS = 32


def unroll_hints(
    function: FunctionIR, kinds: dict[str, Kind], module: ir.Module
) -> Iterator[tuple[Block, ir.MDValue]]:
    """Each of Numba's blocks that jumps back in a short loop, with the metadata for that jump."""
    loops = compute_cfg_from_blocks(function.blocks).loops()
    for header, loop in loops.items():
        blocks = [function.blocks[label] for label in loop.body]
        is_innermost = loop.body & loops.keys() == {header}
        if is_innermost and _is_short(function, kinds, header) and _is_scalar(blocks, kinds):
            hint = module.add_metadata(["llvm.loop.unroll.full"])
            identity = ir.MDValue(module, [], name=str(len(module.metadata)))
            identity.operands = (identity, hint)  # LLVM wants a loop's metadata to name itself
            for block in blocks:
                if header in block.terminator.get_targets():
                    yield block, identity


def _is_short(function: FunctionIR, kinds: dict[str, Kind], header: int) -> bool:
    """Whether the loop is over a small `range` of constants."""
    step = next(function.blocks[header].find_exprs("iternext"), None)
    iterator: Expr = step and guard(get_definition, function, step.value)
    if getattr(iterator, "op", None) != "getiter":
        return False
    call = guard(get_definition, function, iterator.value)
    if getattr(call, "op", None) != "call":
        return False
    bounds = [kinds[argument.name] for argument in call.args]
    return (
        getattr(kinds[call.func.name], "typing_key", None) is range
        and {type(bound) for bound in bounds} == {types.IntegerLiteral}
        and all(bound.literal_value for bound in bounds[2:])
        and len(range(*(bound.literal_value for bound in bounds))) <= MOST_TURNS
    )


def _is_scalar(blocks: list[Block], kinds: dict[str, Kind]) -> bool:
    """Code that makes arrays cannot be vectorised anyway, and is slow to compile many times."""
    return not any(
        isinstance(kinds[statement.target.name], types.Array)
        for block in blocks
        for statement in block.find_insts(Assign)
        if isinstance(statement.value, Expr)
    )
