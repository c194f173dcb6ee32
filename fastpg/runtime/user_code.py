"""Compiling kernels around users' own functions. These are never cached, so never stale."""

import dis
import inspect
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fastpg.runtime import machine

_RANDOM_MODULES = ("numpy.random", "random")


def plain(function: Any) -> Any:
    """The Python function, if Numba has wrapped it."""
    return getattr(function, "py_func", function)


def described(function: Any) -> str:
    code = plain(function).__code__
    return f"{code.co_name}() at {code.co_filename}:{code.co_firstlineno}"


def check_function(role: str, function: Any, parameters: Sequence[str]) -> None:
    if not isinstance(plain(function), types.FunctionType):
        raise TypeError(f"{role} must be a function of ({', '.join(parameters)}), not {function!r}")
    try:
        inspect.signature(plain(function)).bind(*parameters)
    except TypeError:
        raise TypeError(f"{described(function)} must take ({', '.join(parameters)})") from None
    for user, value in _references(plain(function), set()):
        owner = value if isinstance(value, types.ModuleType) else getattr(value, "__self__", None)
        module = owner.__name__ if isinstance(owner, types.ModuleType) else type(owner).__module__
        if module.removesuffix(".mtrand").removeprefix("_") in _RANDOM_MODULES:
            raise ValueError(
                f"{described(user)} uses the global {module.removesuffix('.mtrand')}, which would "
                "ignore the seed; draw from the rng argument of reset or step"
            )


def _references(function: Any, seen: set[Any]) -> Iterator[tuple[Any, Any]]:
    """Every global and module attribute that the function, or one that it calls, names."""
    seen.add(function)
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
            yield function, value
            if hasattr(value, "py_func") and plain(value) not in seen:
                yield from _references(plain(value), seen)


def compile_around(
    kernel: Callable[..., Any], examples: tuple[object, ...], own: Sequence[Any]
) -> int:
    """The address of `kernel`, which calls the user's `own` functions."""
    from numba.core.errors import NumbaError, UnsupportedBytecodeError

    from fastpg.kernels.own_functions import MISTAKE
    from fastpg.runtime.compiler import kernel_module
    from fastpg.simd.vector_math import with_vector_math

    try:
        module = kernel_module(kernel, examples)
    except (NumbaError, UnsupportedBytecodeError) as error:
        text = re.sub(r"\x1b\[\d*m|Failed in nopython mode pipeline.*\n", "", str(error))
        text = next(iter(re.findall(f"{MISTAKE}.*", text)), text)
        named = [each for each in own if f"<function {plain(each).__qualname__} " in text]
        culprits = " or ".join(map(described, named or own))
        raise TypeError(
            f"Numba cannot compile {culprits}:\n{text.split('During: ')[0].strip()}"
        ) from None
    return machine.load(machine.target_machine().emit_object(with_vector_math(module)))
