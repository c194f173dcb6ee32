"""Compiles a Numba kernel into an object file: machine code that needs neither Numba nor Python.

The file exports one function, the entry point. It takes a pointer to the kernel's arguments, which
the launcher has packed as 64-bit words.
"""

import contextlib
import gc
import importlib
from collections.abc import Callable, Iterator

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types

from fastpg.compiler import machine
from fastpg.compiler.simd.decorators import OPTIONS, pointer_type
from fastpg.runtime.signals import signals_deferred

_C_LIBRARY = {"memcpy", "memmove", "memset"}


def compile_kernel(
    name: str,
    constants: tuple[object, ...],
    arguments: tuple[object, ...],
    symbol: str = machine.ENTRY_SYMBOL,
) -> bytes:
    """An object file that exports the kernel as `symbol`."""
    path, _, attribute = name.rpartition(".")
    function = getattr(importlib.import_module(f"fastpg.kernels.{path}"), attribute)
    module = kernel_module(function(*constants) if constants else function, arguments)
    needed = {f.name for f in module.functions if f.is_declaration and f.name[:5] != "llvm."}
    if needed - _C_LIBRARY:
        raise RuntimeError(f"a kernel may not allocate or raise, but {name} calls {needed}")
    module.get_function(machine.ENTRY_SYMBOL).name = symbol
    return bytes(machine.target_machine().emit_object(module))


def kernel_module(function: Callable[..., object], examples: tuple[object, ...]) -> llvm.ModuleRef:
    """LLVM code whose one export calls `function` with words that are typed like `examples`."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fastpg's kernels only run compiled; unset NUMBA_DISABLE_JIT")
    signature = types.int64(*map(_type_of, examples))
    with signals_deferred(), _without_garbage_collection():
        compiled = numba.cfunc(signature, **OPTIONS)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.link_in(llvm.parse_assembly(_entry_point(module.get_function(compiled.native_name))))
    for definition in (*module.functions, *module.global_variables):
        if not definition.is_declaration and definition.name != machine.ENTRY_SYMBOL:
            definition.linkage = "internal"

    # With everything else internal, LLVM sees that nothing raises and drops the calls into Python.
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    tuning = llvm.create_pipeline_tuning_options()
    passes.run(module, llvm.create_pass_builder(machine.target_machine(), tuning))
    return module


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Numba makes so many objects that collections would take a tenth of its time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _type_of(example: object) -> types.Type:
    """Every type here is one word or a struct of words, as the launcher lays them out."""
    if isinstance(example, tuple):
        return types.BaseTuple.from_types([_type_of(field) for field in example], type(example))
    if isinstance(example, np.ndarray):
        return pointer_type(example.dtype)
    if example is None:
        return types.none
    return types.float64 if isinstance(example, float) else types.int64


def _entry_point(callee: llvm.ValueRef) -> str:
    """LLVM code that unpacks the words into the callee's arguments."""
    kinds = [str(argument.type) for argument in callee.arguments]
    struct = f"{{ {', '.join(kinds)} }}"
    fields = [f"%field{i} = extractvalue {struct} %all, {i}" for i in range(len(kinds))]
    if kinds == ["ptr"]:  # a lone pointer stands for the words themselves, to be written to
        fields = ["%field0 = getelementptr i8, ptr %words, i64 0"]
    arguments = ", ".join(f"{kind} %field{i}" for i, kind in enumerate(kinds))
    return f"""
        declare i64 @"{callee.name}"({", ".join(kinds)})
        define i64 @{machine.ENTRY_SYMBOL}(ptr %words) {{
            %all = load {struct}, ptr %words
            {" ".join(fields)}
            %result = call i64 @"{callee.name}"({arguments})
            ret i64 %result
        }}
    """
