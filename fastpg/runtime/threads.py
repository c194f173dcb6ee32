"""The thread count, and the lazy pool of helpers that share a kernel's tasks with its caller."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from fastpg.runtime import limits
from fastpg.runtime.checks import whole_number

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

MAX_THREADS = 1024
# Waking a helper takes tens of microseconds, so each must be given at least this much to do.
SECONDS_PER_THREAD = 50e-6

_chosen_threads: int | None = None
_works_alone = contextvars.ContextVar("works_alone", default=False)


def set_num_threads(n: int) -> None:
    """Use at most `n` threads, the caller's included. With 1, fastpg starts none.

    It never runs more threads than the process has CPUs, since they would only take turns.
    """
    global _chosen_threads
    _chosen_threads = whole_number("the number of threads", n, most=MAX_THREADS)


def get_num_threads() -> int:
    """The number set, else `FASTPG_NUM_THREADS`, else the CPUs that this process may use."""
    return _requested_threads() or limits.usable_cpus()


def _requested_threads() -> int | None:
    if _chosen_threads is not None:
        return _chosen_threads
    if setting := os.environ.get("FASTPG_NUM_THREADS", "").strip():
        number = int(setting) if setting.isdecimal() else setting
        return whole_number("FASTPG_NUM_THREADS", number, most=MAX_THREADS)
    return None


def is_worth_sharing(seconds: float) -> bool:
    return seconds >= 2 * SECONDS_PER_THREAD


def threads_for(seconds: float) -> int:
    """How many threads are worth using on work that takes one thread about this long."""
    if not is_worth_sharing(seconds) or _works_alone.get():
        return 1
    return min(int(seconds / SECONDS_PER_THREAD), usable_threads())


def work_alone() -> None:
    """Keep this thread's kernels to itself, since every other core has work of its own."""
    _works_alone.set(True)


def usable_threads() -> int:
    return min(_requested_threads() or MAX_THREADS, limits.usable_cpus())


def recruit(work: Callable[[int], None], worker: int) -> None:
    """Have a pool thread call `work(worker)`, without waiting for it."""
    # Executors refuse work at interpreter exit; the caller then does every task itself.
    with contextlib.suppress(RuntimeError):
        _pool(usable_threads() - 1 or 1).submit(work, worker)


@functools.lru_cache(maxsize=1)
def _pool(size: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(size, thread_name_prefix="fastpg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
