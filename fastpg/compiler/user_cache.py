"""Kernels around users' own functions, kept between processes under the functions' fingerprint."""

import functools
import marshal
from collections.abc import Callable
from typing import Any, Self

from fastpg.compiler import cache, machine, tables
from fastpg.compiler.fingerprint import Fingerprint, Unknowable
from fastpg.compiler.user_code import MachineCode, Place, UserCode

KEPT_ENTRIES = 256  # each edit makes a new one


class UserKernels:
    """Machine code, and the line that each status code in a fault stands for.

    Copies and pickles keep the code, since the globals that it froze may have changed since.
    """

    def __init__(
        self, objects: list[MachineCode], places: dict[int, Place], known: Fingerprint | None
    ) -> None:
        self.objects, self.places, self.can_run = objects, places, True
        self.meaning = known.meaning if known else None

    @functools.cached_property
    def addresses(self) -> tuple[int, ...]:
        return tuple(_loaded(each.code, tuple(each.imports)) for each in self.objects)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> tuple[Any, ...]:
        is_portable = self.can_run and all(each.is_portable for each in self.objects)
        objects, build = (self.objects, cache.build_digest()) if is_portable else ([], None)
        needed = tables.named(name for each in objects for name in each.imports)
        return objects, self.places, self.meaning, cache.source_digest(), build, needed

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.objects, self.places, meaning, release, build, needed = state
        # Fingerprints can be compared only within one release.
        self.meaning = meaning if release == cache.source_digest() else None
        self.can_run = build == cache.build_digest()
        for table in needed if self.can_run else ():
            tables.frozen(table)

    def explained(self, fault: int, suspect: Callable[[Exception], str]) -> tuple[str, Exception]:
        """Who raised what, and the exception. `suspect` is asked if no line of the user's did."""
        from fastpg.compiler.strict import faults

        cause, code = faults.read(fault)
        place = self.places.get(code)
        quote = f" in `{place.source}`" if place and place.source else ""
        return f"{place or suspect(cause)} raised {cause!r}{quote}", cause


def user_kernels(
    name: str, *arguments: object, check_bounds: bool = True, earlier: UserKernels | None = None
) -> UserKernels:
    """The kernels that `name(code, *arguments)` in `fastpg.kernels` compiles with a `UserCode`.

    They must mean the same as any `earlier` ones, which came from a machine of another kind.
    """
    try:
        known = Fingerprint((name, check_bounds, arguments))
    except Unknowable:
        known = None
    if known and earlier and earlier.meaning not in (None, known.meaning):
        raise ValueError(
            "this copy of a simulator or law must be compiled again here, but its functions or the "
            "globals that they read differ from the original's; keep what varies in params"
        )
    if known and (stored := _read(known)):
        objects, places = stored
    else:
        from fastpg.compiler.objects import kernel_source

        if known:
            known.forget_overloads()
        code = UserCode(check_bounds=check_bounds)
        objects, places = kernel_source(name)(code, *arguments), code.places
        is_covered = known and all(each.__code__ in known.codes for each in code.functions)
        if known and is_covered and all(each.is_portable for each in objects):
            _write(known, objects, places)
    return UserKernels(objects, places, known)


@functools.cache  # code is never unloaded, and a worker may be sent the same many times
def _loaded(code: bytes, imports: tuple[str, ...]) -> int:
    if any(name.startswith(("numba_", "NRT_")) for name in imports):
        _load_numbas_helpers()
    return machine.load(code, imports)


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
