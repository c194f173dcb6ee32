"""Running a snippet in a new Python process."""

import os
import subprocess
import sys
import textwrap


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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
