"""Running code in new Python processes."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def _claim_a_core(cores):
    os.sched_setaffinity(0, {cores.get()})


def side_by_side(function, jobs):
    """`function(*job)` for each job, in processes that have one core each. Linux."""
    context, cores = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    unclaimed = context.SimpleQueue()
    for core in cores:
        unclaimed.put(core)
    with ProcessPoolExecutor(len(cores), context, _claim_a_core, (unclaimed,)) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


def peak_growth(setup, statement):
    """How far `statement` raises the peak resident memory, in bytes, and what it printed. Linux."""
    *printed, growth = python(
        f"""
import re, numpy as np, fastpg
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
{setup}
open("/proc/self/clear_refs", "w").write("5")
before = peak()
{statement}
print(peak() - before)
"""
    ).split()
    return int(growth), *map(float, printed)
