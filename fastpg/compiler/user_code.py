"""Compiling kernels around users' own functions, and saying what is wrong with those."""

import ctypes
import dis
import inspect
import itertools
import linecache
import os
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from fastpg.compiler import machine
from fastpg.compiler.slips import in_plain_words
from fastpg.runtime.arrays import Array

_RANDOM_MODULES = ("numpy.random", "random")


def plain(function: object) -> types.FunctionType:
    """The Python function, if Numba has wrapped it."""
    return cast(types.FunctionType, getattr(function, "py_func", function))


def described(function: object, lines: Sequence[int] = ()) -> str:
    """The function's name and file, with these lines or else its first."""
    code = plain(function).__code__
    shown = " or ".join(map(str, lines or [code.co_firstlineno]))
    return f"{code.co_name}() at {code.co_filename}:{shown}"


def described_returning(function: object) -> str:
    instructions = dis.get_instructions(plain(function))
    lines = {_line(each) for each in instructions if each.opname.startswith("RETURN_")}
    return described(function, sorted(lines))


def check_function(role: str, function: object, parameters: Sequence[str]) -> None:
    if not isinstance(plain(function), types.FunctionType):
        raise TypeError(f"{role} must be a function of ({', '.join(parameters)}), not {function!r}")
    try:
        inspect.signature(plain(function)).bind(*parameters)
    except TypeError:
        raise TypeError(f"{described(function)} must take ({', '.join(parameters)})") from None


class Place(NamedTuple):
    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.function}() at {self.file}:{self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class MachineCode(NamedTuple):
    """An object file, the symbols that it needs, and whether another process could load it."""

    code: bytes
    imports: list[str]
    is_portable: bool


class UserCode:
    """Compiles kernels around one simulator's or one law's functions, and all that those call."""

    def __init__(self, *, check_bounds: bool = True) -> None:
        from fastpg.compiler.strict.copies import StrictCopies

        self._copies = StrictCopies(_refuse_global_randomness, check_bounds=check_bounds)

    @property
    def functions(self) -> list[types.FunctionType]:
        """The user's, as far as they have been reached."""
        return self._copies.functions

    @property
    def places(self) -> dict[int, Place]:
        """The lines that their status codes stand for."""
        from fastpg.compiler.strict.faults import STATUS_CODES

        files = {function.__code__.co_filename for function in self.functions}
        return {code: Place(*place) for place, code in STATUS_CODES.items() if place[1] in files}

    def strict(self, function: object) -> Callable[..., Any]:
        """The form of a user's function that kernels call."""
        return self._copies.of(function)

    def compile(
        self, kernel: Callable[..., object], examples: tuple[object, ...], own: Sequence[object]
    ) -> MachineCode:
        """`kernel` calls the user's `own` functions."""
        from numba.core.errors import NumbaError, UnsupportedBytecodeError

        from fastpg.compiler.objects import holds_addresses, kernel_module
        from fastpg.compiler.vector_math import with_vector_math

        try:
            with self._copies.in_use():
                module = kernel_module(kernel, examples)
        except (NumbaError, UnsupportedBytecodeError) as error:
            raise TypeError(self._refusal(str(error), own)) from None
        module = with_vector_math(module)
        symbols = (*module.functions, *module.global_variables)
        imports = [symbol.name for symbol in symbols if symbol.is_declaration]
        code = bytes(machine.target_machine().emit_object(module))
        return MachineCode(code, imports, not holds_addresses(module))

    def _refusal(self, report: str, own: Sequence[object]) -> str:
        """Numba's report, cut down to its cause and the user's innermost line."""
        from fastpg.compiler.strict.results import MISTAKE

        report = re.sub(r"\x1b\[\d*m|Failed in nopython mode pipeline.*\n", "", report)
        if mistake := re.search(f"{MISTAKE}.*", report):
            returning = [each for each in own if _returns_something(each)] or own
            culprits = " or ".join(map(described_returning, returning))
            return f"Numba cannot compile {culprits}:\n{mistake[0]}"
        anywhere = " or ".join(map(described, own)), ""
        culprits, source = next(_lines_named(report, self._copies.functions), anywhere)
        # The user's code is compiled inside `attempt`, whose own rejection is beside the point.
        cause = report.split("raised a specific error:\n", 1)[-1].split("During: ")[0].strip()
        cause = cause.removeprefix("TypingError:").strip()
        return f"Numba cannot compile {culprits}:\n{in_plain_words(cause)}{source}"


def call_with_arrays(address: int, *arrays: Array) -> int:
    """Run a compiled kernel of several pointers, on this thread."""
    words = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)(words))


def _line(instruction: dis.Instruction) -> int:
    return (instruction.positions and instruction.positions.lineno) or 0


def _returns_something(function: object) -> bool:
    return any(
        last.opname.startswith("RETURN_")
        and (before if last.opname == "RETURN_VALUE" else last).argrepr != "None"
        for before, last in itertools.pairwise(dis.get_instructions(plain(function)))
    )


def _lines_named(report: str, functions: Sequence[types.FunctionType]) -> Iterator[tuple[str, str]]:
    """Each line of these functions that a report mentions, innermost first, with its text."""
    for match in re.finditer(r'File "(.+)", line (\d+)|During: .* at (.+) \((\d+)\)', report):
        file, line = os.path.abspath(match[1] or match[3]), int(match[2] or match[4])
        for function in reversed(functions):
            code = function.__code__
            lines = {number for *_, number in code.co_lines()}
            if os.path.abspath(code.co_filename) == file and line in lines:
                text = linecache.getline(code.co_filename, line).strip()
                yield described(function, [line]), text and f"\n    {text}"


def _refuse_global_randomness(function: types.FunctionType) -> None:
    for line, value in _references(function):
        owner = value if isinstance(value, types.ModuleType) else getattr(value, "__self__", None)
        module = owner.__name__ if isinstance(owner, types.ModuleType) else type(owner).__module__
        if module.removesuffix(".mtrand").removeprefix("_") in _RANDOM_MODULES:
            raise ValueError(
                f"{described(function, [line])} uses the global {module.removesuffix('.mtrand')}, "
                "which would ignore the seed; draw from the rng argument of reset or step"
            )


def _references(function: types.FunctionType) -> Iterator[tuple[int, object]]:
    """Every global and module attribute that the function names, with its line."""
    known = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
        value = None
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
                value = known.get(instruction.argval)
            elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD") and inspect.ismodule(value):
                value = getattr(value, instruction.argval, None)
            else:
                value = None
                continue
            yield _line(instruction), value
