"""The CPU that kernels are compiled for, and loading their machine code."""

import functools
import os
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from llvmlite.binding import TargetMachine

ENTRY_SYMBOL = "fastpg_entry"

_engines: list[object] = []  # an engine owns its code, and kernels are never unloaded


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str


@functools.cache
def target() -> Target:
    """This CPU, unless Numba's own variables name another."""
    import llvmlite.binding as llvm

    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = "" if cpu else llvm.get_host_cpu_features().flatten()
    return Target(
        llvm.get_process_triple(),
        cpu or llvm.get_host_cpu_name(),
        os.environ.get("NUMBA_CPU_FEATURES", features),
    )


def target_machine(*, for_linker: bool = False) -> "TargetMachine":
    """Makes code for `load`, or `for_linker`, position-independent code for a library.

    `load` maps code and constants apart, in a crowded process by over 2 GiB. So its code holds
    whole addresses, not the 32-bit offsets that a linker can rely on.
    """
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = target()
    relocation, code_model = ("pic", "small") if for_linker else ("static", "jitdefault")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=3, reloc=relocation, codemodel=code_model, jit=True
    )


def load(code: bytes) -> int:
    """Link an object file into this process, and return the address of its entry point."""
    import llvmlite.binding as llvm

    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY_SYMBOL))
