import os
import subprocess
import sys
import textwrap

import pytest

import fastpg


@pytest.fixture
def threads():
    """Sets the number of threads for one test."""
    usual = fastpg.get_num_threads()
    yield fastpg.set_num_threads
    fastpg.set_num_threads(usual)


@pytest.fixture
def start_python(tmp_path):
    """Starts a script in a new process, in the test's own folder."""
    started = []

    def start(code, *arguments, **environment):
        script = tmp_path / f"script{len(started)}.py"
        script.write_text(textwrap.dedent(code))
        process = subprocess.Popen(
            [sys.executable, script, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def run_python(start_python):
    """Runs a script to a clean exit, and returns what it printed."""

    def run(*arguments, **environment):
        process = start_python(*arguments, **environment)
        printed, complaints = process.communicate(timeout=600)
        assert process.returncode == 0, complaints
        return printed

    return run
