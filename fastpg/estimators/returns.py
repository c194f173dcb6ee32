"""Returns and advantages.

Index t is one transition, along `axis`. Every function follows one rule at episode boundaries:

1. Steps where `mask` is false do not exist. Their output is 0.
2. Credit stops after a step that is `terminated`, `truncated` or the last of its sequence.
3. V'_t, the value after step t, is 0 if it terminated. Otherwise it is `next_values[t]`, or
   without those, `values` at the next step and `last_value` after the last.
4. A V' that is needed but was not given is an error.

`gamma` and `lam` are numbers or arrays shaped like `rewards`. Below, d_t = r_t + gamma V'_t - V_t.
"""

from typing import Any

import numpy as np

from fastpg.estimators.call import Call
from fastpg.layouts import Series
from fastpg.runtime.checks import whole_number

_LONGEST_SHORT_WINDOW = 6  # beyond it, the two passes whose time does not depend on n are faster


def discounted_returns(
    rewards: Any,
    *,
    gamma: Any,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
    axis: int = 0,
    out: Any = None,
) -> Any:
    """G_t = r_t + gamma G_{t+1}, with V'_t in place of G_{t+1} where credit stops.

    With neither `next_values` nor `last_value`, it sums the observed rewards.
    """
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    return Call((rewards,), gamma, 1.0, *boundaries, (out,)).run("discounted_returns")[0]


def n_step_returns(
    rewards: Any,
    values: Any,
    *,
    gamma: Any,
    n: int,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
    axis: int = 0,
    out: Any = None,
) -> Any:
    """`n` discounted rewards, or fewer where credit stops, and then the value that follows."""
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    return _windows(rewards, values, gamma, n, boundaries, out, subtract_values=False)


def td_advantages(
    rewards: Any,
    values: Any,
    *,
    gamma: Any,
    n: int = 1,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
    axis: int = 0,
    out: Any = None,
) -> Any:
    """`n_step_returns` minus `values`. With n = 1 these are the TD errors d_t."""
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    return _windows(rewards, values, gamma, n, boundaries, out, subtract_values=True)


def gae(
    rewards: Any,
    values: Any,
    *,
    gamma: Any,
    lam: Any,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
    axis: int = 0,
    out: Any = None,
) -> Any:
    """Generalised advantage estimates: A_t = d_t + gamma lam A_{t+1} (Schulman et al., 2016)."""
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    return Call((rewards, values), gamma, lam, *boundaries, (out,)).run("gae", False)[0]


def _windows(
    rewards: Any,
    values: Any,
    gamma: Any,
    n: int,
    boundaries: tuple[Any, Any, Any, Any, Any, int],
    out: Any,
    subtract_values: bool,
) -> Any:
    n = whole_number("n", n, most=2**1023)
    call = Call((rewards, values), gamma, 1.0, *boundaries, (out,))
    layout, series = call.layout, call.series
    if n <= _LONGEST_SHORT_WINDOW:
        return call.run("short_windows", n, subtract_values)[0]

    counts: Any = float(layout.steps)
    if series.mask is not None:
        counts = np.empty(layout.slabs * layout.inner)
        layout.sweep("live_counts", Series(mask=series.mask, totals=counts))
    call.series = series._replace(counts=counts, options=(float(min(n, layout.steps)),))
    layout.sweep("window_tails", call.series._replace(last_value=None))
    return call.run("long_windows", subtract_values)[0]
