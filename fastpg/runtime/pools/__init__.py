"""Running calls in other processes: workers of our own, or those of a user's executor."""

from concurrent.futures import Executor

from fastpg.runtime.checks import whole_number
from fastpg.runtime.pools.base import Pool
from fastpg.runtime.pools.executors import DaskPool, ExecutorPool

MOST_WORKERS = 1024


def pool_for(
    executor: Executor | Pool | None, workers: int | None, *, runs_in_threads: bool
) -> Pool | None:
    """Work that `runs_in_threads` has every core already, and needs no workers."""
    if workers is not None and whole_number("workers", workers, least=0, most=MOST_WORKERS):
        if executor is not None:
            raise ValueError("give either workers or executor")
        if runs_in_threads:
            return None
        from fastpg.runtime.pools.workers import Workers  # slow to import

        return Workers(int(workers))
    if executor is None or isinstance(executor, Pool):
        return executor
    if not hasattr(executor, "submit"):
        raise ValueError(f"executor must be a concurrent.futures executor, not {executor!r}")
    is_dask = type(executor).__module__.startswith("distributed.")
    return DaskPool(executor) if is_dask else ExecutorPool(executor)
