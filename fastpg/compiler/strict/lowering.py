"""The last stage of compiling a user's function, in which Numba's typed code becomes LLVM's."""

import enum
import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.errors import TypingError
from numba.core.ir import SetAttr, Stmt
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import NativeLowering
from numba.core.typing import Signature
from numba.core.untyped_passes import InlineClosureLikes, InlineInlinables

from fastpg.compiler import tables
from fastpg.compiler.drafts import drafting
from fastpg.compiler.kinds import Kind
from fastpg.compiler.simd.values import BYTE, emitting_into
from fastpg.compiler.strict.faults import UNPLACED, status_code
from fastpg.compiler.strict.guards import GUARDS, Operation
from fastpg.compiler.strict.unbound import CheckReads
from fastpg.compiler.strict.unrolling import unroll_hints
from fastpg.compiler.strict.wrapping import exact_statements
from fastpg.runtime.arrays import Array

_environments: list[object] = []  # machine code holds their addresses, and is never unloaded


class _StandaloneLower(Lower):  # type: ignore[misc]
    """Makes code that depends neither on Numba's loader nor on what becomes of a global array."""

    def init(self) -> None:
        super().init()
        self.context: CPUContext = self.context.subtarget(
            get_constant_generic=self._constant, get_env_manager=self._environment
        )
        self._unguarded = self.context

    def _constant(self, builder: ir.IRBuilder, kind: Kind, value: object) -> ir.Value:
        if isinstance(kind, types.FunctionType) and isinstance(value, CPUDispatcher | CFunc):
            # Numba would take the original's address, without asking its type for the copy.
            named = types.Dispatcher(value)
            return self.context.cast(builder, self._constant(builder, named, value), named, kind)
        if isinstance(value, np.ndarray) and tables.is_table(value):
            return self._table(builder, kind, value)
        return CPUContext.get_constant_generic(self._unguarded, builder, kind, value)

    def _table(self, builder: ir.IRBuilder, kind: Kind, array: Array) -> ir.Value:
        symbol, table = tables.frozen(array)
        data = self.module.globals.get(symbol) or ir.GlobalVariable(self.module, BYTE, symbol)

        def linked(builder: ir.IRBuilder, address: int, info: str) -> ir.Value:
            return data if address == table.ctypes.data else data.type(None)  # or no Python object

        context = self._unguarded.subtarget(add_dynamic_addr=linked)
        return context.make_constant_array(builder, kind, table)

    def _environment(self, builder: ir.IRBuilder, return_pyobject: bool = False) -> object:
        """What `print`, and `raise` with run-time values, need to make Python objects."""
        _environments.append(self.env)
        address = self.context.add_dynamic_addr(builder, id(self.env), info="environment")
        body = self.context.get_env_body(builder, address)
        return self.context.get_python_api(builder).get_env_manager(self.env, body, address)


class _GuardingContext:
    """Guards the operations that a user wrote, but not those that Numba builds them from."""

    def __init__(self, context: CPUContext) -> None:
        self._context = context
        self.may_wrap = True  # of the integers in the statement that is being lowered

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)

    def get_function(self, function: Kind, signature: Signature) -> object:
        plain = self._context.get_function(function, signature)
        if isinstance(function, types.NumberClass):
            function = function.instance_type
        guard = GUARDS.get(function.typing_key if type(function) is types.Function else function)

        def guarded(
            builder: ir.IRBuilder, values: Sequence[ir.Value], loc: object = None
        ) -> ir.Value:
            perform = functools.partial(plain, builder, loc=loc)
            operation = Operation(self._context, signature, values, perform, may_wrap=self.may_wrap)
            with emitting_into(builder):
                return guard and guard(operation)

        return guarded if guard else plain


