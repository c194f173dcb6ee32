"""Swaps the C library's sin, cos and exp in finished LLVM code for ones that vectorise.

Arguments that ours cannot do accurately still go to the C library. That branch would stop a loop
from being vectorised, so LLVM first vectorises calls to mere declarations, and the bodies follow.
"""

import re
from collections.abc import Iterable

import llvmlite.binding as llvm
from llvmlite import ir

from fastpg.compiler import machine
from fastpg.compiler.simd.elementary import exp, sin_cos
from fastpg.compiler.simd.lanes import any_lane, where
from fastpg.compiler.simd.values import FLOAT64, Value, as_value, emit, emitting_into, intrinsic

# A name ends in the number of lanes, or in nothing for a scalar.
_LIBRARY_NAMES = re.compile(r"@(?:llvm\.)?(sin|cos|exp)(?:\.(?:v(\d+))?f64)?(?=\()")
_OUR_DECLARATIONS = re.compile(r"^declare .*@fastpg_(?:sin|cos|exp)\d*\(.*$", re.MULTILINE)
_OUR_CALLS = re.compile(r"call .*@fastpg_(sin|cos|exp)(\d*)\(")
_WIDTHS = ("2", "4", "8")

_LARGEST_ANGLE = 1e6
_TINY_POWERS = (-746.0, -707.0)  # whose exp is not 0, but too small for ours


def with_vector_math(module: llvm.ModuleRef) -> llvm.ModuleRef:
    text = str(module)
    used = set(_LIBRARY_NAMES.findall(text))
    if not used:
        return module
    text = _OUR_DECLARATIONS.sub("", _LIBRARY_NAMES.sub(r"@fastpg_\1\2", text))
    module = llvm.parse_assembly(text + _declarations(used))
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine.target_machine(), tuning)
    passes.getModulePassManager().run(module, passes)

    calls = {function.name: _OUR_CALLS.findall(str(function)) for function in module.functions}
    module.link_in(_definitions({call for each in calls.values() for call in each}))
    inliner = llvm.create_new_module_pass_manager()
    inliner.add_always_inliner_pass()
    inliner.run(module, llvm.create_pass_builder(machine.target_machine(), tuning))
    for function in module.functions:
        if calls.get(function.name):  # so that the sine and cosine of one angle share their work
            passes = llvm.create_pass_builder(machine.target_machine(), tuning)
            passes.getFunctionPassManager().run(function, passes)
    return module


def _type(width: str) -> ir.Type:
    return ir.VectorType(FLOAT64, int(width)) if width else FLOAT64


def _declarations(used: set[tuple[str, str]]) -> str:
    """Each scalar function names its vector forms, which LLVM must keep while they are unused."""
    lines, kept = [], []
    for name, width in sorted(used | {(name, width) for name, _ in used for width in _WIDTHS}):
        symbol, kind = f"fastpg_{name}{width}", _type(width)
        forms = ",".join(f"_ZGV_LLVM_N{lanes}v_{symbol}({symbol}{lanes})" for lanes in _WIDTHS)
        offer = "" if width else f'"vector-function-abi-variant"="{forms}"'
        pure = "nounwind willreturn speculatable memory(none)"
        lines.append(f"declare {kind} @{symbol}({kind}) {pure} {offer}")
        kept.append(f"ptr @{symbol}")
    listing = f"[{len(kept)} x ptr] [{', '.join(kept)}]"
    lines.append(f'@llvm.compiler.used = appending global {listing}, section "llvm.metadata"')
    return "\n".join(lines)


def _definitions(called: Iterable[tuple[str, str]]) -> llvm.ModuleRef:
    module = ir.Module()
    for name, width in sorted(called):
        signature = ir.FunctionType(_type(width), [_type(width)])
        function = ir.Function(module, signature, f"fastpg_{name}{width}")
        function.attributes.add("alwaysinline")
        with emitting_into(ir.IRBuilder(function.append_basic_block())):
            _emit_body(name, Value(function.args[0]))
    return llvm.parse_assembly(str(module))


def _emit_body(name: str, x: Value) -> None:
    if name == "exp":
        ours, is_hard = exp(x), (x > _TINY_POWERS[0]) & (x < _TINY_POWERS[1])
    else:
        ours, is_hard = sin_cos(x)[name == "cos"], abs(x) > _LARGEST_ANGLE
    with emit().if_then(as_value(any_lane(is_hard) if x.width else is_hard).ir, likely=False):
        emit().ret(where(is_hard, intrinsic(name, x), ours).ir)
    emit().ret(ours.ir)
