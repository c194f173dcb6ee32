"""A model of what other parameters would gain, made from stored steps, and its proposed step."""

import numpy as np

from fastpg.estimators.returns import discounted_returns
from fastpg.learning.critics.temporal_difference import td_errors, terms_of
from fastpg.learning.gradients import weighted_scores
from fastpg.learning.linear_algebra import cross_products, solve_with_ridge
from fastpg.learning.reuse.episodes import EpisodeStore
from fastpg.learning.staleness import traces
from fastpg.learning.trust_region import Fisher, scale_to_kl
from fastpg.runtime import blas
from fastpg.runtime.arrays import Array

# A policy with more parameters than this is searched along two directions instead, since the
# regression would cost too much and have too few steps for each parameter.
MOST_REGRESSED = 160
# The next four were tuned together on LQR-4 and CartPole.
_LARGEST_LOG_WEIGHT = 1.25  # higher is less biased, but lets a few old steps dominate
_DAMPING = 0.007  # higher leans from the natural gradient to the plain one, which is steadier
_LONGEST_STEP = 0.9  # in `parameter_units`; bounds how fast logits grow once KL no longer does
_CAUTION = 6.0  # a gain this many times its noise earns half a step; higher is slower but safer
_LONGEST_DELAY = 48  # steps
_CHANCE_MARGIN = 4.0  # standard deviations, beyond which an action is taken to show in an error
_AGREEMENT = 0.3  # the share of the first error's gain that must outlast the later ones
_EXTRA_REACH = 2  # since the tail of an effect is too faint to show


