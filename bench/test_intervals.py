"""How often the 95% intervals of `off_policy_value` miss, on problems held out from tuning."""

import itertools

import numpy as np
import pytest
from logged_problems import HELD_OUT

import fastpg
from fastpg.estimators import off_policy

GAPS, SIZES, LOGS = (0.03, 0.3, 0.7), (100, 500), 25
MOST_UNWARNED_MISSES, WIDEST_WHEN_MILD, MOST_WARNINGS_WHEN_MILD = 0.08, 1.05, 0.05


@pytest.fixture(scope="module")
def logs():
    rng = np.random.default_rng(0)
    problems = [(gap, make(gap)) for make, gap in itertools.product(HELD_OUT.values(), GAPS)]
    draws = itertools.product(problems, SIZES, range(LOGS))
    return [(gap, problem, problem.log(rng, size)) for (gap, problem), size, _ in draws]


@pytest.mark.parametrize("method", off_policy.METHODS)
def test_coverage(report, monkeypatch, logs, method):
    percentiles, widen, rows = [], off_policy.interval, []

    def recording(value, resampled, *rest):
        percentiles[:] = np.nanquantile(resampled, [0.025, 0.975])
        return widen(value, resampled, *rest)

    monkeypatch.setattr(off_policy, "interval", recording)
    for seed, (_, problem, log) in enumerate(logs):
        found = fastpg.off_policy_value(**log, gamma=problem.gamma, method=method, seed=seed)
        intervals = found.interval, percentiles
        misses = [not low - 1e-9 <= problem.truth <= high + 1e-9 for low, high in intervals]
        ratio = np.ptp(found.interval) / max(np.ptp(percentiles), 1e-12)
        rows.append((*misses, found.warning is not None, ratio))
    missed, plain_missed, warned, ratios = map(np.array, zip(*rows, strict=True))
    at_gap = [np.array([gap for gap, _, _ in logs]) == gap for gap in GAPS]
    unwarned = [(missed & ~warned)[each].mean() for each in at_gap]
    widths = [np.median(ratios[each]) for each in at_gap]
    report(
        f"miss {missed.mean():.1%} (percentile {plain_missed.mean():.1%}), "
        f"unwarned {(missed & ~warned).mean():.1%}, warn {warned.mean():.0%}; by gap: "
        f"unwarned {np.round(unwarned, 3)}, width over percentile {np.round(widths, 2)}"
    )
    assert max(*unwarned, missed.mean()) <= MOST_UNWARNED_MISSES
    assert widths[0] <= WIDEST_WHEN_MILD
    assert warned[at_gap[0]].mean() <= MOST_WARNINGS_WHEN_MILD
