"""Races fastpg against its peers, and prints a table of ratios after the run.

Contenders take turns, and each one's time is the median of its turns.
"""

import math
import statistics
import time
import timeit

import pytest

import fastpg

ROWS = []
SECONDS_PER_TURN = 0.01


def timer_of(contender):
    """A function, or what times itself like a `timeit.Timer`."""
    return timeit.Timer(contender, "import gc; gc.enable()") if callable(contender) else contender


def calls_per_turn(timer):
    timer.timeit(1)
    return math.ceil(SECONDS_PER_TURN / timer.timeit(1))


def settle(timer, calls):
    time.sleep(0.005)  # lets the previous contender's threads stop spinning
    if calls > 1:
        timer.timeit(1)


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
def threads():
    """Sets fastpg's number of threads for one benchmark."""
    usual = fastpg.get_num_threads()
    yield fastpg.set_num_threads
    fastpg.set_num_threads(usual)


@pytest.fixture
def race(benchmark, report):
    """Times `ours` against each of `peers`; returns every contender's seconds per call."""

    def run(ours, peers, *, target=None, steps=None, rounds=11, references=None):
        others = {name: timer_of(each) for name, each in (peers | (references or {})).items()}
        turns = {name: calls_per_turn(timer) for name, timer in others.items()}
        our_timer = timer_of(ours)
        our_calls, samples = calls_per_turn(our_timer), {name: [] for name in others}

        def others_take_turns():
            for name, calls in turns.items():
                settle(others[name], calls)
                samples[name].append(others[name].timeit(calls) / calls)
            settle(our_timer, our_calls)

        benchmark.pedantic(our_timer.timeit, (our_calls,), setup=others_take_turns, rounds=rounds)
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
