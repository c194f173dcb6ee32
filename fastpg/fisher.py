"""The Fisher information of a policy, by products with vectors: the matrix is never formed."""

import numpy as np

from fastpg.gradients import weighted_scores
from fastpg.layouts import Decisions
from fastpg.policies import Policy
from fastpg.runtime.arrays import Array


def fisher_product(policy: Policy, decisions: Decisions, weights: Array, vector: Array) -> Array:
    """The weighted sum over the states of their Fisher matrices, times `vector`."""
    size = np.abs(vector).max() or 1.0  # keeps single precision in range
    return np.asarray(size * weighted_scores(policy, decisions, weights, direction=vector / size))


def natural_direction(
    policy: Policy,
    decisions: Decisions,
    gradient: Array,
    units: Array,
    damping: float,
    iterations: int,
    shares: Array | None = None,
) -> Array:
    """Solve (mean Fisher + damping / units^2) x = gradient by conjugate gradients."""
    from scipy.sparse.linalg import LinearOperator, cg

    rows = len(decisions.observations)
    weights = np.full(rows, 1 / rows) if shares is None else shares

    def product(vector: Array) -> Array:
        return np.asarray(
            units * fisher_product(policy, decisions, weights, units * vector) + damping * vector
        )

    operator = LinearOperator((gradient.size,) * 2, product, dtype=np.float64)
    return np.asarray(units * cg(operator, units * gradient, maxiter=iterations)[0])


def scaled_to_divergence(policy: Policy, decisions: Decisions, step: Array, kl: float) -> Array:
    """`step`, at the length where its mean KL divergence is `kl` to second order."""
    rows = len(decisions.observations)
    curvature = (step * fisher_product(policy, decisions, np.full(rows, 1 / rows), step)).sum()
    return step if curvature <= 0 else np.asarray(step * np.sqrt(2 * kl / curvature))
