import os
import signal
import subprocess
import sys
import textwrap

import pytest

import fastpg
from fastpg.runtime import limits


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test was skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and session.config.getoption("no_skips") and reporter.stats.get("skipped"):
        reporter.write_line("\nfailing because tests were skipped")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def threads(monkeypatch):
    """Sets the number of threads for one test, as if there were CPUs for all of them."""
    usual = fastpg.get_num_threads()
    monkeypatch.setattr(limits, "usable_cpus", lambda: 64)
    yield fastpg.set_num_threads
    fastpg.set_num_threads(usual)


@pytest.fixture
def start_python(tmp_path):
    """Starts a script in a new process, in the test's own folder."""
    started = []
    # A shell's background jobs ignore Ctrl-C, and the scripts would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)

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
    signal.signal(signal.SIGINT, inherited)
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
