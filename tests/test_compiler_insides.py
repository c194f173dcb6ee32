"""Each private interface of Numba and llvmlite that docs/compiler.md lists, tested by itself."""

import ast
import importlib
import math
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, register_jitable

from fastpg.compiler import cache, kinds, machine
from fastpg.compiler.fingerprint import Fingerprint
from fastpg.compiler.objects import kernel_module
from fastpg.compiler.simd import lanes, memory, values
from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.strict import copies, faults, named
from fastpg.compiler.strict.amendments import amended_numba
from fastpg.compiler.strict.faults import attempt
from fastpg.compiler.strict.generator import generator_on
from fastpg.compiler.strict.results import read_only
from fastpg.compiler.user_code import UserCode, call_with_arrays
from fastpg.compiler.vector_math import with_vector_math
from fastpg.data.named import NamedParams
from fastpg.records import Task

ROOT = Path(__file__).parents[1]
COMPILER = ROOT / "fastpg" / "compiler"
SOURCES = {
    path.relative_to(COMPILER).as_posix(): ast.parse(path.read_text())
    for path in COMPILER.rglob("*.py")
}
# Each row of the table, as the sets of names that its cells quote.
ROWS = [
    [set(re.findall("`(.+?)`", cell)) for cell in line.strip("|").split("|")]
    for line in (ROOT / "docs" / "compiler.md").read_text().splitlines()
    if "| `test_" in line
]


def private_names(tree):
    """What a module imports from inside Numba, and other objects' private attributes."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if re.match(r"numba\.(?!types$|extending\.[a-z])|llvmlite.*\._", name):
                    yield name
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield from re.findall("^_(?!_|fields$|make$).*", node.attr)  # named tuples' are public


def test_the_list_is_complete_and_current():
    used = {(name, module) for module, tree in SOURCES.items() for name in private_names(tree)}
    listed = {(name, module) for names, modules, *_ in ROWS for name in names for module in modules}
    assert not used - listed
    imports = {name for name, _ in listed if name.startswith("numba.")}
    assert not imports - {name for name, _ in used}
    assert {test for *_, tests in ROWS for test in tests} <= globals().keys()


def test_no_deprecated_interface_is_named():
    nodes = [node for tree in SOURCES.values() for node in ast.walk(tree)]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert not attributes & {"as_pointer", "pointee", "get_pointee_abi_size"}
    assert "llvm.initialize" not in {ast.unparse(n) for n in nodes if isinstance(n, ast.Attribute)}


def test_our_pointers_are_opaque():
    """llvmlite prints a typed pointer with a star."""
    signature = ir.FunctionType(ir.VoidType(), [values.OPAQUE_POINTER, values.INT64])
    function = ir.Function(ir.Module(), signature, "everything")
    builder = ir.IRBuilder(function.append_basic_block())
    with values.emitting_into(builder):
        given = values.Address(function.args[0], values.FLOAT64)
        number, local = values.Value(function.args[1]), memory.stack_array(16, values.FLOAT64)
        for wanted in (None, lanes.first_lanes(number)):
            lanes.store(local, lanes.load(given + 1, wanted), wanted)
        lanes.prefetch(given)
        memory.copy(given, memory.aligned(local), number)
        given[0] = memory.fetch_add(values.pointer_at(number, values.INT64), 1)
        memory.call_with_struct(number, (given, local[0]))
    assert "getelementptr double, ptr" in str(function.module)
    assert "*" not in str(function.module)


def test_typed_pointers_can_be_switched_off(run_python, tmp_path):
    script = """
        import fastpg
        from llvmlite import ir

        print(ir.IntType(8).as_pointer())
        print(fastpg.gae([1, 1], [2, 2], gamma=1, lam=0.5, last_value=4))
        env = fastpg.make("MountainCar-v0")
        env.reset(seed=0)
        print(env.step(0)[1])
    """
    printed = run_python(
        script, LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS=0, NUMBA_CACHE_DIR=tmp_path
    )
    assert printed.splitlines() == ["ptr", "[2.5 3. ]", "-1.0"]


def test_constants_share_one_compilation():
    twice = jit(lambda x: 2 * x)
    assert numba.njit(lambda: twice(1) + twice(2))() == 6
    assert twice.signatures == [(types.int64,)]


def test_lowering_is_handed_a_context_and_a_signature():
    handed = []

    @intrinsic
    def spy(typing_context):
        def generate(context, builder, signature, arguments):
            handed.extend([context, signature])
            return context.get_dummy_value()

        return types.none(), generate

    swapped = inline(lambda first, second: (second, first))
    assert numba.njit(lambda x: (spy(), swapped(x, x + 1)))(1) == (None, (2, 1))
    assert isinstance(handed[0], BaseContext) and isinstance(handed[1], Signature)


def test_a_typing_error_is_retried_with_literals():
    repeated = inline(lambda x, times: sum(x for _ in range(times)))
    assert numba.njit(lambda x: repeated(x, 3))(2) == 6


def test_a_generator_holds_its_stream():
    @numba.njit
    def seen_through_it(word):
        stream = memory.stack_array(1, np.int64)
        stream[0] = word
        return generator_on(stream).stream[0]

    assert seen_through_it(7) == 7


def test_kinds():
    assert numba.typeof(Task(0, 1, 0, 0, 0)).instance_class is Task
    assert kinds.is_boxed_number(numba.typeof(np.array(1.0)))
    assert not kinds.is_boxed_number(numba.typeof(np.ones(1)))
    assert kinds.holds_reals(numba.typeof(((True,), (False,))))
    assert not kinds.holds_reals(numba.typeof(np.ones(1, complex)))


def run(module, *arrays):
    return call_with_arrays(machine.load(machine.target_machine().emit_object(module)), *arrays)


def test_a_cfunc_becomes_an_object_file():
    arrays = np.array([7]), np.array([2])
    module = kernel_module(lambda first, second: first[0] - second[0], arrays)
    assert run(module, *arrays) == 5
    assert not [
        function.name
        for function in module.functions
        if function.is_declaration and not function.name.startswith("llvm.")
    ]


def test_library_calls_are_vectorised():
    def sines(angles, count):
        for index in range(count[0]):
            angles[index] = math.sin(angles[index])
        return 0

    arrays = np.arange(99.0), np.array([99])
    module = with_vector_math(kernel_module(sines, arrays))
    assert re.search(r"fmuladd\.v\d+f64", str(module))
    run(module, *arrays)
    np.testing.assert_allclose(arrays[0], np.sin(np.arange(99.0)), atol=1e-15)


@pytest.mark.parametrize("package", ["numba", "llvmlite"])
def test_version_files_hold_the_versions(package):
    text = Path(cache._version_file(package)).read_text()
    assert importlib.import_module(package).__version__ in text


def strictly(function):
    """Compiles a user's function of an array of two, and gives a call that returns or raises."""
    code = UserCode()
    copy = code.strict(function)

    @jit
    def call(numbers, out):
        out[0] = copy(read_only(numba.carray(numbers, 2)))

    out = np.zeros(1)
    address = machine.load(
        *code.compile(lambda x, y: attempt(call, (x, y)), (out, out), [function])[:2]
    )

    def compiled(*numbers):
        if fault := call_with_arrays(address, np.array(numbers, float), out):
            error, status = faults.read(fault)
            error.add_note(code.places[status].source)
            raise error
        return out[0]

    return compiled


