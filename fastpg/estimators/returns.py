"""Returns and advantages.

Index t is one transition, along `axis`. Every function follows one rule at episode boundaries:

1. Steps where `mask` is false do not exist. Their output is 0.
2. Credit stops after a step that is `terminated`, `truncated` or the last of its sequence.
3. V'_t, the value after step t, is 0 if it terminated. Otherwise it is `next_values[t]`, or
   without those, `values` at the next step and `last_value` after the last.
4. A V' that is needed but was not given is an error.

`gamma` and `lam` are numbers or arrays shaped like `rewards`. Below, d_t = r_t + gamma V'_t - V_t.
"""

# mypy: disable-error-code="no-any-return"
from __future__ import annotations

from typing import TYPE_CHECKING

from fastpg.estimators.call import estimate, quick
from fastpg.estimators.windows import WINDOWS
from fastpg.records import VTrace
from fastpg.records.estimators import GAMMA, LAM, WINDOW, estimator, ratio_limit, recurrence
from fastpg.runtime.arrays import ArrayLike, Kind, Leading

if TYPE_CHECKING:
    from fastpg.kernels.sequences.step import Step


@recurrence(slots=2, forgets=True)
def _discounted_returns(step: Step) -> None:
    earned = step.where(step.stops, step.target, step.reward)
    step.write(step.accumulate(earned, step.gamma, step.continues))


@quick
@estimator(_discounted_returns, settings=(GAMMA,))
def discounted_returns(
    rewards: Leading[Kind],
    *,
    gamma: ArrayLike | float,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: Kind | None = None,
) -> Kind:
    """G_t = r_t + gamma G_{t+1}, with V'_t in place of G_{t+1} where credit stops.

    With neither `next_values` nor `last_value`, it sums the observed rewards.

    Parameters
    ----------
    rewards : array
        Each step's reward, in any shape with time on `axis`.
    gamma : float or array
        The discount, in [0, 1]: one number, or one for each step.
    terminated, truncated, next_values, last_value, mask, axis, out
        As for `gae`.

    Returns
    -------
    array
        Of the shape and kind of `rewards`, or `out` if that was given.

    Examples
    --------
    >>> fastpg.discounted_returns([1, 1, 1], gamma=0.5, terminated=[0, 1, 0])
    array([1.5, 1. , 1. ])
    """
    return estimate("discounted_returns", locals())


@quick
@estimator(WINDOWS, value_weight=0.0, settings=(GAMMA, WINDOW))
def n_step_returns(
    rewards: Leading[Kind],
    values: ArrayLike,
    *,
    gamma: ArrayLike | float,
    n: int,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: Kind | None = None,
) -> Kind:
    """`n` discounted rewards, or fewer where credit stops, and then the value that follows.

    Parameters
    ----------
    rewards, values : array
        Each step's reward, and the value of the state that it started in. One shape.
    gamma : float or array
        The discount, in [0, 1]: one number, or one for each step.
    n : int
        The most rewards in a window, at least 1.
    terminated, truncated, next_values, last_value, mask, axis, out
        As for `gae`.

    Returns
    -------
    array
        Of the shape and kind of `rewards`, or `out` if that was given.

    Examples
    --------
    >>> fastpg.n_step_returns([1, 1, 1], [0, 0, 10], gamma=1, n=2, last_value=20)
    array([12., 22., 21.])
    """
    return estimate("n_step_returns", locals())


@quick
@estimator(WINDOWS, value_weight=-1.0, settings=(GAMMA, WINDOW))
def td_advantages(
    rewards: Leading[Kind],
    values: ArrayLike,
    *,
    gamma: ArrayLike | float,
    n: int = 1,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: Kind | None = None,
) -> Kind:
    """`n_step_returns` minus `values`. With n = 1 these are the TD errors d_t.

    Parameters
    ----------
    rewards, values : array
        Each step's reward, and the value of the state that it started in. One shape.
    gamma : float or array
        The discount, in [0, 1]: one number, or one for each step.
    n : int
        The most rewards in a window, at least 1.
    terminated, truncated, next_values, last_value, mask, axis, out
        As for `gae`.

    Returns
    -------
    array
        Of the shape and kind of `rewards`, or `out` if that was given.
    """
    return estimate("td_advantages", locals())


@recurrence(slots=2, forgets=True)
def _gae(step: Step, *, value_weight: float) -> None:
    advantage = step.accumulate(step.target - step.value, step.gamma * step.lam, step.continues)
    step.write(step.scaled(value_weight, step.value, advantage))


@quick
@estimator(_gae, value_weight=0.0, settings=(GAMMA, LAM))
def gae(
    rewards: Leading[Kind],
    values: ArrayLike,
    *,
    gamma: ArrayLike | float,
    lam: ArrayLike | float,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: Kind | None = None,
) -> Kind:
    """Generalised advantage estimates: A_t = d_t + gamma lam A_{t+1} (Schulman et al., 2016).

    Parameters
    ----------
    rewards, values : array
        Each step's reward, and the value of the state that it started in. One shape.
    gamma, lam : float or array
        The discount and the trace's decay, in [0, 1]: one number, or one for each step.
    terminated, truncated : array of 0 and 1, optional
        Whether the episode ended with this step, for good or by a time limit.
    next_values : array, optional
        The value of the state that each step reached. Truncated steps need it.
    last_value : float or array, optional
        Instead of `next_values`: the value after the last step, shaped without the time axis.
    mask : array of 0 and 1, optional
        Steps where it is 0 are passed over, and their result is 0.
    axis : int
        The time axis.
    out : array, optional
        A float32 or float64 array or CPU tensor to fill, which overlaps no input.

    Returns
    -------
    array
        Of the shape and kind of `rewards`, or `out` if that was given.

    Examples
    --------
    >>> fastpg.gae([1, 1], [2, 2], gamma=1, lam=0.5, last_value=4)
    array([2.5, 3. ])
    """
    return estimate("gae", locals())


