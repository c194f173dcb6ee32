"""The CPUs and the memory that this process may use, which in a container are not the machine's."""

import functools
import math
import os


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
    else:
        allowed = os.cpu_count() or 1
    return max(round(min(allowed, _cpu_quota())), 1)


@functools.cache
def _cpu_quota() -> float:
    import proclimits

    return proclimits.get_cpu_limit() or math.inf


def free_memory() -> int:
    """Bytes that can still be filled before the process is killed or the machine swaps."""
    import proclimits
    import psutil

    on_machine, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    return on_machine if budget is None else min(on_machine, budget.available)
