"""Loading kernels, caching them and sizing work, in processes that have little to spare."""

import ast
import os
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import proclimits
import pytest

import fastpg
from fastpg.compiler import cache
from fastpg.runtime import limits, threads
from fastpg.runtime._launch import Kernel
from fastpg.runtime.signals import signals_deferred

SMALL = "import fastpg; print(fastpg.discounted_returns([1.0, 2.0], gamma=0.5))"
WHERE = "from fastpg.compiler.cache import cache_directory; print(cache_directory())"


def test_kernels_load_when_every_free_page_is_far_from_the_next(run_python):
    code = """
        import ctypes, mmap, fastpg
        from fastpg.compiler import machine

        libc, page, gap = ctypes.CDLL(None), mmap.PAGESIZE, 3 * 2**30
        libc.mmap.restype = ctypes.c_size_t

        def reserve(size):
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            return libc.mmap(None, ctypes.c_size_t(size), 0, flags, -1, ctypes.c_long(0))

        def load_among_holes(code, load=machine.load):
            start = reserve(4 * gap)
            while reserve(page) > start:  # fills the holes that there are
                pass
            for index in range(4):
                libc.munmap(ctypes.c_size_t(start + index * gap + page), ctypes.c_size_t(page))
            return load(code)

        machine.load = load_among_holes
        print(fastpg.PPO("CartPole-v1", seed=0).learn(steps=1).steps[-1])
    """
    assert run_python(code) == "2048\n"


def test_the_digest_covers_all_that_kernels_import():
    covered = set(map(Path, cache.compiled_sources()))
    names = {
        name
        for file in covered
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom)
        for name in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
    }
    imported = {Path(fastpg.__file__).parents[1] / f"{name.replace('.', '/')}.py" for name in names}
    uncovered = {file.parent.name for file in imported - covered if file.exists()}
    assert uncovered == {"runtime", "data"}  # only Python's side of a kernel uses these


def test_the_compilers_and_their_settings_choose_the_cache(run_python, tmp_path):
    usual = run_python(WHERE)
    assert run_python(WHERE, NUMBA_NUM_THREADS=1) == usual
    others = [run_python(WHERE, NUMBA_OPT=0), run_python(WHERE, NUMBA_LOOP_VECTORIZE=0)]
    (tmp_path / ".numba_config.yaml").write_text("opt: 1")
    others.append(run_python(WHERE))
    (tmp_path / "numba").mkdir()
    for name in ("__init__.py", "_version.py"):
        (tmp_path / "numba" / name).write_text("version = '99'")
    others.append(run_python(WHERE))
    assert len({usual, *others}) == 5


def test_records_of_another_class_or_nesting_get_their_own_code():
    first, second = (NamedTuple(name, [("x", int), ("y", int)]) for name in ("First", "Second"))
    calls, loaded = [(first(1, 2),), (second(1, 2),), ((1, 2),), (1, (2,)), (first(3, 4),)], []
    kernel = Kernel(lambda arguments: loaded.append(arguments) or len(loaded))
    assert [kernel.address(*arguments) for arguments in calls] == [1, 2, 3, 4, 1]
    assert len({repr(cache._type_of(arguments)) for arguments in calls}) == 4


def test_unused_builds_are_removed(run_python, tmp_path):
    root = tmp_path / "cache" / "fastpg"
    builds = [root / f"{age:016x}" for age in range(20)]
    for age, folder in enumerate([*builds, root / "notes"]):
        folder.mkdir(parents=True)
        (folder / "kernel").touch()
        os.utime(folder, (1e9 - age, 1e9 - age))
    run_python(SMALL, NUMBA_CACHE_DIR=tmp_path / "cache")
    assert [build for build in builds if build.exists()] == builds[: cache.KEPT_BUILDS - 1]
    assert len(list(root.iterdir())) == cache.KEPT_BUILDS + 1


def test_a_signal_waits_for_the_compiler_unless_it_is_repeated():
    seen = []
    usual = signal.signal(signal.SIGTERM, lambda *_: seen.append("handled"))
    with signals_deferred():
        signal.raise_signal(signal.SIGTERM)
        seen.append("compiled")
    with signals_deferred():
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        seen.append("compiled")
    signal.signal(signal.SIGTERM, usual)
    assert seen[:4] == ["compiled", "handled", "handled", "compiled"]


def test_ctrl_c_inside_llvm_stops_the_compiling_of_a_simulator(run_python):
    code = """
        import signal, fastpg, gymnasium.spaces as s
        from llvmlite.binding import ExecutionEngine

        def interrupted(engine, pointer, find=ExecutionEngine._find_module_ptr):
            ExecutionEngine._find_module_ptr = find
            signal.raise_signal(signal.SIGINT)
            return find(engine, pointer)

        ExecutionEngine._find_module_ptr = interrupted
        try:
            fastpg.NumbaEnv(lambda state, params, rng: None, lambda s, a, p, r: (1.0, True),
                            observation_space=s.Discrete(1), action_space=s.Discrete(2))
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_python(code) == "stopped\n"


@pytest.mark.parametrize(("quota", "expected"), [(0.2, 1), (1.2, 1), (2.9, 3), (None, 16)])
def test_threads_follow_the_cpu_quota(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: quota)
    monkeypatch.setattr(limits, "_cpu_quota", limits._cpu_quota.__wrapped__)
    monkeypatch.setattr(threads, "_chosen_threads", None)
    monkeypatch.delenv("FASTPG_NUM_THREADS", raising=False)
    assert fastpg.get_num_threads() == expected
    fastpg.set_num_threads(500)
    assert threads.threads_for(seconds=10) == expected


def test_a_batch_beyond_the_containers_memory_is_refused(monkeypatch):
    budget = proclimits.MemoryBudget(limit=2**28, used=2**27, available=2**27)
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: budget)
    policy = fastpg.CategoricalPolicy("CartPole-v1")
    with pytest.raises(MemoryError, match=r"needs 0\.19 GiB of memory; 0\.12 GiB is free"):
        fastpg.rollout("CartPole-v1", policy, steps=6000, num_envs=1000)
    assert np.shape(fastpg.rollout("CartPole-v1", policy, steps=60, num_envs=10).rewards) == (
        60,
        10,
    )