@quick
@estimator(_gae, value_weight=1.0, settings=(GAMMA, LAM))
def lambda_returns(
    rewards: Leading[Kind],
    values: ArrayLike,
    *,
    gamma: ArrayLike | float,
    lam: ArrayLike | float,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: Kind | None = None,
) -> Kind:
    """TD(lambda) targets: `gae` plus `values`.

    Parameters
    ----------
    rewards, values : array
        Each step's reward, and the value of the state that it started in. One shape.
    gamma, lam : float or array
        The discount and the trace's decay, in [0, 1]: one number, or one for each step.
    terminated, truncated, next_values, last_value, mask, axis, out
        As for `gae`.

    Returns
    -------
    array
        Of the shape and kind of `rewards`, or `out` if that was given.
    """
    return estimate("lambda_returns", locals())


@recurrence(slots=3, forgets=True)
def _vtrace(step: Step, *, rho_max: float, c_max: float, pg_rho_max: float) -> None:
    minimum, scaled = step.minimum, step.scaled
    error = step.target - step.value
    trace = scaled(step.gamma * step.lam, minimum(step.ratio, c_max))
    correction = step.accumulate(minimum(step.ratio, rho_max) * error, trace, ~step.stops)
    advantage = scaled(step.gamma, step.carried(correction), error, step.continues)
    step.write(step.value + correction, minimum(step.ratio, pg_rho_max) * advantage)


@quick
@estimator(_vtrace, settings=(GAMMA, LAM, *map(ratio_limit, _vtrace.options)), record=VTrace)
def vtrace(
    rewards: Leading[Kind],
    values: ArrayLike,
    log_ratios: ArrayLike,
    *,
    gamma: ArrayLike | float,
    lam: ArrayLike | float = 1.0,
    rho_max: float = 1.0,
    c_max: float = 1.0,
    pg_rho_max: float = 1.0,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: tuple[Kind, Kind] | None = None,
) -> VTrace[Kind]:
    """Off-policy value targets and advantages (Espeholt et al., 2018). With rho = exp(log_ratios):

        e_t        = min(rho_max, rho_t) d_t + gamma lam min(c_max, rho_t) e_{t+1}
        targets    = V + e
        advantages = min(pg_rho_max, rho_t) (d_t + gamma e_{t+1})

    Parameters
    ----------
    rewards, values : array
        Each step's reward, and the value of the state that it started in. One shape.
    log_ratios : array
        Each action's log-probability under the target policy, minus that under the behaviour.
    gamma, lam : float or array
        The discount and the trace's decay, in [0, 1]: one number, or one for each step.
    rho_max, c_max, pg_rho_max : float
        Limits on the ratios, from 0 to infinity.
    terminated, truncated, next_values, last_value, mask, axis, out
        As for `gae`, but `out` is a pair of arrays.

    Returns
    -------
    VTrace
        `targets` and `advantages`, each of the shape and kind of `rewards`.

    Examples
    --------
    >>> fastpg.vtrace([1, 1], [2, 2], [0, 0], gamma=1, last_value=4).targets
    array([6., 5.])
    """
    return estimate("vtrace", locals())


@recurrence(slots=3, forgets=True)
def _retrace(step: Step) -> None:
    weight, decay = step.minimum(step.ratio, 1), step.gamma * step.lam
    error = step.target - step.read(step.series.q_values)
    trace = step.scaled(decay, weight)
    weighted = step.accumulate(weight * error, trace, step.continues)  # c (R - Q)
    step.write(step.scaled(decay, step.carried(weighted), step.target, step.continues))


@quick
@estimator(_retrace, settings=(GAMMA, LAM))
def retrace(
    rewards: Leading[Kind],
    values: ArrayLike,
    q_values: ArrayLike,
    log_ratios: ArrayLike,
    *,
    gamma: ArrayLike | float,
    lam: ArrayLike | float = 1.0,
    terminated: ArrayLike | None = None,
    truncated: ArrayLike | None = None,
    next_values: ArrayLike | None = None,
    last_value: ArrayLike | float | None = None,
    mask: ArrayLike | None = None,
    axis: int = 0,
    out: Kind | None = None,
) -> Kind:
    """Off-policy targets for `q_values` (Munos et al., 2016).

        R_t = r_t + gamma V'_t + gamma lam min(1, rho_{t+1}) (R_{t+1} - Q_{t+1})

    Parameters
    ----------
    rewards, values, q_values : array
        Each step's reward, the target policy's mean Q in its state, and the Q of its action.
    log_ratios : array
        Each action's log-probability under the target policy, minus that under the behaviour.
    gamma, lam : float or array
        The discount and the trace's decay, in [0, 1]: one number, or one for each step.
    terminated, truncated, next_values, last_value, mask, axis, out
        As for `gae`.

    Returns
    -------
    array
        Of the shape and kind of `rewards`, or `out` if that was given.
    """
    return estimate("retrace", locals())
