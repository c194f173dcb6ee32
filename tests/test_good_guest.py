"""Threads, forks and caches, each in a process of its own."""

import multiprocessing

import pytest

WORK = """
        import hashlib, os, sys, threading
        import numpy as np
        import fastpg

        def work(seed=0):
            agent = fastpg.PPO("CartPole-v1", seed=seed, n_steps=64, num_envs=128, n_epochs=1)
            agent.learn(steps=1)
            returns = fastpg.discounted_returns(np.ones((512, 2048)), gamma=0.9)
            return hashlib.md5(agent.policy.params.tobytes() + returns.tobytes()).hexdigest()
"""
SMALL = "import fastpg; print(fastpg.discounted_returns([1.0, 2.0], gamma=0.5))"


def test_blas_threads_do_not_change_the_bits(run_python):
    code = """
        import hashlib, numpy as np
        from fastpg.runtime import blas
        for size in (31, 65, 105):
            matrix = np.random.default_rng(0).normal(size=(size, size))
            for result in blas.inv(matrix), blas.solve(matrix, matrix[0]), blas.eigh(matrix)[1]:
                print(hashlib.md5(result.tobytes()).hexdigest())
    """
    assert len({run_python(code, OPENBLAS_NUM_THREADS=count) for count in (1, 2)}) == 1


def test_eight_calling_threads(run_python):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(work, range(32)))
        print(together == [work(seed) for seed in range(32)])
    """
    assert run_python(WORK + code, FASTPG_NUM_THREADS=3) == "True\n"


@pytest.mark.parametrize("after_torch", [False, True])
def test_fork_after_use(run_python, after_torch):
    if after_torch:
        pytest.importorskip("torch")
    code = f"""
        if {after_torch}:
            import torch
            torch.ones(500, 500) @ torch.ones(500, 500)
            usual = torch.get_num_threads()
        expected = work()
        if not (child := os.fork()):
            os._exit(work() != expected or threading.active_count() < 2)
        print(os.waitpid(child, 0)[1], not {after_torch} or usual == torch.get_num_threads())
    """
    assert run_python(WORK + code, FASTPG_NUM_THREADS=2) == "0 True\n"


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_multiprocessing(run_python, method):
    code = """
        if __name__ == "__main__":
            import multiprocessing
            expected = [work(0), work(1)]
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(pool.map(work, [0, 1]) == expected)
    """
    assert run_python(WORK + code, method) == "True\n"


def test_work_at_interpreter_exit(run_python):
    code = """
        import atexit
        atexit.register(lambda expected=work(): print(work() == expected))
    """
    assert run_python(WORK + code) == "True\n"


def test_the_hosts_settings_are_left_alone(run_python):
    code = """
        import pickle, random
        def settings():
            generators = random.getstate(), np.random.get_state()
            return pickle.dumps((dict(os.environ), generators, np.geterr()))
        before = settings()
        work()
        fastpg.discounted_returns(np.ones(2, np.float32), gamma=1, mask=np.ones(2, np.int16))
        print(settings() == before, threading.active_count())
    """
    assert run_python(WORK + code, FASTPG_NUM_THREADS=1) == "True 1\n"


def test_racing_first_calls_and_a_damaged_cache(start_python, run_python, tmp_path):
    racers = [start_python(SMALL, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(6)]
    assert {racer.communicate()[0] for racer in racers} == {"[2. 2.]\n"}
    (cached,) = tmp_path.glob("cache/fastpg/*/*-*")
    good = cached.read_bytes()
    for damaged in (b"", good[:-9], good[:200] + bytes(200) + good[400:]):
        cached.write_bytes(damaged)
        assert run_python(SMALL, NUMBA_CACHE_DIR=tmp_path / "cache") == "[2. 2.]\n"
        assert len(cached.read_bytes()) == len(good)


def test_no_writable_cache(run_python, tmp_path):
    (tmp_path / "file").touch()
    assert run_python(SMALL, NUMBA_CACHE_DIR=tmp_path / "file" / "cache") == "[2. 2.]\n"


def test_warmup_leaves_nothing_to_compile(run_python, tmp_path):
    code = """
        import sys, fastpg.algorithms.catalog
        if sys.argv[1:]:
            fastpg.warmup("CartPole-v1")
        else:
            for algorithm in fastpg.algorithms.catalog.ALGORITHMS.values():
                algorithm("CartPole-v1").learn(episodes=120)
            print("numba" in sys.modules)
    """
    run_python(code, "warm", NUMBA_CACHE_DIR=tmp_path / "cache")
    assert run_python(code, NUMBA_CACHE_DIR=tmp_path / "cache") == "False\n"
