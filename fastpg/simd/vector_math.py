"""Swaps the C library's sin, cos and exp in finished LLVM code for ones that vectorise."""

import math
import re
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from fastpg.runtime import machine
from fastpg.simd.elementary import exp, sin_cos
from fastpg.simd.lanes import where
from fastpg.simd.values import FLOAT64, Value, emitting_into

_CALLS = re.compile(r"@(?:llvm\.)?(sin|cos|exp)(?:\.(?:v(\d+))?f64)?(?=\()")
_LARGEST_ANGLE = 1e15  # beyond it, a float64 does not even fix the quadrant


def with_vector_math(module: Any) -> Any:
    text = str(module)
    used = set(_CALLS.findall(text))
    if not used:
        return module
    module = llvm.parse_assembly(
        _CALLS.sub(lambda call: f"@inlined_{call[1]}{call[2] or ''}", text)
    )
    definitions = ir.Module()
    for name, width in used:
        kind = ir.VectorType(FLOAT64, int(width)) if width else FLOAT64
        function = ir.Function(definitions, ir.FunctionType(kind, [kind]), f"inlined_{name}{width}")
        function.attributes.add("alwaysinline")
        builder, x = ir.IRBuilder(function.append_basic_block()), Value(function.args[0])
        with emitting_into(builder):
            if name == "exp":
                builder.ret(exp(x).ir)
            else:
                builder.ret(where(abs(x) < _LARGEST_ANGLE, sin_cos(x)[name == "cos"], math.nan).ir)
    module.link_in(llvm.parse_assembly(str(definitions)))

    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    passes = llvm.create_pass_builder(machine.target_machine(), tuning)
    passes.getModulePassManager().run(module, passes)
    return module