class _StrictLower(_StandaloneLower):
    """Adds the guards, and marks each exception with the line that it leaves from."""

    def init(self) -> None:
        super().init()
        self.context = _GuardingContext(self.context)
        self._hints = list(unroll_hints(self.func_ir, self.fndesc.typemap, self.module))

    def post_block(self, block: object) -> None:
        super().post_block(block)
        for looping, hint in self._hints:
            if looping is block:
                self.builder.block.terminator.set_metadata("llvm.loop", hint)

    def lower_inst(self, statement: Stmt) -> None:
        target = self.typeof(statement.target.name) if isinstance(statement, SetAttr) else None
        if isinstance(target, types.Record):
            return self._set_field(statement, target)
        if isinstance(target, types.BaseNamedTuple):
            raise TypingError("a named tuple is read-only", statement.loc)
        super().lower_inst(statement)

    def _set_field(self, statement: SetAttr, record: Kind) -> None:
        """As NumPy does: an array field takes what a slice would, and an integer one no NaN."""
        field, given = record.typeof(statement.attr), self.typeof(statement.value.name)
        value = self.loadvar(statement.value.name)
        if not isinstance(field, types.Array):
            if isinstance(field, types.Integer) and isinstance(given, types.Float):
                self._apply(int, [given], [value])  # for its guard
            return super().lower_inst(statement)  # type: ignore[no-any-return]
        target, read = self.loadvar(statement.target.name), self.context.get_getattr
        array = read(record, statement.attr)(
            self._unguarded, self.builder, record, target, statement.attr
        )
        kinds = [types.Array(field.dtype, field.ndim, "C"), types.ellipsis, given]
        self._apply(operator.setitem, kinds, [array, self.context.get_dummy_value(), value])

    def _apply(self, function: object, kinds: list[Kind], values: list[ir.Value]) -> None:
        typing = self.context.typing_context
        callee = typing.resolve_value_type(function)
        signature = typing.resolve_function_type(callee, tuple(map(types.unliteral, kinds)), {})
        if signature is None:
            raise TypingError(f"this field cannot hold {kinds[-1]}", self.loc)
        values[-1] = self.context.cast(self.builder, values[-1], kinds[-1], signature.args[-1])
        self.context.get_function(callee, signature)(self.builder, values)

    def setup_function(self, description: object) -> None:
        super().setup_function(description)
        self.builder.ret = functools.partial(self._return_status, self.builder.ret)

    def _return_status(
        self, return_plainly: Callable[[ir.Value], ir.Value], code: ir.Value
    ) -> ir.Value:
        if isinstance(code, ir.Constant) and code.constant != UNPLACED:
            return return_plainly(code)
        name = self.fndesc.qualname.rpartition(".")[2]
        here = code.type(status_code(name, self.loc.filename, self.loc.line))
        unplaced = self.builder.icmp_signed("==", code, code.type(UNPLACED))
        return return_plainly(self.builder.select(unplaced, here, code))


class _PythonLower(_StrictLower):
    """Also keeps Python's integers from wrapping."""

    def init(self) -> None:
        super().init()
        self._exact = exact_statements(self.func_ir, self.fndesc.typemap)

    def lower_inst(self, statement: Stmt) -> None:
        self.context.may_wrap = id(statement) not in self._exact
        super().lower_inst(statement)


@register_pass(mutates_CFG=True, analysis_only=False)
class _StandaloneLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "fastpg_standalone_lowering", _StandaloneLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _StrictLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "fastpg_strict_lowering", _StrictLower


@register_pass(mutates_CFG=True, analysis_only=False)
class _PythonLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "fastpg_python_lowering", _PythonLower


class Origin(enum.Enum):
    """Where a function comes from, which decides how strictly it is compiled."""

    NUMBA = enum.auto()  # one of Numba's own
    JITTED = enum.auto()  # a user's, written for Numba's integers
    PYTHON = enum.auto()  # a user's, written for Python's


_USERS_STAGES: dict[type, list[type]] = {
    # Once inner functions are pasted in, their uses of the outer one's variables can be seen.
    InlineClosureLikes: [InlineClosureLikes, CheckReads],
    # Pasting a helper into its caller would lose its signature and options.
    InlineInlinables: [],
}
_REPLACED_STAGES: dict[Origin, dict[type, list[type]]] = {
    Origin.NUMBA: {NativeLowering: [_StandaloneLowering]},
    Origin.JITTED: {NativeLowering: [_StrictLowering], **_USERS_STAGES},
    Origin.PYTHON: {NativeLowering: [_PythonLowering], **_USERS_STAGES},
}


@functools.cache
def pipeline_like(compiler: type, origin: Origin) -> type:
    """A Numba compiler class with our stages in place of some of its own."""
    return drafting(compiler, _REPLACED_STAGES[origin])