class Surrogate:
    """The importance-weighted mean TD error of the stored steps."""

    def __init__(self, store: EpisodeStore, units: Array, gamma: float, lam: float | None) -> None:
        self._store, self._policy, batch = store, store.policy, store.batch
        terms, params = terms_of(batch, store.policy.observation_format), store.policy.params
        self._reliability = terms.reliability
        log_probs = self._policy.log_probs_of(store.taken, params)
        self.shares = self.weights(store.log_weights(params, log_probs))

        nuisance = self._control_variates()
        self._basis = np.diag(units) if params.size <= MOST_REGRESSED else None
        self._scores = np.zeros((len(batch), 0))
        if self._basis is not None:
            ones = np.ones(len(batch))
            self._scores = units * weighted_scores(
                self._policy, store.taken, ones, lengths=ones, params=params
            )
        errors, explained, gamma = td_errors(
            batch, terms, self.shares, gamma, self._scores, nuisance
        )
        # Later errors count as far as their actions are still likely, as in Retrace.
        following = np.roll(traces(log_probs - batch.sampled_log_probs), -1)
        ended = batch.terminated | batch.truncated
        discounts = np.where(ended, 0, gamma * following)
        if lam is None:
            errors = errors + self._delayed_effects(errors - explained, discounts)
        elif lam:
            errors = discounted_returns(errors, gamma=lam * discounts, terminated=ended)
        self.errors = self._centred(errors)
        self._signal = self._centred(errors - explained)
        self.has_signal = bool(self.errors.std() > 1e-9 * np.abs(batch.rewards).max())
        self.has_signal &= self._basis is not None or len(store) > 1
        if self._basis is None and self.has_signal:
            self._search_few_directions(units)

    def weights(self, log_weights: Array) -> Array:
        """Truncated, tilted towards the steps that the critic fits well, and adding up to 1."""
        clipped = np.minimum(log_weights, _LARGEST_LOG_WEIGHT)
        weights: Array = np.exp(clipped - clipped.max()) * self._reliability
        return np.asarray(weights / weights.sum())

    def step(self, max_kl: float, *, natural: bool) -> tuple[Array, float]:
        """Regressing the errors on the scores gives the natural gradient, and its own error.

        The step fills the trust region only as far as the gain stands out from that error. Their
        ratio is returned too.
        """
        assert self._basis is not None
        params, (low, high) = self._policy.params, self._policy.bounds
        free = np.ones(self._basis.shape[1], np.bool_)
        for _ in range(2):  # again, without the parameters that would push against their bounds
            basis, scores = self._basis[:, free], self._centred(self._scores[:, free])
            weighted = self.shares[:, None] * scores
            fisher, gradient = (
                cross_products(weighted, scores),
                np.einsum("ij,i", weighted, self._signal),
            )
            identity = np.eye(len(fisher))
            damped = natural * fisher + _DAMPING * identity
            solution = solve_with_ridge(damped, gradient, 0)
            step = np.einsum("ij,j", basis, solution)
            blocked = np.where(step > 0, params >= high, params <= low)
            if not blocked.any() or len(free) != len(blocked) or blocked.all():
                break
            free = ~blocked

        residuals = weighted * (self._signal - np.einsum("ij,j", scores, solution))[:, None]
        noise = np.trace(solve_with_ridge(damped, cross_products(residuals, residuals), 0))
        gain, curvature = gradient @ solution, solution @ fisher @ solution
        # With few steps per parameter the fit absorbs the noise, and the residuals understate it.
        spare = 1 - 2 * len(solution) * np.square(self.shares).sum()
        noise /= max(spare, 1e-6) ** 2
        if not (gain > 0 and curvature > 0):
            return np.zeros_like(params), 0.0
        length = min(scale_to_kl(curvature, max_kl), _LONGEST_STEP / np.sqrt(solution @ solution))
        return step * length * gain / (gain + _CAUTION * noise), gain / max(noise, 1e-12 * gain)

    def _delayed_effects(self, errors: Array, discounts: Array) -> Array:
        """The sum of later TD errors, for as far ahead as the action's noise still shows in them.

        If the observation held the whole state and the critic were right, it would show in none.
        Under a delay, a lag or hidden state, they hold most of what the action did.
        """
        size, count = self._scores.shape[1], len(errors)
        if not size:
            return np.zeros(count)
        later, ahead = np.zeros((_LONGEST_DELAY, count)), self._centred(errors)
        for row in later:
            np.multiply(discounts[:-1], ahead[1:], out=row[:-1])
            ahead = row
        scores = self._centred(self._scores)
        weighted, identity = self.shares[:, None] * scores, np.eye(size)
        fisher = cross_products(weighted, scores) + _DAMPING * identity
        natural = cross_products(weighted.T, solve_with_ridge(fisher, identity, 0))
        leverages = np.einsum("ij,ij->i", weighted, natural)
        gradients = cross_products(weighted, later.T)
        effects = (gradients * solve_with_ridge(fisher, gradients, 0)).sum(axis=0)
        by_chance = np.einsum("ji,ji,i->j", later, later, leverages)
        shows = effects > by_chance * (1 + _CHANCE_MARGIN * np.sqrt(2 / size))
        reach = np.flatnonzero(shows).max(initial=-1) + 1
        tail = later[: _EXTRA_REACH * reach].sum(axis=0)

        # The tail is noisy, so it is left out if it would only blur a gradient that it agrees with.
        signals = self._centred(np.column_stack([errors, errors + tail]))
        gradients = cross_products(weighted, signals)
        gains = cross_products(gradients, solve_with_ridge(fisher, gradients, 0))
        noises = np.einsum("i,ij", leverages, np.square(signals))
        is_clearer = gains[0, 0] * noises[1] > gains[1, 1] * noises[0]
        return np.asarray(tail * (not (is_clearer and gains[0, 1] > _AGREEMENT * gains[0, 0])))

    def _centred(self, values: Array) -> Array:
        return np.asarray(values - np.einsum("i,i...", self.shares, values))

    def _control_variates(self) -> Array:
        """Functions of the actions' noise that explain TD errors but give no direction."""
        policy, taken = self._policy, self._store.taken
        if policy.action_format.discrete:
            return np.zeros((len(taken.actions), 0))
        outputs = policy.outputs(taken.observations)
        own = policy.own_params(policy.params)
        return policy.distribution.control_variates(outputs, taken.actions, own, policy.learn_std)

    def _search_few_directions(self, units: Array) -> None:
        """The plain and the natural gradient of every other episode, to be judged on the rest.

        Its own data would vouch for a direction even if that were pure noise.
        """
        policy, taken = self._policy, self._store.taken
        judges = np.repeat(np.arange(len(self._store))[::-1] % 2, self._store.lengths)
        proposers, self._reliability = self.shares * (1 - judges), self._reliability * judges
        self.shares = self.shares * judges / (self.shares * judges).sum()
        single = policy.decisions_in(self._store.batch)
        gradient = weighted_scores(policy, single, proposers * self._signal / self._signal.std())
        fisher = Fisher(policy, single, units, proposers / proposers.sum())
        natural = fisher.natural_direction(gradient, _DAMPING)
        directions = blas.qr(np.column_stack([natural / units, gradient * units]))[0]
        self._basis = units[:, None] * directions

        def slope(direction: Array) -> Array:
            direction = policy.standardizer.raw_params(direction)
            ahead, behind = (
                policy.log_probs_of(taken, policy.params + h * direction) for h in (1e-5, -1e-5)
            )
            return np.asarray((ahead - behind) / 2e-5)

        self._scores = np.column_stack([slope(direction) for direction in self._basis.T])
