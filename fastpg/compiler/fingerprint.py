"""A digest of all that a user's functions could compile to, found without compiling them.

It follows their code to the globals, closures and modules that it names. Any object whose meaning
it cannot be sure of ends the search, and the functions are then compiled in every process.
"""

import dis
import enum
import hashlib
import operator
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fastpg.runtime.arrays import Array, is_instance

# The cache's folder is named for the releases of these, so a name says what their objects are.
_VERSIONED = frozenset({"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator"})
_LITERALS = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
_CODE_FIELDS = operator.attrgetter(
    *("co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_exceptiontable"),
    *("co_qualname", "co_firstlineno", "co_linetable"),  # which error messages quote
)


class Unknowable(Exception):
    """The functions reach something that a digest cannot stand for."""


class Fingerprint:
    """Of `arguments`, which may hold functions.

    Attributes
    ----------
    digest, meaning : str
        The second leaves out what pickling may change: arrays' layouts, and the code's files.
    codes, arrays : list
        Those that were reached.
    files : list of str
        The code's. Only their order is in the digest, since a notebook's change with each kernel.
    """

    def __init__(self, arguments: object) -> None:
        self.codes: list[CodeType] = []
        self.arrays: list[Array] = []
        self._hash = hashlib.sha256()
        self._reached: dict[int, tuple[int, object]] = {}  # by id, in order
        self._names: set[str] = set()  # any of which may be looked up on a module
        self._modules: list[ModuleType] = []
        self._called: list[FunctionType] = []  # plain ones, which Numba must have been taught
        self._overloads: set[Any] = set()  # that may read the user's values
        self._add(arguments)
        self._add_what_names_reach()
        self.meaning = self._hash.hexdigest()
        self.files = list(dict.fromkeys(code.co_filename for code in self.codes))
        self._write([self.files.index(code.co_filename) for code in self.codes])
        self._write([(each.flags.c_contiguous, each.flags.fnc) for each in self.arrays])
        self.digest = self._hash.hexdigest()

    def forget_overloads(self) -> None:
        """Numba remembers what each `@overload` returned, which may have been for other globals."""
        for template in self._overloads:
            template._impl_cache.clear()

    def _write(self, *parts: object) -> None:
        self._hash.update(repr(parts).encode())

    def _add(self, value: Any) -> None:
        if type(value) in _LITERALS or isinstance(value, np.dtype) or _is_numba_type(value):
            self._write(type(value), value)
            self._names.update([value] if type(value) is str else ())  # as `getattr` would use it
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._write(type(value), value.dtype, value.shape)
            self._hash.update(value.tobytes())
            self.arrays += [value] if isinstance(value, np.ndarray) else []
        elif isinstance(value, tuple | list | dict | frozenset):
            self._add(type(value))
            self._write(len(value), *(value if isinstance(value, dict) else ()))
            items = value.values() if isinstance(value, dict) else value
            for item in sorted(items, key=repr) if isinstance(value, frozenset) else items:
                self._add(item)
        elif id(value) in self._reached:
            self._write("again", self._reached[id(value)][0])
        else:
            self._reached[id(value)] = len(self._reached), value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        if name := _versioned_name(value):
            self._write(name)
        elif isinstance(value, ModuleType) and _package(value.__name__) != "fastpg":
            self._modules.append(value)
        elif isinstance(value, CodeType):
            self._add_code(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif is_instance(value, "numba.core.registry", "CPUDispatcher"):
            declared = [] if value._can_compile else [*map(str, value.nopython_signatures)]
            options = value.targetoptions, value.locals, value._compiler.pipeline_class
            self._add((value.py_func, declared, *options))
        elif isinstance(value, enum.Enum):
            self._add((type(value), value.name))
        elif isinstance(value, enum.EnumType):
            members: Any = value.__members__
            self._add((issubclass(value, int), {k: v.value for k, v in members.items()}))
        elif isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            self._add((value.__name__, value._fields, value.__new__.__defaults__))
        else:
            raise Unknowable

    def _add_code(self, code: CodeType) -> None:
        self.codes.append(code)
        self._names.update(code.co_names)
        self._write(*_CODE_FIELDS(code))
        self._add(code.co_consts)

    def _add_function(self, function: FunctionType) -> None:
        try:
            free = [cell.cell_contents for cell in function.__closure__ or ()]
        except ValueError:  # a variable that is yet to be assigned
            raise Unknowable from None
        known = function.__globals__
        named = {name: known[name] for name in _globals_in(function.__code__) if name in known}
        self._called += [each for each in (*free, *named.values()) if type(each) is FunctionType]
        self._add((function.__code__, function.__defaults__, function.__kwdefaults__, free, named))

    def _add_what_names_reach(self) -> None:
        """A module can be passed around, so any name in any function may be its attribute."""
        done: set[tuple[int, str]] = set()
        taught: list[object] = []
        while found := [each for each in self._by_name() if each[:2] not in done]:
            for owner, name, value, target in found:
                done.add((owner, name))
                taught.append(target)
                self._called += [value] if type(value) is FunctionType else []
                self._write(name)
                self._add(value)
        known = {*map(id, taught)}
        if any(id(each) not in known and not _versioned_name(each) for each in self._called):
            raise Unknowable

    def _by_name(self) -> Iterator[tuple[int, str, object, object]]:
        """Modules' attributes, and the `@overload`s that apply, each with what it overloads."""
        for module in self._modules:
            for name in sorted(self._names):
                if hasattr(module, name):
                    yield id(module), name, getattr(module, name), None
        if (templates := sys.modules.get("numba.core.typing.templates")) is None:
            return
        for template in (
            *templates.builtin_registry.functions,
            *templates.builtin_registry.attributes,
        ):
            if (overload := getattr(template, "_overload_func", None)) is None:
                continue
            target, is_numbas = template.key, _package(overload.__module__) in ("numba", "fastpg")
            name = getattr(template, "_attr", None) or getattr(target, "__name__", "")
            is_reached = id(target) in self._reached
            if name.endswith("getattr"):  # Numba's own, which freezes a module's attribute
                self._overloads.add(template)
            if is_numbas and is_reached and not _versioned_name(target):  # `register_jitable`
                yield id(template), name, template._jit_options, target
            elif not is_numbas and (is_reached or name in self._names):
                self._overloads.add(template)
                yield id(template), name, (overload, getattr(template, "_jit_options", 0)), target


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        yield from _globals_in(constant) if isinstance(constant, CodeType) else ()


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _is_numba_type(value: object) -> bool:
    return is_instance(value, "numba.core.types", "Number") or is_instance(
        value, "numba.core.types", "Boolean"
    )


def _versioned_name(value: Any) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__ if _package(value.__name__) in _VERSIONED else None
    module, name = getattr(value, "__module__", "numpy"), getattr(value, "__name__", "")
    is_there = _package(module) in _VERSIONED and getattr(sys.modules.get(module), name, 0) is value
    return f"{module}.{name}" if is_there else None
