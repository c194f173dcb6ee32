"""Fitting a policy to demonstrations, as a start for learning."""

from typing import Any

import numpy as np

from fastpg.learning.gradients import parameter_units, weighted_scores
from fastpg.learning.moves import move_policy
from fastpg.policies.base import Policy
from fastpg.runtime.arrays import Array, require_finite
from fastpg.runtime.checks import whole_number

# Without it, choices that the demonstrations always agree on become too certain ever to change.
_RIDGE = 1e-4


def imitate(
    policy: Policy,
    observations: Any,
    actions: Any,
    *,
    action_mask: Any = None,
    iterations: int = 200,
) -> float:
    """Make these actions as likely as the policy's shape allows. Its `std` stays as it is.

    Parameters
    ----------
    policy : Policy
        It is changed in place.
    observations, actions, action_mask
        The demonstrated steps, in any order, as for `Policy.log_prob`.
    iterations : int
        The most that L-BFGS takes. Each goes through all the steps.

    Returns
    -------
    float
        The actions' mean log-probability afterwards.

    Examples
    --------
    >>> seen = np.random.default_rng(0).normal(size=(200, 4)) * [1, 0.5, 0.05, 0.5]
    >>> policy = fastpg.CategoricalPolicy("CartPole-v1")
    >>> _ = fastpg.imitate(policy, seen, 10 * seen[:, 2] + seen[:, 3] > 0)
    >>> bool(fastpg.evaluate("CartPole-v1", policy, deterministic=True, seed=0).mean() > 300)
    True
    """
    from scipy.optimize import Bounds, minimize

    if not isinstance(policy, Policy):
        raise ValueError(f"policy must be a fastpg policy, not {policy!r}")
    options = {"maxiter": whole_number("iterations", iterations)}
    shown, _ = policy.decisions(observations, actions, action_mask, np.float64)
    if not len(shown.actions):
        raise ValueError("there are no demonstrations to imitate")
    require_finite("actions", shown.actions)
    if np.isneginf(policy.log_prob(observations, actions, action_mask=action_mask)).any():
        raise ValueError("a demonstrated action is one that its mask forbids")

    policy.observe(observations)
    start, coordinates, size = policy.params, policy.standardizer, policy.model.size
    units = parameter_units(policy, shown.observations, by_fan_in=False)[:size]
    shares = np.full(len(shown.actions), 1 / len(shown.actions))

    def params_after(step: Array) -> Array:
        return start + coordinates.raw_params(np.pad(units * step, (0, start.size - size)))

    def loss(step: Array) -> tuple[float, Array]:
        params = params_after(step)
        likelihood = policy.log_probs_of(shown, params).mean()
        slope = units * weighted_scores(policy, shown, shares, params=params)[:size]
        return _RIDGE / 2 * np.square(step).sum() - likelihood, _RIDGE * step - slope

    room = Bounds(*((limit - start)[:size] / units for limit in policy.bounds))
    best = minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", bounds=room, options=options)
    move_policy(policy, params_after(best.x))
    return float(policy.log_probs_of(shown, policy.params).mean())
