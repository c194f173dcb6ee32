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

from fastpg.estimators.call import Call
from fastpg.layouts import VTrace
from fastpg.runtime.checks import real_number, whole_number
from fastpg.runtime.memory import allocate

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


def lambda_returns(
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
    """TD(lambda) targets: `gae` plus `values`."""
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    return Call((rewards, values), gamma, lam, *boundaries, (out,)).run("gae", True)[0]


def vtrace(
    rewards: Any,
    values: Any,
    log_ratios: Any,
    *,
    gamma: Any,
    lam: Any = 1.0,
    rho_max: float = 1.0,
    c_max: float = 1.0,
    pg_rho_max: float = 1.0,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
    axis: int = 0,
    out: Any = None,
) -> VTrace:
    """Off-policy value targets and advantages (Espeholt et al., 2018). With rho = exp(log_ratios):

        e_t        = min(rho_max, rho_t) d_t + gamma lam min(c_max, rho_t) e_{t+1}
        targets    = V + e
        advantages = min(pg_rho_max, rho_t) (d_t + gamma e_{t+1})

    `out`, if given, is a pair of arrays.
    """
    if out is not None and (len(out) != 2 or out[0] is None or out[1] is None):
        raise ValueError("out must be a pair of arrays: the targets and the advantages")
    names, given = ("rho_max", "c_max", "pg_rho_max"), (rho_max, c_max, pg_rho_max)
    limits = tuple(map(_ratio_limit, names, given))
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    outs = (None, None) if out is None else tuple(out)
    call = Call((rewards, values, log_ratios), gamma, lam, *boundaries, outs, limits)
    return VTrace(*call.run("vtrace"))


def retrace(
    rewards: Any,
    values: Any,
    q_values: Any,
    log_ratios: Any,
    *,
    gamma: Any,
    lam: Any = 1.0,
    terminated: Any = None,
    truncated: Any = None,
    next_values: Any = None,
    last_value: Any = None,
    mask: Any = None,
    axis: int = 0,
    out: Any = None,
) -> Any:
    """Off-policy targets for `q_values` (Munos et al., 2016). V is the target policy's mean Q.

    R_t = r_t + gamma V'_t + gamma lam min(1, rho_{t+1}) (R_{t+1} - Q_{t+1})
    """
    boundaries = terminated, truncated, next_values, last_value, mask, axis
    call = Call((rewards, values, log_ratios, q_values), gamma, lam, *boundaries, (out,))
    return call.run("retrace")[0]


def _ratio_limit(name: str, value: Any) -> float:
    limit = value if type(value) is float else real_number(name, value)
    if not limit >= 0:
        raise ValueError(f"{name} must be 0 or more, not {limit}")
    return limit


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

    n = min(n, layout.steps)
    series = series._replace(counts=layout.live_counts(series.mask), options=(float(n),))
    tails = allocate((layout.size + n * layout.inner + 1,), series.outputs[0].dtype)
    ahead = tails[n * layout.inner :]
    if series.mask is None:
        writing, call.series = series._replace(outputs=(tails,)), series._replace(tails=ahead)
    else:
        writing = series._replace(outputs=(), closed_up=tails)
        call.series = series._replace(closed_up=ahead)
    layout.sweep("window_tails", writing._replace(last_value=None))
    return call.run("long_windows", subtract_values)[0]