def test_a_fault_carries_the_exception_and_its_line():
    def picky(x):
        if x[0] < 0:
            raise KeyError("negative")
        return x[1]

    compiled = strictly(picky)
    assert compiled(1, 2) == 2
    with pytest.raises(KeyError, match="negative") as caught:
        compiled(-1, 2)
    assert caught.value.__notes__ == ['raise KeyError("negative")']


def test_an_exception_can_hold_a_run_time_value():
    def picky(x):
        if x[0] < 0:
            raise ValueError(x[1])
        return 0.0

    with pytest.raises(ValueError, match=r"2\.5"):
        strictly(picky)(-1, 2.5)


def test_guards_raise():
    compiled = strictly(lambda x: math.sqrt(x[0]) + x[np.ones(int(x[1]), np.bool_)][0])
    assert compiled(4, 2) == 6
    with pytest.raises(ValueError, match="math domain error"):
        compiled(-4, 2)
    with pytest.raises(IndexError, match="boolean index"):
        compiled(4, 1)


def test_a_flag_follows_every_version_of_a_variable():
    def versioned(x):
        if x[1]:
            y = x[0]
        y = y + 1
        y = y * 2
        return y

    compiled = strictly(versioned)
    assert compiled(2, 1) == 6
    with pytest.raises(UnboundLocalError, match="'y'") as caught:
        compiled(2, 0)
    assert caught.value.__notes__ == ["y = y + 1"]


def test_an_inner_functions_unassigned_variable_is_refused():
    def outer(x):
        def positive(number):
            if number > 0:
                kept = number
            return kept

        return positive(x[0])

    with pytest.raises(TypeError, match=r"cannot compile outer\(\) at"):
        strictly(outer)


def test_wrapping_is_traced_through_statements():
    compiled = strictly(lambda x: np.uint8(x[0]) * 2**62 * 4 + int(np.uint8(x[1])) * 2**62)
    assert compiled(1, 1) == 2**62
    with pytest.raises(OverflowError):
        compiled(1, 2)


def test_a_refusal_names_the_line():
    def mistaken(x):
        return x.no_such_thing

    line = mistaken.__code__.co_firstlineno + 1
    with pytest.raises(TypeError, match=rf"mistaken\(\) at \S+:{line}:\nA vector has no 'no_such"):
        strictly(mistaken)


def test_words_are_read_by_name():
    dtype = np.dtype([("flag", "?"), ("pair", "i4", 2), ("last", "f4")], align=True)
    params = NamedParams({"count": 3, "table": np.arange(6.0).reshape(2, 3)})
    record_at, tuple_at = named.record_reader(dtype), named.tuple_reader(params.example())
    leading, code = named.leading_numbers(dtype, 3), UserCode()

    def fill(state, params):
        state.flag, state.pair = True, params.table[1, 2] + params.count

    strict_fill = code.strict(fill)

    def run(state, words, out):
        strict_fill(record_at(state), tuple_at(words))
        leading(out, state)
        return 0

    arrays = np.zeros(2), params.words, np.zeros(4)
    call_with_arrays(machine.load(*code.compile(run, arrays, [fill])[:2]), *arrays)
    assert arrays[2].tolist() == [1, 8, 8, 0]


