"""Compiles a Numba kernel into an object file: machine code that needs neither Numba nor Python.

An entry point takes a pointer to the kernel's arguments, which the launcher has packed as words.
"""

import contextlib
import functools
import gc
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock

from fastpg.compiler import machine
from fastpg.compiler.simd.decorators import jit, pointer_type
from fastpg.runtime.signals import signals_deferred

_C_LIBRARY = {"memcpy", "memmove", "memset"}
_ADDRESS = "numba.dynamic.globals"  # begins the name of a variable that holds one


def compile_kernel(
    name: str,
    constants: tuple[object, ...],
    arguments: tuple[object, ...],
    exports: machine.Exports,
) -> bytes:
    function = kernel_source(name)
    module = kernel_module(function(*constants) if constants else function, arguments, exports)
    needed = {f.name for f in module.functions if f.is_declaration and f.name[:5] != "llvm."}
    if needed - _C_LIBRARY:
        raise RuntimeError(f"a kernel may not allocate or raise, but {name} calls {needed}")
    return bytes(machine.target_machine().emit_object(module))


def kernel_source(name: str) -> Any:
    path, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(f"fastpg.kernels.{path}"), attribute)


def kernel_module(
    function: Callable[..., object],
    examples: tuple[object, ...],
    exports: machine.Exports = machine.ENTRY_ONLY,
) -> llvm.ModuleRef:
    """LLVM code whose exports call `function` with words that are typed like `examples`."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError("fastpg's kernels only run compiled; unset NUMBA_DISABLE_JIT")
    signature = types.int64(*map(_type_of, examples))
    with signals_deferred(), _without_garbage_collection(), global_compiler_lock:
        dispatcher: Any = jit(function, no_cfunc_wrapper=False)
        compiled = dispatcher.get_compile_result(signature)
        name = compiled.fndesc.llvm_cfunc_wrapper_name
        return compiled.library.optimized(functools.partial(_export_only, name, exports))


def holds_addresses(module: llvm.ModuleRef) -> bool:
    """Whether the code points to objects of this process."""
    return any(each.name.startswith(_ADDRESS) for each in module.global_variables)


def _export_only(name: str, exports: machine.Exports, module: llvm.ModuleRef) -> None:
    """With everything else internal, LLVM sees that nothing raises and drops calls into Python."""
    module.link_in(llvm.parse_assembly(_entry_points(module.get_function(name), exports)))
    for definition in (*module.functions, *module.global_variables):
        is_kept = definition.name in exports or definition.name.startswith(_ADDRESS)
        if not (definition.is_declaration or is_kept):
            definition.linkage = "internal"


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


def _entry_points(callee: llvm.ValueRef, exports: machine.Exports) -> str:
    """LLVM code that unpacks the words into the callee's arguments."""
    kinds = [str(argument.type) for argument in callee.arguments]
    code = f'declare i64 @"{callee.name}"({", ".join(kinds)})'
    for symbol, last in exports.items():
        packed = kinds[: len(kinds) - len(last)]
        struct = f"{{ {', '.join(packed)} }}"
        fields = [f"%field{i} = extractvalue {struct} %all, {i}" for i in range(len(packed))]
        if kinds == ["ptr"]:  # a lone pointer stands for the words themselves, to be written to
            fields = ["%field0 = getelementptr i8, ptr %words, i64 0"]
        trailing = [f"i64 {f'%last{i}' if each is None else each}" for i, each in enumerate(last)]
        parameters = ["ptr %words", *(each for each in trailing if "%" in each)]
        arguments = [f"{kind} %field{i}" for i, kind in enumerate(packed)] + trailing
        code += f"""
            define i64 @{symbol}({", ".join(parameters)}) {{
                %all = load {struct}, ptr %words
                {" ".join(fields)}
                %result = call i64 @"{callee.name}"({", ".join(arguments)})
                ret i64 %result
            }}
        """
    return code
