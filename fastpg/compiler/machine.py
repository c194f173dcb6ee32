"""The CPU that kernels are compiled for, and loading their machine code."""

import functools
import itertools
import os
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from llvmlite.binding import LLJIT, TargetMachine

ENTRY_SYMBOL = "fastpg_entry"

# For each function that an object exports, the kernel's last arguments: a constant, or None for a
# parameter. Its first parameter points to the other arguments, as 64-bit words.
type Exports = Mapping[str, tuple[int | None, ...]]
ENTRY_ONLY: Exports = {ENTRY_SYMBOL: ()}

_libraries: list[object] = []  # a library owns its code, and kernels are never unloaded
_numbers = itertools.count()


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


def has_avx512() -> bool:
    return "+avx512f" in target().features


def target_machine() -> "TargetMachine":
    """Makes position-independent code, for `load` and for the C library alike."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = target()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=3, reloc="pic", codemodel="small", jit=True
    )


def load(code: bytes, imports: Iterable[str] = ()) -> int:
    """Link an object file into this process, and return the address of its entry point."""
    return link(code, ENTRY_ONLY, imports)[ENTRY_SYMBOL]


def link(code: bytes, symbols: Collection[str], imports: Iterable[str] = ()) -> dict[str, int]:
    """The code can call the C library, and those of Numba's own helpers that `imports` names."""
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in imports:
        if address := llvm.address_of_symbol(name):
            builder.import_symbol(name, address)
    for name in symbols:
        builder.export_symbol(name)
    library = builder.link(_linker(), f"kernel{next(_numbers)}")
    _libraries.append(library)
    return {name: int(library[name]) for name in symbols}


@functools.cache
def _linker() -> "LLJIT":
    """JITLink gives an object one block of memory, as its 32-bit offsets need.

    LLVM's older linker maps each section apart, and in a crowded process over 2 GiB apart.
    """
    import llvmlite.binding as llvm

    linker = llvm.create_lljit_compiler(target_machine(), use_jit_link=True)
    _libraries.append(linker)  # a racing thread's linker must live on too
    return linker
