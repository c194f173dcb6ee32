"""Races fastpg against its peers, and prints a table of ratios after the run.

Contenders take turns, and each one's time is the median of its turns.
"""

import math
import statistics
import time

import pytest

ROWS = []
SECONDS_PER_TURN = 0.01


def repeated(function):
    """A function that makes enough calls to fill a turn, and how many that is."""
    function()
    began = time.perf_counter()
    function()
    calls = math.ceil(SECONDS_PER_TURN / (time.perf_counter() - began))

    def turn():
        for _ in range(calls):
            function()

    return turn, calls


def settle(function, calls):
    time.sleep(0.005)  # lets the previous contender's threads stop spinning
    if calls > 1:
        function()


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


@pytest.fixture
def report(request):
    """Adds a line to the table."""
    return lambda text: ROWS.append((request.node.name.removeprefix("test_"), text))


@pytest.fixture
def race(benchmark, report):
    """Times `ours` against each of `peers`; returns every contender's seconds per call."""

    def run(ours, peers, *, target=None, steps=None, rounds=11, references=None):
        others = peers | (references or {})
        turns = {name: repeated(function) for name, function in others.items()}
        our_turn, our_calls = repeated(ours)
        samples = {name: [] for name in others}

        def others_take_turns():
            for name, (turn, calls) in turns.items():
                settle(others[name], calls)
                began = time.perf_counter()
                turn()
                samples[name].append((time.perf_counter() - began) / calls)
            settle(ours, our_calls)

        benchmark.pedantic(our_turn, setup=others_take_turns, rounds=rounds)
        seconds = {"fastpg": benchmark.stats.stats.median / our_calls}
        seconds |= {name: statistics.median(times) for name, times in samples.items()}
        ratio = min(seconds[name] for name in peers) / seconds["fastpg"]
        benchmark.extra_info.update(seconds=seconds, ratio=ratio, calls_per_round=our_calls)

        verdict = "" if target is None else f"{'>=' if ratio >= target else 'BELOW'} {target:.3g}"
        figures = ", ".join(
            f"{name} {f'{steps / value / 1e6:.3g}M/s' if steps else duration(value)}"
            for name, value in seconds.items()
        )
        report(f"{ratio:7.2f}x {verdict:11}{figures}")
        return seconds

    return run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("fastpg against its fastest peer: ratio, target, medians")
    width = max((len(name) for name, _ in ROWS), default=0)
    for name, text in ROWS:
        terminalreporter.write_line(f"{name:{width}} {text}")
