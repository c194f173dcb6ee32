"""Steps that are measured by how much they change the policy's distribution.

To second order, a step x has a KL divergence of x'Fx / 2, where F is the Fisher matrix. Only its
products with vectors are ever formed. x'Fx is called the step's curvature here.
Gradients and steps are in the policy's standard coordinates.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastpg.learning.gradients import weighted_scores
from fastpg.learning.linear_algebra import conjugate_gradients
from fastpg.learning.moves import move_policy, require_not_diverged
from fastpg.policies.base import Policy
from fastpg.records import Decisions
from fastpg.runtime.arrays import Array


class Fisher(NamedTuple):
    """A policy's Fisher matrix, averaged over the states of `decisions` with these `shares`.

    `units` say how much of each parameter is a noticeable change; see `parameter_units`.
    """

    policy: Policy
    decisions: Decisions
    units: Array
    shares: Array | None = None

    def times(self, vector: Array) -> Array:
        rows = len(self.decisions.observations)
        shares = np.full(rows, 1 / rows) if self.shares is None else self.shares
        size = np.abs(vector).max() or 1.0  # keeps single precision in range
        product = weighted_scores(self.policy, self.decisions, shares, direction=vector / size)
        return np.asarray(size * product)

    def natural_direction(
        self, gradient: Array, damping: float = 0.01, iterations: int = 10
    ) -> Array:
        """Solve (F + damping / units^2) x = gradient, by conjugate gradients."""

        def damped(vector: Array) -> Array:
            return np.asarray(self.units * self.times(self.units * vector) + damping * vector)

        return np.asarray(
            self.units * conjugate_gradients(damped, self.units * gradient, iterations)
        )

    def step_along(self, direction: Array, max_kl: float, damping: float = 0.0) -> Array:
        """The step in this direction that reaches the edge of the trust region.

        Where a policy is saturated, KL is flat and bounds nothing. `damping` then still does.
        """
        curvature = (direction * self.times(direction)).sum()
        step = direction if curvature <= 0 else direction * scale_to_kl(curvature, max_kl)
        overreach = np.sqrt(damping * np.square(step / self.units).sum() / (2 * max_kl))
        return np.asarray(step / max(overreach, 1))


def scale_to_kl(curvature: float, kl: float) -> float:
    """The factor that gives a step of this curvature this KL divergence."""
    return float(np.sqrt(2 * kl / curvature))


class Verdict(NamedTuple):
    """What the data say of some parameters. The `guard`, a KL or an ESS, says if to trust that."""

    objective: float
    guard: float


def line_search(
    policy: Policy,
    step: Array,
    fractions: Array,
    judge: Callable[[Array], Verdict],
    *,
    start: Verdict,
    allowed: tuple[float, float],
    to_peak: bool,
) -> tuple[float, Verdict]:
    """Move the policy by the first of `fractions` of `step` that beats `start`.

    Its guard must lie in the `allowed` range. With `to_peak`, go on for as long as shorter steps
    are better still. Returns the fraction taken and the verdict there: 0 and `start` if none does.
    """
    require_not_diverged(step)
    best_params, best, taken = policy.params, start, 0.0
    step = policy.standardizer.raw_params(step)
    for fraction in fractions if step.any() else ():
        params = policy.within_bounds(policy.params + fraction * step)
        verdict = judge(params)
        improves = verdict.objective > best.objective and allowed[0] <= verdict.guard <= allowed[1]
        if improves:
            best_params, best, taken = params, verdict, float(fraction)
        if best is not start and not (improves and to_peak):
            break
    move_policy(policy, best_params)
    return taken, best
