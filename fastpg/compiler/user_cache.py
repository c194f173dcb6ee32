"""Kernels around users' own functions, kept between processes under the functions' fingerprint."""

import marshal
from collections.abc import Callable
from typing import NamedTuple

from fastpg.compiler import cache, machine, tables
from fastpg.compiler.fingerprint import Fingerprint, Unknowable
from fastpg.compiler.user_code import MachineCode, Place, UserCode

KEPT_ENTRIES = 256  # each edit makes a new one


class UserKernels(NamedTuple):
    """Their addresses, and the line that each status code in a fault stands for."""

    addresses: tuple[int, ...]
    places: dict[int, Place]

    def explained(self, fault: int, suspect: Callable[[Exception], str]) -> tuple[str, Exception]:
        """Who raised what, and the exception. `suspect` is asked if no line of the user's did."""
        from fastpg.compiler.strict import faults

        cause, code = faults.read(fault)
        place = self.places.get(code)
        quote = f" in `{place.source}`" if place and place.source else ""
        return f"{place or suspect(cause)} raised {cause!r}{quote}", cause


def user_kernels(name: str, *arguments: object, check_bounds: bool = True) -> UserKernels:
    """The kernels that `name(code, *arguments)` in `fastpg.kernels` compiles with a `UserCode`."""
    try:
        known = Fingerprint((name, check_bounds, arguments))
    except Unknowable:
        known = None
    if known and (stored := _read(known)):
        objects, places = stored
    else:
        from fastpg.compiler.objects import kernel_source

        code = UserCode(check_bounds=check_bounds)
        objects, places = kernel_source(name)(code, *arguments), code.places
        is_covered = known and all(each.__code__ in known.codes for each in code.functions)
        if known and is_covered and all(each.is_portable for each in objects):
            _write(known, objects, places)
    return UserKernels(tuple(machine.load(each.code, each.imports) for each in objects), places)


def _write(known: Fingerprint, objects: list[MachineCode], places: dict[int, Place]) -> None:
    lines = {
        code: (name, known.files.index(file), line) for code, (name, file, line) in places.items()
    }
    path = cache.cache_directory() / "users" / known.digest
    cache.write(path, marshal.dumps(([tuple(each) for each in objects], lines)))
    cache.keep_newest(path.parent, "*", KEPT_ENTRIES)


def _read(known: Fingerprint) -> tuple[list[MachineCode], dict[int, Place]] | None:
    if (stored := cache.read(cache.cache_directory() / "users" / known.digest)) is None:
        return None
    objects, lines = marshal.loads(stored)
    for table in filter(tables.is_table, known.arrays):
        tables.frozen(table)
    if any(name.startswith(("numba_", "NRT_")) for _, imports, _ in objects for name in imports):
        _load_numbas_helpers()
    places = {
        code: Place(name, known.files[file], line) for code, (name, file, line) in lines.items()
    }
    return list(map(MachineCode._make, objects)), places


def _load_numbas_helpers() -> None:
    """Those for allocating and for linear algebra, without the rest of its compiler."""
    from numba.core.compiler_lock import global_compiler_lock
    from numba.core.registry import cpu_target
    from numba.core.runtime import rtsys

    with global_compiler_lock:
        rtsys.initialize(cpu_target.target_context)