def test_unsupported_bytecode_is_a_refusal():
    def importing(x):
        import os

        return os.getpid()

    with pytest.raises(TypeError, match=r"Numba cannot compile importing\(\)"):
        strictly(importing)


def test_a_copy_can_demand_a_literal():
    @numba.njit
    def pick(pair, index):
        return pair[numba.literally(index)]

    assert strictly(lambda x: pick((True, x[1]), 1))(0, 5) == 5


def test_a_copy_keeps_its_signature():
    third = numba.njit("float32(float64)", inline="always")(lambda x: x / 3)
    assert strictly(lambda x: third(x[0]))(1, 0) == float(np.float32(1 / 3))


def test_every_decorator_gives_up_its_function():
    def half(x):
        return x / 2

    for wrapped in (numba.cfunc("f8(f8)")(half), numba.vectorize(half)._dispatcher):
        assert copies._as_dispatcher(wrapped).py_func is half
    assert not copies._is_jitable(numba.njit(half))
    jitable = numba.njit(register_jitable(half))
    jitable.typingctx.refresh()
    assert copies._is_jitable(jitable)


def test_calls_are_redirected_only_while_amended(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    original, other = numba.njit(lambda: 1), numba.njit(lambda: 2)
    with amended_numba(lambda dispatcher: other):
        assert numba.config.BOUNDSCHECK is None
        assert numba.njit(lambda: original())() == 2
    assert numba.njit(lambda: original())() == 1


def test_a_vectorized_function_can_raise():
    root = numba.vectorize(["f8(f8)"])(lambda x: math.sqrt(x))
    compiled = strictly(lambda x: root(x)[1])
    assert compiled(1, 9) == 3
    with pytest.raises(ValueError, match="math domain error"):
        compiled(-1, 9)


def add_in_place(x):
    x += 1
    return 0.0


def write_through_iterator(x):
    for view in np.nditer(x):
        view[()] = 0
    return 0.0


@pytest.mark.parametrize("writer", [add_in_place, write_through_iterator])
def test_read_only_arrays_stay_so(writer):
    with pytest.raises(TypeError, match="read-only"):
        strictly(writer)


def test_a_large_global_is_frozen():
    table = np.ones(200_000)
    compiled = strictly(lambda x: table[int(x[0])])
    table[:] = 2
    assert compiled(7, 0) == 1


@pytest.mark.parametrize(("turns", "is_hinted"), [(4, True), (400, False)])
def test_short_loops_are_unrolled(monkeypatch, turns, is_hinted):
    def powers(x):
        total = x[0]
        for _ in range(turns):
            total *= x[1]
        return total

    hints, add_metadata = [], ir.Module.add_metadata
    monkeypatch.setattr(
        ir.Module, "add_metadata", lambda *given: hints.append(given[1]) or add_metadata(*given)
    )
    assert strictly(powers)(1, 2) == 2.0**turns
    assert (["llvm.loop.unroll.full"] in hints) == is_hinted


def test_a_helper_is_left_as_a_draft():
    @jit
    def doubled(x):
        return x + x

    @jit
    def quadrupled(x):
        return doubled(doubled(x))

    def run(numbers):
        numbers[0] = quadrupled(numbers[0])
        return 0

    module = kernel_module(run, (np.ones(1),))
    (draft,) = (each.library for each in quadrupled.overloads.values())
    assert re.search("call .*doubled", draft.get_llvm_str())
    assert not re.search("call .*doubled", str(module))


def test_an_overload_can_be_made_to_forget():
    gains = [1.0]

    def drag(x): ...

    @numba.extending.overload(drag)
    def _drag(x):
        gain = gains[0]
        return lambda x: gain * x

    assert numba.njit(lambda: drag(1.0))() == 1
    gains[0] = 2.0
    Fingerprint(lambda: drag(1.0)).forget_overloads()
    assert numba.njit(lambda: drag(1.0))() == 2


def test_a_fingerprint_covers_numbas_options():
    def caller(decorate):
        helper = decorate(lambda x: 2 * x)
        return lambda x: helper(x)

    decorators = [numba.njit, numba.njit("f4(f4)"), numba.njit(fastmath=True)]
    decorators += [register_jitable, register_jitable(fastmath=True)]
    digests = [Fingerprint(caller(each)).digest for each in (*decorators, numba.njit)]
    assert len(set(digests)) == len(decorators)


def test_the_runtime_starts_without_compiling(run_python):
    code = """
        import llvmlite.binding as llvm
        from fastpg.compiler.user_cache import _load_numbas_helpers
        _load_numbas_helpers()
        print(bool(llvm.address_of_symbol("NRT_MemInfo_alloc_aligned")))
    """
    assert run_python(code) == "True\n"
