"""Strict copies of every function that a user's code reaches. The originals are left untouched.

A dispatcher is the object that `@njit` returns, which compiles a function for each set of types.
However a compiled function is reached (by name, through a module or a tuple, as an overload or as
a method), Numba asks its type for the dispatcher that compiles it. While a user's code is being
compiled, the answer is our copy.
"""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType

import numba
from numba import types
from numba.core.ccallback import CFunc
from numba.core.errors import ForceLiteralArg, TypingError
from numba.core.registry import CPUDispatcher
from numba.core.typing import make_concrete_template
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher

from fastpg.compiler.kinds import Kind
from fastpg.compiler.strict.amendments import amended_numba
from fastpg.compiler.strict.generator import is_generator
from fastpg.compiler.strict.lowering import Origin, pipeline_like
from fastpg.compiler.strict.wrapping import code_within

_copies_of_numbas: weakref.WeakKeyDictionary[CPUDispatcher, "_Copy"] = weakref.WeakKeyDictionary()


class _Copy(CPUDispatcher):  # type: ignore[misc]
    """Keeps the original's signatures, typed locals and options, apart from `changes`."""

    def __init__(
        self, original: CPUDispatcher, changes: dict[str, bool | str], origin: Origin
    ) -> None:
        compiler = pipeline_like(original._compiler.pipeline_class, origin)
        super().__init__(
            original.py_func, original.locals, original.targetoptions | changes, compiler
        )
        self.origin = origin
        self._declared = [] if original._can_compile else original.nopython_signatures

    def get_function_type(self) -> Kind | None:
        """What lets functions of one signature be picked from a tuple at run time."""
        return types.FunctionType(self._declared[0]) if len(self._declared) == 1 else None

    def get_call_template(self, kinds: Sequence[Kind], named: dict[str, Kind]) -> object:
        if self._declared:
            return self._declared_template(kinds, named)
        plain = tuple(map(types.unliteral, kinds))
        if self.origin is not Origin.NUMBA and plain != tuple(kinds):
            # Unless it needs them, do not compile a helper again for every constant passed to it.
            with contextlib.suppress(ForceLiteralArg, TypingError):
                return super().get_call_template(plain, named)
        return super().get_call_template(kinds, named)

    def _declared_template(self, kinds: Sequence[Kind], named: dict[str, Kind]) -> object:
        parameters, kinds = self._compiler.fold_argument_types(kinds, named)
        name, declarable = self.py_func.__name__, tuple(map(_as_declared, kinds))
        chosen = self.typingctx.resolve_overload(name, self._declared, declarable, {})
        if chosen is None:
            raise TypingError(f"{name} takes {self._declared}, not {declarable}")
        arguments = tuple(map(_as_passed, chosen.args, kinds, strict=False))
        try:
            self.compile(chosen.return_type(*arguments))
        except TypingError:
            if not isinstance(chosen.return_type, types.Array):
                raise
            # It may return part of a read-only argument.
            self.compile(chosen.return_type.copy(readonly=True)(*arguments))
        template = make_concrete_template(name, name, [self.overloads[arguments].signature])
        return template, parameters, kinds, {}


def _as_declared(kind: Kind) -> Kind:
    """Signatures are written for what Python passes: writable arrays and NumPy's generator."""
    if type(kind) is types.Array:
        return kind.copy(readonly=False)
    return types.npy_rng if is_generator(kind) else kind


def _as_passed(declared: Kind, kind: Kind) -> Kind:
    if type(kind) is types.Array and not kind.mutable:
        return declared.copy(readonly=True)
    return kind if is_generator(kind) else declared


class StrictCopies:
    """The copies for one simulator or law. `vet` is shown each of the user's functions first."""

    def __init__(self, vet: Callable[[FunctionType], None], *, check_bounds: bool) -> None:
        self._vet, self._check_bounds = vet, check_bounds
        self._copies: dict[object, _Copy] = {}

    @property
    def functions(self) -> list[FunctionType]:
        """The user's Python functions that have been reached so far."""
        return [copy.py_func for copy in self._copies.values()]

    def of(self, function: object) -> _Copy:
        """The copy of a user's function, which may be plain or jitted."""
        if function not in self._copies:
            original = _as_dispatcher(function)
            self._vet(original.py_func)
            # Python runs a jitable function on NumPy's floats, like any other plain one.
            error_model = "numpy" if _is_jitable(original) else "python"
            changes = {"error_model": error_model, "fastmath": False} | original.targetoptions
            changes |= {"nopython": True, "forceobj": False, "forceinline": True}
            changes |= {"parallel": False, "no_cpython_wrapper": True}
            changes |= {"boundscheck": True} if self._check_bounds else {}
            self._copies[function] = _Copy(original, changes, self._origin(function, original))
        return self._copies[function]

    def _origin(self, function: object, dispatcher: CPUDispatcher) -> Origin:
        """Numba itself jits a `register_jitable` function, and an inner one that is passed on."""
        is_inner = any(
            copy.origin is Origin.PYTHON and dispatcher.__code__ in code_within(copy.__code__)
            for copy in self._copies.values()
        )
        is_plain = isinstance(function, FunctionType) or _is_jitable(dispatcher) or is_inner
        return Origin.PYTHON if is_plain else Origin.JITTED

    def in_use(self) -> contextlib.AbstractContextManager[None]:
        return amended_numba(self._stand_in)

    def _stand_in(self, dispatcher: CPUDispatcher) -> CPUDispatcher:
        if isinstance(dispatcher, CFunc | UFuncDispatcher):
            return self.of(dispatcher)
        if type(dispatcher) is not CPUDispatcher:
            return dispatcher
        package = dispatcher.py_func.__globals__.get("__name__", "").partition(".")[0]
        if package == "fastpg":
            return dispatcher
        if package != "numba":
            return self.of(dispatcher)
        # Numba's versions of NumPy's functions trust the indices and shapes that they are given.
        if dispatcher not in _copies_of_numbas:
            _copies_of_numbas[dispatcher] = _Copy(dispatcher, {"boundscheck": True}, Origin.NUMBA)
        return _copies_of_numbas[dispatcher]


def _as_dispatcher(function: object) -> CPUDispatcher:
    """An ordinary jitted function that means the same, and has compiled nothing new."""
    if isinstance(function, CPUDispatcher):
        return function
    if isinstance(function, CFunc | UFuncDispatcher):
        source = function._compiler if isinstance(function, CFunc) else function
        options = {"error_model": "numpy"} | source.targetoptions | {"nopython": True}
        return numba.jit(source.py_func, locals=source.locals, **options)
    return numba.njit(function, error_model="numpy")  # NumPy's floats divide by zero and go on


def _is_jitable(dispatcher: CPUDispatcher) -> bool:
    """Whether the dispatcher is one that Numba made for a `register_jitable` function."""
    return dispatcher.typingctx._get_global_type(dispatcher.py_func) is not None
